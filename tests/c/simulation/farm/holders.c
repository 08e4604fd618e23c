#include <stdio.h>

#include "common/msgpack/writer.h"
#include "tests/c/simulation/farm/world.h"

static void deliver(void *context, struct waiter *waiter, const struct outcome *outcome)
{
    struct caller *caller = list_item(waiter, struct caller, waiter);
    (void)context;

    PROMISE(caller->waiting && !caller->deliveries++, "a waiter is answered once");
    caller->got = *outcome;
    blob_ref(outcome->payload);
}

static void holder_ended(void *context, struct holder *holder, bool expired)
{
    struct tenant *tenant = tenant_of(holder);
    (void)context;

    PROMISE(tenant->ending && expired == world.ticking, "expiry is never early");
    EACH (wish, wish, world.wishes) {
        if (wish->tenant == tenant)
            wish->tenant = NULL;
    }
    *tenant = (struct tenant){0};
}

void holders_provide(struct pool_effects *effects)
{
    effects->deliver = deliver;
    effects->holder_ended = holder_ended;
}

/* Tenants come in pairs that have one token and different keys. */
void tenant_connect(struct tenant *tenant)
{
    size_t index = (size_t)(tenant - world.tenants);
    struct id token = {{(char)('a' + index / 2)}};

    tenant->account = &world.accounts[index % 2];
    struct holder *holder = holder_connect(world.pool, &token, tenant->account, world.now);
    EACH (tenant, other, world.tenants) {
        PROMISE(!other->holder || (other->holder == holder) == (other == tenant),
                "a token and its key name one holder");
    }
    if (!tenant->holder)
        tenant->serial = ++world.serials;
    tenant->holder = holder;
    tenant->connections++;
    tenant->heard_at = world.now;
}

void tenant_disconnect(struct tenant *tenant)
{
    EACH (wish, wish, world.wishes) {
        if (wish->tenant == tenant)
            wish_drop(wish);
    }
    EACH (caller, caller, world.callers) {
        if (caller->waiting && caller->tenure->tenant == tenant)
            caller_hang_up(caller);
    }
    tenant->disconnected_at = world.now;
    if (!--tenant->connections && !tenant_count(tenant, false) && !tenant_count(tenant, true))
        tenant_end(tenant);
    holder_disconnect(world.pool, tenant->holder, world.now);
}

void tenant_renew(struct tenant *tenant)
{
    tenant->heard_at = world.now;
    holder_renew(tenant->holder, world.now);
}

void tenant_leave(struct tenant *tenant)
{
    tenant_end(tenant);
    holder_end(world.pool, tenant->holder, world.now);
}

void tenants_expire(void)
{
    EACH (tenant, tenant, world.tenants) {
        bool silent = world.now - tenant->heard_at > world.settings.ttl;
        bool gone = !tenant->connections && world.now - tenant->disconnected_at > DISCONNECTED_TTL;

        if (world.now > tenant->kept_until)
            tenant->kept = 0;
        if (tenant->holder && world.settings.ttl < NEVER && (silent || gone)) {
            event_counts[SAW_expiry]++;
            tenant_end(tenant);
        }
    }
}

void wish_place(struct wish *wish, struct tenant *tenant, size_t want)
{
    if (!wish->tenant) {
        wish->tenant = tenant;
        wish->claim.holder = tenant->holder;
        snprintf(wish->claim.token.text, sizeof wish->claim.token.text, "%u", ++world.serials);
    }
    wish->claim.ticket = roll(5);
    wish->claim.want = want;
    claim_place(world.pool, &wish->claim);
}

void wish_drop(struct wish *wish)
{
    claim_drop(world.pool, &wish->claim);
    wish->tenant = NULL;
}

static void remember_id(const struct id *id)
{
    for (size_t i = 0; i < size_min(world.id_count, REMEMBERED_IDS); i++)
        PROMISE(memcmp(world.ids[i].text, id->text, ID_LENGTH) != 0, "ids do not repeat");
    world.ids[world.id_count++ % REMEMBERED_IDS] = *id;
}

static void take_over_warm_env(struct tenure *tenure, struct process *process, bool reuse)
{
    struct env *env = process->envs;

    PROMISE(reuse && env->tenant == tenure->tenant->serial && process->kind == tenure->kind,
            "an env is used again only by its own holder, on the same terms, and on request");
    PROMISE(!process->is_clone, "a clone is not kept warm");
    PROMISE(env->live && !process->queued && !tenure_by_serial(env->tenure),
            "an env that is used again is idle and has no other lease");
    env->tenure = tenure->serial;
    tenure->home = process;
    event_counts[SAW_reuse]++;
}

