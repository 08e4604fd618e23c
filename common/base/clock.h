/* Monotonic time. */
#ifndef COMMON_BASE_CLOCK_H
#define COMMON_BASE_CLOCK_H

#include <stdint.h>

/* Milliseconds: an instant on the monotonic clock, or a length of time. */
typedef int64_t mono_ms;

/* Later than any deadline, yet safe to add to one. */
#define NEVER (INT64_MAX / 8)

mono_ms clock_now(void);
/* The same clock in microseconds, for measuring. */
uint64_t clock_us(void);
/* Cheaper, and at most CLOCK_COARSE_LAG behind. */
mono_ms clock_coarse(void);
#define CLOCK_COARSE_LAG 20
/* Microseconds since 1970. For ordering and display, never for deadlines. */
uint64_t clock_wall_us(void);
/* Rounds up. Negative, huge or not a number gives NEVER. */
mono_ms clock_from_seconds(double seconds);

static inline double clock_to_seconds(mono_ms length)
{
    return (double)length / 1000;
}

static inline mono_ms clock_min(mono_ms a, mono_ms b)
{
    return a < b ? a : b;
}

#endif
