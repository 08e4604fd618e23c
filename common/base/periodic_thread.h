/* Work that is done over and over on a thread of its own, because it can hang: on a network file
 * system, or on a resolver. Nobody ever has to wait for it. */
#ifndef COMMON_BASE_PERIODIC_THREAD_H
#define COMMON_BASE_PERIODIC_THREAD_H

#include "common/base/clock.h"
#include "common/base/error.h"

struct chore_plan {
    const char *name; /* Of the thread. */
    /* Does the work once. Returns the pause before the next time. */
    mono_ms (*round)(void *context);
    /* The thread's last act. It owns the context, which may outlive the caller. */
    void (*finish)(void *context);
};

struct chore;

/* The first round begins at once. After a failure, the context is still the caller's. */
FARM_MUST_CHECK enum farm_status chore_start(const struct chore_plan *plan, void *context,
                                             struct chore **out, struct farm_error *err);
/* Cuts the present pause short, or else the next. */
void chore_hurry(struct chore *chore);
/* Frees it. A thread that has not finished within `patience` is left to finish alone. */
void chore_stop(struct chore *chore, mono_ms patience);

#endif
