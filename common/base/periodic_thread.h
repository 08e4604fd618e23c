/* Work that is done over and over on a thread of its own, because it can hang: on a network file
 * system, or on a resolver. Nobody ever has to wait for it. */
#ifndef COMMON_BASE_PERIODIC_THREAD_H
#define COMMON_BASE_PERIODIC_THREAD_H

#include "common/base/clock.h"
#include "common/base/error.h"

struct periodic_thread_plan {
    const char *name; /* Of the thread. */
    /* Does the work once. Returns the pause before the next time. */
    mono_ms (*round)(void *context);
    /* Runs on the thread just before it ends. It must free the context, since the thread may
     * outlive periodic_thread_stop(). */
    void (*finish)(void *context);
};

struct periodic_thread;

/* The first round begins at once. After a failure, the context is still the caller's. */
FARM_MUST_CHECK enum farm_status periodic_thread_start(const struct periodic_thread_plan *plan,
                                                       void *context, struct periodic_thread **out,
                                                       struct farm_error *err);
/* Cuts the present pause short, or else the next. */
void periodic_thread_hurry(struct periodic_thread *periodic_thread);
/* Frees it. A thread that has not finished within `patience` is left to finish alone. */
void periodic_thread_stop(struct periodic_thread *periodic_thread, mono_ms patience);

#endif
