/* Sharing out slots. What a claim is granted follows from the order of the tickets alone, and all
 * farms order them alike. So the oldest request gathers slots everywhere, and none can deadlock. */
#include "farm/core/internal.h"

static bool is_older(const struct claim *a, const struct claim *b)
{
    return a->ticket != b->ticket ? a->ticket < b->ticket
                                  : strcmp(a->token.text, b->token.text) < 0;
}

void claim_place(struct pool *pool, struct claim *claim)
{
    struct list *place = &pool->claims;

    list_remove(&claim->link);
    while (place->previous != &pool->claims &&
           is_older(claim, list_item(place->previous, struct claim, link)))
        place = place->previous;
    list_append(place, &claim->link);
    pool->claims_stale = true;
}

void claim_drop(struct pool *pool, struct claim *claim)
{
    list_remove(&claim->link);
    claim->granted = 0;
    pool->claims_stale = true;
}

/* Returns the slots that anyone may take. */
static size_t set_aside_kept_slots(struct pool *pool)
{
    size_t open = pool->draining ? 0 : pool->settings.capacity - pool->leased;
    list_each (node, &pool->holders) {
        struct holder *holder = list_item(node, struct holder, link);
        holder->kept_left = size_min(holder->kept, open);
        holder->account->reserved = 0;
        open -= holder->kept_left;
    }
    return open;
}

void claims_share_out(struct pool *pool)
{
    pool->claims_stale = false;
    if (list_is_empty(&pool->claims))
        return;

    size_t open = set_aside_kept_slots(pool);
    list_each (node, &pool->claims) {
        struct claim *claim = list_item(node, struct claim, link);
        struct holder *holder = claim->holder;
        struct account *account = holder->account;
        size_t allowed =
            account->quota - size_min(account->quota, account->leased + account->reserved);

        claim->granted = size_min(size_min(claim->want, allowed), holder->kept_left + open);
        size_t own = size_min(claim->granted, holder->kept_left);
        holder->kept_left -= own;
        open -= claim->granted - own;
        account->reserved += claim->granted;
    }
}

/* Finds this holder's warm worker with an equal spec and code. It prefers the one that was released
 * last. */
static struct worker *find_warm(struct pool *pool, const struct holder *holder,
                                const struct lease_spec *spec, struct span code)
{
    const struct list *warm = &pool->workers[WORKER_WARM];
    for (struct list *node = warm->previous; spec->reuse && node != warm; node = node->previous) {
        struct worker *worker = list_item(node, struct worker, link);
        const struct worker_group *group = worker->group;
        if (worker->holder == holder && group->spec.source == spec->source &&
            group->spec.version == spec->version && group->spec.shared_data == spec->shared_data &&
            span_equal(group->spec.reuse_key, spec->reuse_key) &&
            span_equal(blob_span(group->codes[0]), code))
            return worker;
    }
    return NULL;
}

static bool is_granted(struct pool *pool, const struct claim *claim, size_t count)
{
    if (pool->claims_stale) {
        claims_share_out(pool);
        pool->claims_stale = true; /* The server has yet to be told that grants changed. */
    }
    return count <= claim->granted;
}

static void finish_commit(struct pool *pool, struct claim *claim, size_t count)
{
    claim->holder->kept -= size_min(claim->holder->kept, count);
    claim_drop(pool, claim);
}

bool claim_commit(struct pool *pool, struct claim *claim, size_t count,
                  const struct lease_spec *spec, const struct span *codes, struct lease **leases,
                  mono_ms now)
{
    const struct worker_group *sibling = NULL;

    if (!is_granted(pool, claim, count))
        return false;
    struct holder *holder = claim->holder;
    INVARIANT(spec->workers >= 1 && spec->workers <= count);
    INVARIANT(!spec->reuse || spec->workers == count);

    for (size_t made = 0, left = spec->workers; left; left--) {
        size_t size = (count - made + left - 1) / left;
        struct worker *worker =
            find_warm(pool, holder, spec, codes ? codes[made] : (struct span){NULL, 0});
        if (worker) {
            worker_enter(pool, worker, WORKER_ACTIVE, now);
        } else {
            struct worker_group *group =
                worker_group_new(spec, size, codes ? codes + made : NULL, sibling);
            worker = worker_new(pool, group, holder, now);
            sibling = group;
        }
        for (size_t env_index = 0; env_index < size; env_index++, made++) {
            leases[made] = lease_new(pool, holder, &claim->token);
            worker_attach_lease(worker, env_index, leases[made]);
        }
    }
    finish_commit(pool, claim, count);
    return true;
}

bool claim_commit_clones(struct pool *pool, struct claim *claim, size_t count,
                         const struct lease *parent, struct lease **leases, mono_ms now)
{
    INVARIANT(parent->holder == claim->holder);
    if (!is_granted(pool, claim, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        leases[i] = lease_new(pool, claim->holder, &claim->token);
        worker_attach_lease(clone_new(pool, parent, now), 0, leases[i]);
    }
    finish_commit(pool, claim, count);
    return true;
}
