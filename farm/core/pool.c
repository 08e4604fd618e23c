/* The pool itself, and its slots. */
#include "farm/core/internal.h"

struct pool *pool_new(const struct pool_settings *settings, const struct pool_effects *effects)
{
    struct pool *pool = must_allocate(1, sizeof *pool);

    pool->settings = *settings;
    pool->effects = *effects;
    list_init(&pool->holders);
    list_init(&pool->claims);
    for (int state = 0; state < WORKER_STATE_COUNT; state++)
        list_init(&pool->workers[state]);
    pool->slot_taken = must_allocate(settings->capacity, sizeof *pool->slot_taken);
    pool->slot_count = settings->capacity;
    leases_make_room(pool, settings->capacity);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    INVARIANT(list_is_empty(&pool->holders) && !pool->leased && !pool->slots_taken);
    free(pool->slot_taken);
    free((void *)pool->buckets);
    free(pool);
}

size_t slot_take(struct pool *pool)
{
    INVARIANT(pool->slots_taken < pool->settings.capacity);
    while (pool->slot_taken[pool->lowest_free_slot])
        pool->lowest_free_slot++;
    pool->slot_taken[pool->lowest_free_slot] = true;
    pool->slots_taken++;
    return pool->lowest_free_slot++;
}

void slot_release(struct pool *pool, size_t *slot)
{
    if (*slot == NO_SLOT)
        return;
    INVARIANT(pool->slot_taken[*slot]);
    pool->slot_taken[*slot] = false;
    pool->slots_taken--;
    if (*slot < pool->lowest_free_slot)
        pool->lowest_free_slot = *slot;
    *slot = NO_SLOT;
    pool->queue_stale = true;
}

bool pool_settle(struct pool *pool, mono_ms now)
{
    if (pool->queue_stale)
        schedule_starts(pool, now);
    bool changed = pool->claims_stale;
    if (changed)
        claims_share_out(pool);
    return changed;
}

void pool_tick(struct pool *pool, mono_ms now)
{
    holders_tick(pool, now);
    schedule_deadlines(pool, now);
    pool->queue_stale = true;
}

static size_t slots_without_lease(const struct list *workers)
{
    size_t count = 0;
    list_each (node, workers) {
        const struct worker *worker = list_item(node, struct worker, link);
        for (size_t i = 0; i < worker->group->size; i++)
            count += worker->envs[i].slot != NO_SLOT && !worker->envs[i].lease;
    }
    return count;
}

struct pool_counts pool_count(const struct pool *pool)
{
    size_t unleased = pool->settings.capacity - pool->leased;
    size_t dirty = slots_without_lease(&pool->workers[WORKER_ACTIVE]) +
                   slots_without_lease(&pool->workers[WORKER_CLOSING]) +
                   slots_without_lease(&pool->workers[WORKER_DYING]);
    size_t recovering = dirty < unleased ? dirty : unleased;
    return (struct pool_counts){unleased - recovering, pool->leased, recovering};
}

size_t pool_count_waiting(const struct pool *pool)
{
    size_t waiting = 0;
    list_each (node, &pool->claims) {
        const struct claim *claim = list_item(node, struct claim, link);
        waiting += claim->granted < claim->want;
    }
    return waiting;
}
