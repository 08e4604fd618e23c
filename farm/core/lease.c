/* Leases: finding them by id, and running each of their items at most once. */
#include <inttypes.h>

#include "common/base/random.h"
#include "farm/core/internal.h"

/* Ids are random, so their first characters need only be folded. */
static struct lease **bucket_of(const struct pool *pool, const void *id)
{
    uint64_t start;
    memcpy(&start, id, sizeof start);
    return &pool->buckets[(start * 0x9e3779b97f4a7c15U >> 32) & pool->bucket_mask];
}

static void put_in_bucket(struct pool *pool, struct lease *lease)
{
    struct lease **bucket = bucket_of(pool, lease->id.text);
    lease->next_in_bucket = *bucket;
    *bucket = lease;
}

void leases_make_room(struct pool *pool, size_t capacity)
{
    struct lease **old = pool->buckets;
    size_t old_count = old ? pool->bucket_mask + 1 : 0;
    size_t count = 64;

    while (count < 2 * capacity)
        count *= 2;
    pool->buckets = must_allocate(count, sizeof(struct lease *));
    pool->bucket_mask = count - 1;
    for (size_t i = 0; i < old_count; i++) {
        for (struct lease *lease; (lease = old[i]);) {
            old[i] = lease->next_in_bucket;
            put_in_bucket(pool, lease);
        }
    }
    free((void *)old);
}

struct lease *lease_find(const struct pool *pool, const struct holder *holder, struct span id)
{
    if (id.size != ID_LENGTH)
        return NULL;
    for (struct lease *lease = *bucket_of(pool, id.data); lease; lease = lease->next_in_bucket) {
        if (lease->holder == holder && memcmp(lease->id.text, id.data, ID_LENGTH) == 0)
            return lease;
    }
    return NULL;
}

struct lease *lease_new(struct pool *pool, struct holder *holder, const struct id *token)
{
    struct lease *lease = must_allocate(1, sizeof *lease);

    random_id(&lease->id);
    lease->token = *token;
    lease->holder = holder;
    list_init(&lease->waiters);
    list_append(&holder->leases, &lease->link);
    put_in_bucket(pool, lease);

    INVARIANT(pool->leased < pool->settings.capacity);
    pool->leased++;
    holder->leased++;
    holder->account->leased++;
    return lease;
}

static void stop_counting(struct pool *pool, struct lease *lease)
{
    pool->leased--;
    lease->holder->leased--;
    lease->holder->account->leased--;
    pool->claims_stale = true;
}

void lease_complete(struct pool *pool, struct lease *lease, enum farm_status status, bool ended,
                    struct span payload)
{
    lease->running = false;
    lease->dispatched = false;
    lease->outcome.status = status;
    lease->outcome.ended = ended;
    blob_set(&lease->outcome.payload, payload);
    for (struct list *node; (node = list_shift(&lease->waiters));)
        pool->effects.deliver(pool->effects.context, list_item(node, struct waiter, link),
                              &lease->outcome);
}

static enum farm_status check_sequence(const struct lease *lease, uint64_t sequence, enum op op,
                                       struct farm_error *err)
{
    if (sequence < lease->sequence)
        return farm_fail(err, FARM_EINVAL,
                         "sequence number %" PRIu64 " is behind the lease's, %" PRIu64, sequence,
                         lease->sequence);
    if (sequence == lease->sequence && op != lease->op)
        return farm_fail(err, FARM_EINVAL, "sequence number %" PRIu64 " was used for a %s",
                         sequence, op_name(lease->op));
    if (sequence > lease->sequence && lease->running)
        return farm_fail(err, FARM_EBUSY, "the lease's last %s is still running",
                         op_name(lease->op));
    return FARM_OK;
}

enum farm_status lease_submit(struct pool *pool, struct lease *lease, uint64_t sequence, enum op op,
                              struct span argument, struct waiter *waiter, mono_ms now,
                              struct farm_error *err)
{
    sequence = sequence ? sequence : lease->sequence + 1;
    enum farm_status status = lease->worker ? check_sequence(lease, sequence, op, err) : FARM_OK;
    if (status != FARM_OK)
        return status;

    if (lease->worker && sequence > lease->sequence) {
        lease->sequence = sequence;
        lease->op = op;
        lease->running = true;
        worker_dispatch(pool, lease, op, argument, now);
    }
    if (lease->running) {
        list_append(&lease->waiters, &waiter->link);
        return FARM_OK;
    }
    /* An item that was finished before the lease failed still gets its own outcome. */
    bool failed = !lease->worker && sequence != lease->sequence;
    pool->effects.deliver(pool->effects.context, waiter,
                          failed ? &lease->failure : &lease->outcome);
    return FARM_OK;
}

void lease_fail(struct pool *pool, struct lease *lease, enum farm_status status, struct span error,
                mono_ms now)
{
    struct holder *holder = lease->holder;

    INVARIANT(!lease->worker);
    stop_counting(pool, lease);
    lease->failure.status = status;
    blob_set(&lease->failure.payload, error);
    if (lease->running)
        lease_complete(pool, lease, status, false, error);
    if (status == FARM_EFAULT) {
        holder->kept++;
        holder->kept_until = now + KEPT_SLOT_TTL;
    }
    list_remove(&lease->link);
    list_append(&holder->failed, &lease->link);
    if (++holder->failed_count > pool->settings.capacity)
        lease_release(pool, list_item(holder->failed.next, struct lease, link), now);
}

static void fail_waiters(struct pool *pool, struct lease *lease)
{
    struct buffer error = {0};
    rpc_pack_error(&error, FARM_ESTALE, "the lease ended while the call ran; it may have run",
                   (struct span){NULL, 0});
    lease_complete(pool, lease, FARM_ESTALE, false, buffer_span(&error));
    buffer_free(&error);
}

void lease_release(struct pool *pool, struct lease *lease, mono_ms now)
{
    if (lease->worker) {
        stop_counting(pool, lease);
        worker_release_lease(pool, lease, now);
    } else {
        lease->holder->failed_count--;
    }
    if (lease->running)
        fail_waiters(pool, lease);

    struct lease **link = bucket_of(pool, lease->id.text);
    while (*link != lease)
        link = &(*link)->next_in_bucket;
    *link = lease->next_in_bucket;
    list_remove(&lease->link);
    blob_unref(lease->deferred);
    blob_unref(lease->outcome.payload);
    blob_unref(lease->failure.payload);
    free(lease);
}

static void release_with_token(struct pool *pool, struct list *leases, struct span token,
                               mono_ms now)
{
    list_each (node, leases) {
        struct lease *lease = list_item(node, struct lease, link);
        if (span_is(token, lease->token.text))
            lease_release(pool, lease, now);
    }
}

void lease_release_acquired(struct pool *pool, struct holder *holder, struct span token,
                            mono_ms now)
{
    release_with_token(pool, &holder->leases, token, now);
    release_with_token(pool, &holder->failed, token, now);
}
