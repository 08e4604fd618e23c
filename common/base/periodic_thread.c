#include "common/base/periodic_thread.h"

#include <stdlib.h>
#include <time.h>

#include "common/base/thread.h"

struct chore {
    const struct chore_plan *plan;
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards the rest. Never held during a round. */
    pthread_cond_t changed;
    bool hurried, stopping, finished, abandoned;
};

static void chore_free(struct chore *chore)
{
    pthread_mutex_destroy(&chore->lock);
    pthread_cond_destroy(&chore->changed);
    free(chore);
}

/* With the lock held. False once the deadline has passed. */
static bool await_change(struct chore *chore, mono_ms deadline)
{
    struct timespec until = {.tv_sec = deadline / 1000, .tv_nsec = deadline % 1000 * 1000000};
    return pthread_cond_timedwait(&chore->changed, &chore->lock, &until) == 0;
}

/* False if it is time to stop. */
static bool rest(struct chore *chore, mono_ms length)
{
    mono_ms deadline = clock_now() + length;

    pthread_mutex_lock(&chore->lock);
    while (!chore->hurried && !chore->stopping && await_change(chore, deadline))
        continue;
    chore->hurried = false;
    bool going_on = !chore->stopping;
    pthread_mutex_unlock(&chore->lock);
    return going_on;
}

static void *run(void *context)
{
    struct chore *chore = context;

    while (rest(chore, chore->plan->round(chore->context)))
        continue;
    chore->plan->finish(chore->context);

    pthread_mutex_lock(&chore->lock);
    chore->finished = true;
    bool abandoned = chore->abandoned;
    pthread_cond_broadcast(&chore->changed);
    pthread_mutex_unlock(&chore->lock);
    if (abandoned)
        chore_free(chore);
    return NULL;
}

enum farm_status chore_start(const struct chore_plan *plan, void *context, struct chore **out,
                             struct farm_error *err)
{
    struct chore *chore = calloc(1, sizeof *chore);
    pthread_condattr_t monotonic;

    *out = NULL;
    if (!chore)
        return farm_out_of_memory(err);
    chore->plan = plan;
    chore->context = context;
    pthread_mutex_init(&chore->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&chore->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    enum farm_status status = thread_start(&chore->thread, plan->name, run, chore, err);
    if (status == FARM_OK)
        *out = chore;
    else
        chore_free(chore);
    return status;
}

void chore_hurry(struct chore *chore)
{
    pthread_mutex_lock(&chore->lock);
    chore->hurried = true;
    pthread_cond_broadcast(&chore->changed);
    pthread_mutex_unlock(&chore->lock);
}

void chore_stop(struct chore *chore, mono_ms patience)
{
    mono_ms deadline = clock_now() + patience;
    pthread_t thread = chore->thread;

    pthread_mutex_lock(&chore->lock);
    chore->stopping = true;
    pthread_cond_broadcast(&chore->changed);
    while (!chore->finished && await_change(chore, deadline))
        continue;
    bool finished = chore->finished;
    chore->abandoned = !finished;
    pthread_mutex_unlock(&chore->lock);

    if (finished) {
        pthread_join(thread, NULL);
        chore_free(chore);
    } else {
        pthread_detach(thread);
    }
}