struct tenure *tenure_begin(const struct wish *wish, const struct lease *lease, unsigned kind,
                            bool reuse)
{
    struct tenure *tenure = world.tenures;

    while (tenure->tenant)
        tenure++;
    *tenure = (struct tenure){.tenant = wish->tenant,
                              .serial = ++world.serials,
                              .id = lease->id,
                              .token = wish->claim.token,
                              .kind = kind};
    remember_id(&lease->id);
    if (lease->worker->process)
        take_over_warm_env(tenure, lease->worker->process, reuse);
    return tenure;
}

void wish_commit(struct wish *wish, size_t count)
{
    unsigned kind = roll(4) == 0;
    struct lease_spec spec = {.reuse_key = span_of_text(kind ? "b" : "a"), .reuse = roll(3) == 0};
    struct lease *leases[MOST_SLOTS];
    bool granted = count <= wish->claim.granted;

    spec.workers = spec.reuse ? count : 1 + roll(count);
    for (int op = 0; op < OP_COUNT; op++)
        spec.limits[op] = limit_of(kind, (enum op)op);
    PROMISE(claim_commit(world.pool, &wish->claim, count, &spec, NULL, leases, world.now) ==
                granted,
            "a commit takes what was granted, and no more");
    if (!granted)
        return;
    for (size_t i = 0; i < count; i++)
        tenure_begin(wish, leases[i], kind, spec.reuse);
    wish->tenant->kept -= size_min(wish->tenant->kept, count);
    wish->tenant = NULL;
}

static enum farm_status expected_refusal(const struct tenure *tenure, uint64_t sequence, enum op op)
{
    if (tenure->failure)
        return FARM_OK;
    if (sequence > tenure->sequence)
        return tenure->running ? FARM_EBUSY : FARM_OK;
    return sequence == tenure->sequence && op == tenure->op ? FARM_OK : FARM_EINVAL;
}

static void expect_outcome(struct caller *caller, struct tenure *tenure, uint64_t sequence,
                           enum op op, uint64_t tag)
{
    bool repeated = sequence == tenure->sequence;

    if (repeated) {
        event_counts[tenure->running ? SAW_joined : SAW_repeated]++;
    } else if (!tenure->failure) {
        tenure->sequence = sequence;
        tenure->op = op;
        tenure->tag = tag;
        tenure->running = true;
        tenure->begun = false;
    }
    caller->waiting = true;
    caller->tenure = tenure;
    caller->tag = tenure->tag;
    caller->due = !tenure->running;
    caller->begun = repeated && tenure->begun;
    caller->status = repeated ? tenure->status : tenure->failure;
}

void tenure_submit(struct tenure *tenure, uint64_t sequence, enum op op)
{
    uint64_t number = sequence ? sequence : tenure->sequence + 1;
    enum farm_status refusal = expected_refusal(tenure, number, op);
    struct caller *caller = &world.callers[roll(CALLERS)];
    uint64_t tag = ++world.serials;
    struct buffer argument = {0};

    caller_hang_up(caller);
    if (refusal == FARM_OK)
        expect_outcome(caller, tenure, number, op, tag);
    event_counts[SAW_refused] += refusal != FARM_OK;
    pack_uint(&argument, tag);
    PROMISE(lease_submit(world.pool, lease_of(tenure), sequence, op, buffer_span(&argument),
                         &caller->waiter, world.now, NULL) == refusal,
            "an item is refused if, and only if, its number is wrong or the lease is busy");
    buffer_free(&argument);
}

void tenure_release(struct tenure *tenure)
{
    struct lease *lease = lease_of(tenure);
    tenure_end(tenure);
    lease_release(world.pool, lease, world.now);
}

void tenure_release_acquired(const struct tenure *tenure)
{
    struct holder *holder = tenure->tenant->holder;
    struct id token = tenure->token;

    EACH (tenure, other, world.tenures) {
        if (strcmp(other->token.text, token.text) == 0)
            tenure_end(other);
    }
    lease_release_acquired(world.pool, holder, span_of_text(token.text), world.now);
}

void caller_hang_up(struct caller *caller)
{
    list_remove(&caller->waiter.link);
    blob_unref(caller->got.payload);
    *caller = (struct caller){0};
    list_init(&caller->waiter.link);
}

void try_a_foreign_id(void)
{
    size_t age = roll(size_min(world.id_count, roll(2) ? MOST_SLOTS : REMEMBERED_IDS));
    struct span id = span_of_text(world.ids[(world.id_count - 1 - age) % REMEMBERED_IDS].text);
    const struct tenant *owner = NULL;

    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && span_is(id, tenure->id.text))
            owner = tenure->tenant;
    }
    EACH (tenant, tenant, world.tenants) {
        PROMISE(!tenant->holder || tenant == owner || !lease_find(world.pool, tenant->holder, id),
                "an old id, or another holder's, is refused");
    }
    event_counts[SAW_old_id] += id.size && !owner;
}
