#include "tests/c/simulation/farm/world.h"

/* The two things that the core may do without the model knowing when: give up on a worker that has
 * long had no room to start, and forget the surplus of a holder's failed leases. */
static void accept_starvation(struct tenure *tenure)
{
    const struct lease *lease = lease_of(tenure);
    mono_ms patience =
        limit_of(tenure->kind, OP_MAKE) + limit_of(tenure->kind, OP_CLOSE) + DYING_PATIENCE_MS;

    if (lease && lease->worker) {
        tenure->queued_at = lease->worker->state_since;
        return;
    }
    PROMISE(world.ticking && world.now > tenure->queued_at + patience,
            "a lease that waits for its env is not given up early");
    tenure_fail(tenure, FARM_EFAULT);
    event_counts[SAW_starved]++;
}

static void accept_forgetting(struct tenure *tenure)
{
    PROMISE(tenant_count(tenure->tenant, true) > world.settings.capacity,
            "a holder can learn why its lease failed");
    tenure_end(tenure);
    event_counts[SAW_forgotten]++;
}

static void audit_lease(const struct tenure *tenure, bool *slots_leased)
{
    const struct lease *lease = lease_of(tenure);

    PROMISE(lease && !lease->worker == (tenure->failure != FARM_OK),
            "a lease ends for a cause, and only then");
    if (tenure->failure == FARM_EFAULT)
        audit_fault(tenure);
    if (!lease->worker)
        return;
    PROMISE(lease->worker->process == tenure->home, "a lease stays with its env");
    PROMISE(tenure->home || lease->worker->blamed_env == SIZE_MAX,
            "a worker that has not started blames nobody");
    size_t slot = lease->worker->envs[lease->env_index].slot;
    PROMISE(!tenure->home || tenure->home->envs[lease->env_index].slot == slot,
            "an env keeps its slot");
    if (slot == NO_SLOT)
        return;
    PROMISE(!slots_leased[slot], "a slot has at most one live lease");
    slots_leased[slot] = true;
}

static void audit_leases(void)
{
    bool slots_leased[MOST_SLOTS] = {0};

    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && tenure->failure && !lease_of(tenure))
            accept_forgetting(tenure);
        if (tenure->tenant)
            audit_lease(tenure, slots_leased);
    }
}

static void audit_outcome(const struct caller *caller)
{
    static const char denial[] = "did not run";
    struct span payload = blob_span(caller->got.payload);

    PROMISE(caller->got.status == caller->status, "a waiter learns how its item ended");
    if (caller->status == FARM_OK) {
        PROMISE(wire_uint(payload, 0) == caller->tag && caller->got.ended == caller->tag % 2,
                "a waiter gets its own item's result");
        event_counts[SAW_result]++;
    } else {
        PROMISE(payload.data, "a failure says why");
        PROMISE(!caller->begun || !memmem(payload.data, payload.size, denial, sizeof denial - 1),
                "an item that has run is not said not to have");
    }
}

static void audit_callers(void)
{
    EACH (caller, caller, world.callers) {
        PROMISE(caller->deliveries == caller->due, "a waiter is answered when its item ends");
        if (caller->due) {
            audit_outcome(caller);
            caller_hang_up(caller);
        }
    }
}

static size_t leased_by(const struct account *account)
{
    size_t count = 0;
    EACH (tenure, tenure, world.tenures)
        count += tenure->tenant && !tenure->failure && tenure->tenant->account == account;
    return count;
}

/* Returns the slots that are not leased. */
static size_t audit_counts(void)
{
    struct pool_counts counts = pool_count(world.pool);
    size_t capacity = world.settings.capacity;
    size_t leased = 0;

    EACH (tenant, tenant, world.tenants) {
        PROMISE(!tenant->ending, "a holder whose time is up is ended");
        if (!tenant->holder)
            continue;
        size_t held = tenant_count(tenant, false);
        PROMISE(tenant->holder->leased == held, "a holder's leases are counted");
        PROMISE(tenant_count(tenant, true) <= capacity, "failed leases do not pile up");
        leased += held;
    }
    EACH (account, account, world.accounts)
        PROMISE(account->leased == leased_by(account), "a key's leases are counted");
    PROMISE(counts.leased == leased && leased <= capacity && counts.free <= capacity &&
                counts.free + counts.leased + counts.recovering == capacity,
            "free, leased and recovering slots add up to the capacity");
    return capacity - leased;
}

static bool comes_before(const struct claim *a, const struct claim *b)
{
    return a->ticket < b->ticket ||
           (a->ticket == b->ticket && strcmp(a->token.text, b->token.text) < 0);
}

/* A wish that its quota would let have more has lost nothing to a younger, beyond the slots that
 * are kept for that one's holder. */
static void audit_wish(const struct wish *wish, size_t ungranted, size_t kept)
{
    const struct claim *claim = &wish->claim;
    const struct account *account = wish->tenant->account;
    size_t used = leased_by(account) + claim->granted;
    size_t younger[TENANTS] = {0};

    EACH (wish, other, world.wishes) {
        if (other->tenant && comes_before(claim, &other->claim))
            younger[other->tenant - world.tenants] += other->claim.granted;
        else if (other->tenant && other != wish && other->tenant->account == account)
            used += other->claim.granted;
    }
    PROMISE(claim->granted <= claim->want, "nobody is granted more than was asked");
    PROMISE(!claim->granted || used <= account->quota, "a key stays within its quota");
    if (claim->granted == claim->want)
        return;
    event_counts[used < account->quota ? SAW_outbid : SAW_quota]++;
    if (used >= account->quota)
        return;
    PROMISE(ungranted <= kept, "no slot lies idle while someone waits for it");
    for (size_t i = 0; i < TENANTS; i++)
        PROMISE(younger[i] <= world.tenants[i].kept, "the oldest ticket is served first");
}

static void audit_wishes(size_t unleased)
{
    size_t granted = 0;
    size_t kept = 0;
    size_t spoken_for = 0;

    EACH (tenant, tenant, world.tenants) {
        size_t own = 0;
        EACH (wish, wish, world.wishes)
            own += wish->tenant == tenant ? wish->claim.granted : 0;
        granted += own;
        kept += tenant->kept;
        spoken_for += own > tenant->kept ? own : tenant->kept;
    }
    PROMISE(granted <= unleased, "no slot is granted twice");
    PROMISE(kept > unleased || spoken_for <= unleased, "a crashed slot is kept for its holder");
    event_counts[SAW_kept] += kept && granted;
    EACH (wish, wish, world.wishes) {
        if (wish->tenant)
            audit_wish(wish, unleased - granted, kept);
    }
}

void audit(void)
{
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && !tenure->failure && !tenure->home)
            accept_starvation(tenure);
    }
    world.ticking = false;
    pool_settle(world.pool, world.now);
    accept_orphaned_clones();
    audit_leases();
    audit_callers();
    audit_wishes(audit_counts());
}
