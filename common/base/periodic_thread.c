#include "common/base/periodic_thread.h"

#include <stdlib.h>
#include <time.h>

#include "common/base/thread.h"

struct periodic_thread {
    const struct periodic_thread_plan *plan;
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards the rest. Never held during a round. */
    pthread_cond_t changed;
    bool hurried, stopping, finished, abandoned;
};

static void periodic_thread_free(struct periodic_thread *periodic_thread)
{
    pthread_mutex_destroy(&periodic_thread->lock);
    pthread_cond_destroy(&periodic_thread->changed);
    free(periodic_thread);
}

/* With the lock held. False once the deadline has passed. */
static bool await_change(struct periodic_thread *periodic_thread, mono_ms deadline)
{
    struct timespec until = {.tv_sec = deadline / 1000, .tv_nsec = deadline % 1000 * 1000000};
    return pthread_cond_timedwait(&periodic_thread->changed, &periodic_thread->lock, &until) == 0;
}

/* False if it is time to stop. */
static bool rest(struct periodic_thread *periodic_thread, mono_ms length)
{
    mono_ms deadline = clock_now() + length;

    pthread_mutex_lock(&periodic_thread->lock);
    while (!periodic_thread->hurried && !periodic_thread->stopping &&
           await_change(periodic_thread, deadline))
        continue;
    periodic_thread->hurried = false;
    bool going_on = !periodic_thread->stopping;
    pthread_mutex_unlock(&periodic_thread->lock);
    return going_on;
}

static void *run(void *context)
{
    struct periodic_thread *periodic_thread = context;

    while (rest(periodic_thread, periodic_thread->plan->round(periodic_thread->context)))
        continue;
    periodic_thread->plan->finish(periodic_thread->context);

    pthread_mutex_lock(&periodic_thread->lock);
    periodic_thread->finished = true;
    bool abandoned = periodic_thread->abandoned;
    pthread_cond_broadcast(&periodic_thread->changed);
    pthread_mutex_unlock(&periodic_thread->lock);
    if (abandoned)
        periodic_thread_free(periodic_thread);
    return NULL;
}

enum farm_status periodic_thread_start(const struct periodic_thread_plan *plan, void *context,
                                       struct periodic_thread **out, struct farm_error *err)
{
    struct periodic_thread *periodic_thread = calloc(1, sizeof *periodic_thread);
    pthread_condattr_t monotonic;

    *out = NULL;
    if (!periodic_thread)
        return farm_out_of_memory(err);
    periodic_thread->plan = plan;
    periodic_thread->context = context;
    pthread_mutex_init(&periodic_thread->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&periodic_thread->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    enum farm_status status =
        thread_start(&periodic_thread->thread, plan->name, run, periodic_thread, err);
    if (status == FARM_OK)
        *out = periodic_thread;
    else
        periodic_thread_free(periodic_thread);
    return status;
}

void periodic_thread_hurry(struct periodic_thread *periodic_thread)
{
    pthread_mutex_lock(&periodic_thread->lock);
    periodic_thread->hurried = true;
    pthread_cond_broadcast(&periodic_thread->changed);
    pthread_mutex_unlock(&periodic_thread->lock);
}

void periodic_thread_stop(struct periodic_thread *periodic_thread, mono_ms patience)
{
    mono_ms deadline = clock_now() + patience;
    pthread_t thread = periodic_thread->thread;

    pthread_mutex_lock(&periodic_thread->lock);
    periodic_thread->stopping = true;
    pthread_cond_broadcast(&periodic_thread->changed);
    while (!periodic_thread->finished && await_change(periodic_thread, deadline))
        continue;
    bool finished = periodic_thread->finished;
    periodic_thread->abandoned = !finished;
    pthread_mutex_unlock(&periodic_thread->lock);

    if (finished) {
        pthread_join(thread, NULL);
        periodic_thread_free(periodic_thread);
    } else {
        pthread_detach(thread);
    }
}
