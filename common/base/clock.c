#include "common/base/clock.h"

#include <math.h>
#include <time.h>

static uint64_t read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

mono_ms clock_now(void)
{
    return (mono_ms)(read_us(CLOCK_MONOTONIC) / 1000);
}

uint64_t clock_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

mono_ms clock_coarse(void)
{
    return (mono_ms)(read_us(CLOCK_MONOTONIC_COARSE) / 1000);
}

uint64_t clock_wall_us(void)
{
    return read_us(CLOCK_REALTIME);
}

mono_ms clock_from_seconds(double seconds)
{
    const double century = 100 * 365 * 24 * 3600.0;
    return seconds >= 0 && seconds < century ? (mono_ms)ceil(seconds * 1000) : NEVER;
}
