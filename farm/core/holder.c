#include "farm/core/internal.h"

#define FIRST_START_DELAY 100
#define LONGEST_START_DELAY 10000

struct holder *holder_connect(struct pool *pool, const struct id *token, struct account *account,
                              mono_ms now)
{
    struct holder *holder = NULL;

    list_each (node, &pool->holders) {
        struct holder *known = list_item(node, struct holder, link);
        if (known->account == account && strcmp(known->token.text, token->text) == 0)
            holder = known;
    }
    if (!holder) {
        holder = must_allocate(1, sizeof *holder);
        holder->token = *token;
        holder->account = account;
        list_init(&holder->leases);
        list_init(&holder->failed);
        list_append(&pool->holders, &holder->link);
    }
    holder->connections++;
    holder_renew(holder, now);
    return holder;
}

static void end(struct pool *pool, struct holder *holder, bool expired, mono_ms now)
{
    list_each (node, &pool->claims) {
        struct claim *claim = list_item(node, struct claim, link);
        if (claim->holder == holder)
            claim_drop(pool, claim);
    }
    pool->effects.holder_ended(pool->effects.context, holder, expired);
    list_each (node, &holder->leases)
        lease_release(pool, list_item(node, struct lease, link), now);
    list_each (node, &holder->failed)
        lease_release(pool, list_item(node, struct lease, link), now);
    list_each (node, &pool->workers[WORKER_WARM]) {
        struct worker *worker = list_item(node, struct worker, link);
        if (worker->holder == holder)
            worker_enter(pool, worker, WORKER_CLOSING, now);
    }
    pool->claims_stale = true;
    list_remove(&holder->link);
    blob_unref(holder->description);
    free(holder);
}

void holder_end(struct pool *pool, struct holder *holder, mono_ms now)
{
    end(pool, holder, false, now);
}

void holder_disconnect(struct pool *pool, struct holder *holder, mono_ms now)
{
    INVARIANT(holder->connections > 0);
    holder->connections--;
    holder->disconnected_at = now;
    if (!holder->connections && !holder->leased && !holder->failed_count)
        holder_end(pool, holder, now);
}

static bool has_expired(const struct pool *pool, const struct holder *holder, mono_ms now)
{
    if (pool->settings.ttl >= NEVER)
        return false;
    return now > holder->last_heard + pool->settings.ttl ||
           (!holder->connections && now > holder->disconnected_at + DISCONNECTED_TTL);
}

void holders_tick(struct pool *pool, mono_ms now)
{
    list_each (node, &pool->holders) {
        struct holder *holder = list_item(node, struct holder, link);
        if (holder->kept && now > holder->kept_until) {
            holder->kept = 0;
            pool->claims_stale = true;
        }
        if (has_expired(pool, holder, now))
            end(pool, holder, true, now);
    }
}

void holder_note_start_failure(struct holder *holder, const struct worker *worker, mono_ms now)
{
    /* Workers that were started together fail together, and count once. */
    if (!holder->start_failures || worker->started_at > holder->last_start_failure) {
        holder->start_failures++;
        holder->last_start_failure = now;
    }
}

mono_ms holder_next_start(const struct holder *holder)
{
    if (!holder->start_failures)
        return 0;
    unsigned doublings = holder->start_failures > 16 ? 16 : holder->start_failures - 1;
    return holder->last_start_failure +
           clock_min((mono_ms)FIRST_START_DELAY << doublings, LONGEST_START_DELAY);
}
