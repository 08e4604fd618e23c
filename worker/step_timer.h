/* Times an env's steps, for the `timing` extra.
 *
 * Timing a step takes four system calls. So after a short step, about a millisecond's worth go
 * untimed, and the next that is timed stands for them too. */
#ifndef WORKER_STEP_TIMER_H
#define WORKER_STEP_TIMER_H

#include "common/base/clock.h"
#include "common/protocol/timing.h"

/* All zeroes has seen no step. */
struct step_timer {
    struct timing unreported;
    mono_ms report_at;
    unsigned steps; /* Since the last that was timed. */
    unsigned to_skip;
    double began, began_cpu; /* Of the step that is being timed. */
    long began_blocks;
};

/* Counts a step, and says whether to time it with the next two functions. */
static inline bool step_timer_count(struct step_timer *timer)
{
    return timer->steps++ >= timer->to_skip;
}

void step_timer_start(struct step_timer *timer);
void step_timer_stop(struct step_timer *timer, mono_ms now);

static inline bool step_timer_has_report(const struct step_timer *timer, mono_ms now)
{
    return now >= timer->report_at && timer->unreported.steps > 0;
}

/* Appends the extra's key and value. */
void step_timer_report(struct step_timer *timer, mono_ms now, struct buffer *out);

#endif
