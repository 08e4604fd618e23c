/* What an env, or a whole farm, has done: totals, and step times over a recent window. */
#ifndef FARM_TELEMETRY_METER_H
#define FARM_TELEMETRY_METER_H

#include <stddef.h>
#include <stdint.h>

#define METER_WINDOW_SECONDS 10
#define METER_BUCKETS 336 /* Eight to each doubling, from 1 ns to hours. */

enum counter {
    COUNTER_STEPS,
    COUNTER_EPISODES,
    COUNTER_RESTARTS,
    COUNTER_FAULTS,
    COUNTER_TIMEOUTS,
    COUNTER_EXCEPTIONS,
    COUNTER_RECYCLES,
    COUNTER_COUNT
};

const char *counter_name(enum counter counter);
const char *counter_meaning(enum counter counter);

/* All zeroes is a meter that has counted nothing. */
struct meter {
    uint64_t counters[COUNTER_COUNT];
    uint64_t timed_steps, timed_us;
    struct meter_slice {
        uint64_t second;
        uint32_t steps;
        uint32_t buckets[METER_BUCKETS];
    } slices[METER_WINDOW_SECONDS + 1];
};

/* The sum of some meters. Start with all zeroes, and add each with meter_read(). */
struct reading {
    uint64_t counters[COUNTER_COUNT];
    double steps_per_second;
    uint64_t buckets[METER_BUCKETS];
};

/* Counts steps that took `took_us` together. If that is 0, they are counted but not timed. */
void meter_add_steps(struct meter *meter, size_t steps, uint64_t took_us, uint64_t now_us);
void meter_read(const struct meter *meter, uint64_t began_us, uint64_t now_us, struct reading *sum);
/* The seconds within which that share of the recent steps were done. NaN if there were none. */
double reading_quantile(const struct reading *reading, double share);

#endif
