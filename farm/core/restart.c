/* Starting afresh, perhaps with another capacity, while the holders stay. */
#include "farm/core/internal.h"

static void end_worker(struct pool *pool, struct worker *worker, const char *exit_reason,
                       mono_ms now)
{
    if (worker->state != WORKER_DYING)
        worker->blamed_env = SIZE_MAX;
    worker_fail_leases(pool, worker, exit_reason, (struct span){NULL, 0}, now);
    if (worker->state == WORKER_QUEUED)
        worker_free(pool, worker);
    /* A busy worker may be hung, so it is killed. */
    else if (worker->pending_answers || worker->state == WORKER_CLOSING ||
             pool->effects.activity(pool->effects.context, worker).has_direct_steps)
        worker_kill(pool, worker, "", now);
    else if (worker->state != WORKER_DYING)
        worker_enter(pool, worker, WORKER_CLOSING, now);
}

/* Slots beyond a smaller capacity stay taken until their workers are gone. */
static void make_room_for(struct pool *pool, size_t capacity)
{
    if (capacity <= pool->slot_count)
        return;
    bool *taken = must_allocate(capacity, sizeof *taken);
    memcpy(taken, pool->slot_taken, pool->slot_count * sizeof *taken);
    free(pool->slot_taken);
    pool->slot_taken = taken;
    pool->slot_count = capacity;
    leases_make_room(pool, capacity);
}

void pool_restart(struct pool *pool, size_t capacity, const char *exit_reason, mono_ms now)
{
    /* The states are walked backwards so that no worker is met twice: end_worker() only moves one
     * to a later state. */
    for (int state = WORKER_STATE_COUNT - 1; state >= 0; state--) {
        list_each (node, &pool->workers[state])
            end_worker(pool, list_item(node, struct worker, link), exit_reason, now);
    }
    list_each (node, &pool->holders)
        list_item(node, struct holder, link)->start_failures = 0;
    make_room_for(pool, capacity);
    pool->settings.capacity = capacity;
    pool->claims_stale = pool->queue_stale = true;
}
