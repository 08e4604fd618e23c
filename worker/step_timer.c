#include "worker/step_timer.h"

#include <math.h>
#include <sys/resource.h>
#include <time.h>

#include "common/msgpack/writer.h"

#define REPORT_INTERVAL_MS 250
#define UNTIMED_SECONDS 1e-3
#define LEAST_STEP_SECONDS 1e-6

static double seconds_on(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* How often this thread has given up its core of its own accord. */
static long count_blocks(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nvcsw : 0;
}

void step_timer_start(struct step_timer *timer)
{
    timer->began_blocks = count_blocks();
    timer->began = seconds_on(CLOCK_MONOTONIC);
    timer->began_cpu = seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

void step_timer_stop(struct step_timer *timer, mono_ms now)
{
    double cpu = seconds_on(CLOCK_THREAD_CPUTIME_ID) - timer->began_cpu;
    double wall = seconds_on(CLOCK_MONOTONIC) - timer->began;
    double own = count_blocks() == timer->began_blocks ? cpu : fmax(cpu, wall);
    double steps = timer->steps;

    timing_add(&timer->unreported,
               &(struct timing){steps, steps * own, steps * own * own, steps * cpu, own});
    timer->steps = 0;
    timer->to_skip = (unsigned)(UNTIMED_SECONDS / fmax(own, LEAST_STEP_SECONDS));
    if (!timer->report_at)
        timer->report_at = now + REPORT_INTERVAL_MS;
}

void step_timer_report(struct step_timer *timer, mono_ms now, struct buffer *out)
{
    pack_text(out, "timing");
    timing_pack(out, &timer->unreported);
    timer->unreported = (struct timing){0};
    timer->report_at = now + REPORT_INTERVAL_MS;
    timer->to_skip = 0; /* However seldom the env steps, the next report has something to say. */
}
