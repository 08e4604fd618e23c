#include "farm/telemetry/meter.h"

#include <math.h>

#include "common/base/buffer.h"

#define SECOND_US 1000000
#define SLICES (METER_WINDOW_SECONDS + 1)

static const struct {
    const char *name, *meaning;
} counters[COUNTER_COUNT] = {
    [COUNTER_STEPS] = {"steps", "Steps that succeeded."},
    [COUNTER_EPISODES] = {"episodes", "Steps that ended an episode."},
    [COUNTER_RESTARTS] = {"restarts", "Workers with leases that a fault or a restart ended."},
    [COUNTER_FAULTS] = {"faults", "Workers with leases that died, hung or reported a fault."},
    [COUNTER_TIMEOUTS] = {"timeouts", "Faults that were overrun deadlines."},
    [COUNTER_EXCEPTIONS] = {"exceptions", "Errors raised by the env's code."},
    [COUNTER_RECYCLES] = {"recycles", "Envs moved to a new worker at a recycling limit."},
};

const char *counter_name(enum counter counter)
{
    return counters[counter].name;
}

const char *counter_meaning(enum counter counter)
{
    return counters[counter].meaning;
}

/* A time's bucket is given by its four leading bits and by how far they were shifted. */
static size_t bucket_of(uint64_t ns)
{
    size_t shift = ns < 16 ? 0 : (size_t)(60 - __builtin_clzll(ns));
    return size_min(8 * shift + (ns >> shift), METER_BUCKETS - 1);
}

static double middle_of(size_t bucket)
{
    int shift = bucket < 16 ? 0 : (int)bucket / 8 - 1;
    return ldexp((double)bucket - 8.0 * shift + 0.5, shift) / 1e9;
}

void meter_add_steps(struct meter *meter, size_t steps, uint64_t took_us, uint64_t now_us)
{
    uint64_t second = now_us / SECOND_US;
    struct meter_slice *slice = &meter->slices[second % SLICES];

    if (slice->second != second)
        *slice = (struct meter_slice){.second = second};
    slice->steps += (uint32_t)steps;
    meter->counters[COUNTER_STEPS] += steps;
    if (!took_us)
        return;
    slice->buckets[bucket_of(took_us * 1000 / steps)] += (uint32_t)steps;
    meter->timed_steps += steps;
    meter->timed_us += took_us;
}

void meter_read(const struct meter *meter, uint64_t began_us, uint64_t now_us, struct reading *sum)
{
    uint64_t window_us = (uint64_t)METER_WINDOW_SECONDS * SECOND_US + now_us % SECOND_US;
    double seconds = fmin((double)window_us, (double)(now_us - began_us + 1)) / SECOND_US;

    for (int i = 0; i < COUNTER_COUNT; i++)
        sum->counters[i] += meter->counters[i];
    for (const struct meter_slice *slice = meter->slices; slice < meter->slices + SLICES; slice++) {
        if (!slice->steps || slice->second + METER_WINDOW_SECONDS < now_us / SECOND_US)
            continue;
        sum->steps_per_second += slice->steps / seconds;
        for (size_t i = 0; i < METER_BUCKETS; i++)
            sum->buckets[i] += slice->buckets[i];
    }
}

double reading_quantile(const struct reading *reading, double share)
{
    uint64_t total = 0;
    uint64_t seen = 0;

    for (size_t i = 0; i < METER_BUCKETS; i++)
        total += reading->buckets[i];
    for (size_t i = 0; total && i < METER_BUCKETS; i++) {
        seen += reading->buckets[i];
        if ((double)seen >= share * (double)total)
            return middle_of(i);
    }
    return NAN;
}
