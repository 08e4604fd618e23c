/* The lease core in seeded random worlds. SEED names the first world, and EVENTS says how many
 * events to play in all. world.h describes the model. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/c/simulation/farm/world.h"
#include "tests/c/support/support.h"

#define DEFAULT_EVENTS 600000
#define EVENTS_IN_A_WORLD 3000
#define HEALING_MS 60000

static char world_name[32];
static uint64_t event_number;

void promise_broken(const char *text, const char *file, int line)
{
    ck_abort_msg("%s, event %" PRIu64 ", breaks a promise: %s (%s:%d)", world_name, event_number,
                 text, file, line);
    abort();
}

static void create_world(uint64_t seed)
{
    static const unsigned troubles[] = {3, 20, 60, 200};
    static const mono_ms lives[] = {3000, 30000, 30000, NEVER};
    struct pool_effects effects = {0};

    world = (struct world){.random = seed, .now = 1000};
    world.settings.capacity = 1 + roll(MOST_SLOTS);
    world.settings.ttl = lives[roll(4)];
    world.settings.max_starts = roll(3);
    world.trouble = troubles[roll(4)];
    world.has_mailboxes = seed % 2 == 0;
    EACH (account, account, world.accounts)
        account->quota = SIZE_MAX;
    EACH (wish, wish, world.wishes)
        list_init(&wish->claim.link);
    EACH (caller, caller, world.callers)
        list_init(&caller->waiter.link);
    holders_provide(&effects);
    workers_provide(&effects);
    world.pool = pool_new(&world.settings, &effects);
}

static void tick(mono_ms pause)
{
    world.now += pause;
    world.ticking = true;
    tenants_expire();
    processes_before_tick();
    pool_tick(world.pool, world.now);
    processes_after_tick();
}

/* Mostly short, and at times to the very end of a holder's life, or one beyond. */
static mono_ms random_pause(void)
{
    const struct tenant *tenant = &world.tenants[roll(TENANTS)];
    mono_ms end = tenant->connections ? tenant->heard_at + world.settings.ttl
                                      : tenant->disconnected_at + DISCONNECTED_TTL;

    if (roll(60) == 0 && end > world.now && end < NEVER)
        return end - world.now + (mono_ms)roll(2);
    return (mono_ms)roll(roll(10) ? 40 : 1500);
}

static void move_a_worker(void)
{
    struct process *running[PROCESSES];
    size_t count = 0;

    EACH (process, process, world.processes) {
        if (process->worker)
            running[count++] = process;
    }
    if (count)
        process_work(running[roll(count)]);
}

static void use_a_lease(const struct tenant *tenant)
{
    struct tenure *held[TENURES];
    size_t count = 0;

    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant == tenant)
            held[count++] = tenure;
    }
    if (!count)
        return;
    struct tenure *tenure = held[roll(count)];
    enum op op = roll(3) ? OP_STEP : OP_RESET;
    size_t choice = roll(100);

    if (choice < 88 && world.has_mailboxes && tenure_step_directly(tenure))
        return;
    if (choice < 60)
        tenure_submit(tenure, roll(4) ? tenure->sequence + 1 + roll(2) : 0, op);
    else if (choice < 80)
        tenure_submit(tenure, tenure->sequence, tenure->op);
    else if (choice < 88)
        tenure_submit(tenure, tenure->sequence - roll(size_min(tenure->sequence, 3)), op);
    else if (choice < 98)
        tenure_release(tenure);
    else
        tenure_release_acquired(tenure);
}

static void compete_for_slots(struct tenant *tenant)
{
    struct wish *wish = &world.wishes[roll(WISHES)];
    size_t choice = roll(10);

    if (!wish->tenant || choice == 0)
        wish_place(wish, tenant, 1 + roll(roll(2) ? world.settings.capacity : 1));
    else if (choice == 1)
        wish_drop(wish);
    else if (choice >= 8 && wish->claim.granted)
        wish_commit_clones(wish);
    else if (choice == 2 || !wish->claim.granted)
        wish_commit(wish, wish->claim.want);
    else
        wish_commit(wish, wish->claim.granted);
}

static void move_a_holder(struct tenant *tenant)
{
    size_t choice = roll(200);

    if (!tenant->connections || choice == 0) {
        if (roll(4) == 0)
            tenant_connect(tenant);
        return;
    }
    tenant_renew(tenant);
    if (choice == 1)
        tenant_leave(tenant);
    else if (choice < 8)
        tenant_disconnect(tenant);
    else if (choice < 60)
        compete_for_slots(tenant);
    else
        use_a_lease(tenant);
}

static void set_quota(struct account *account, size_t quota)
{
    account->quota = quota;
    pool_quotas_changed(world.pool);
}

static void play_an_event(void)
{
    size_t choice = roll(200);

    if (choice < 100)
        move_a_holder(&world.tenants[roll(TENANTS)]);
    else if (choice < 175)
        move_a_worker();
    else if (choice < 193)
        tick(random_pause());
    else if (choice < 195)
        world.now += (mono_ms)roll(30);
    else if (choice == 195 && roll(10) == 0)
        processes_restart();
    else if (choice < 199)
        try_a_foreign_id();
    else
        set_quota(&world.accounts[roll(2)], roll(2) ? SIZE_MAX : roll(MOST_SLOTS));
}

static bool is_at_rest(void)
{
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && !tenure->failure && (tenure->running || !tenure->home))
            return false;
    }
    EACH (process, process, world.processes) {
        if (process->queued || process->finished || process->killed)
            return false;
    }
    return true;
}

/* Everyone behaves, until nothing is left to do and `least` has passed. */
static void come_to_rest(mono_ms least)
{
    mono_ms began = world.now;

    for (audit(); !is_at_rest() || world.now < began + least; audit()) {
        PROMISE(world.now < began + HEALING_MS, "nothing waits for ever");
        EACH (tenant, tenant, world.tenants) {
            if (tenant->holder && !tenant->connections)
                tenant_connect(tenant);
            if (tenant->holder)
                tenant_renew(tenant);
        }
        EACH (process, process, world.processes) {
            if (process->worker) {
                process_work(process);
                audit();
            }
        }
        tick(100);
    }
}

/* The former holders stay, with their warm envs. */
static void give_everything_back(void)
{
    EACH (wish, wish, world.wishes)
        wish_drop(wish);
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant)
            tenure_release(tenure);
    }
    EACH (account, account, world.accounts)
        set_quota(account, SIZE_MAX);
    come_to_rest(KEPT_SLOT_TTL + 1);
    PROMISE(pool_count(world.pool).free == world.settings.capacity, "every slot comes back");
}

static void use_the_whole_capacity(struct tenant *tenant)
{
    size_t capacity = world.settings.capacity;
    size_t stepped = 0;

    tenant_connect(tenant);
    wish_place(world.wishes, tenant, capacity);
    audit();
    wish_commit(world.wishes, capacity);
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant)
            tenure_submit(tenure, 0, OP_STEP);
    }
    come_to_rest(0);
    EACH (tenure, tenure, world.tenures)
        stepped += tenure->begun && tenure->status == FARM_OK;
    PROMISE(stepped == capacity, "after healing, one holder can step an env in every slot");
}

static void heal(void)
{
    world.trouble = 0;
    come_to_rest(0);
    give_everything_back();
    use_the_whole_capacity(&world.tenants[roll(TENANTS)]);
    EACH (tenant, tenant, world.tenants) {
        if (tenant->holder)
            tenant_leave(tenant);
    }
    come_to_rest(0);
    EACH (process, process, world.processes)
        PROMISE(!process->worker, "no worker outlives its holder");
    pool_free(world.pool);
}

static void play_a_world(uint64_t seed)
{
    snprintf(world_name, sizeof world_name, "SEED=%" PRIu64, seed);
    _mark_point(world_name, 1); /* What Check prints if the process dies. */
    create_world(seed);
    for (event_number = 0; event_number < EVENTS_IN_A_WORLD; event_number++) {
        play_an_event();
        audit();
    }
    heal();
}

static uint64_t setting(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    char *end;

    if (!text || !*text)
        return fallback;
    uint64_t number = strtoull(text, &end, 10);
    ck_assert_msg(!*end, "%s must be a whole number", name);
    return number;
}

#define AS_TEXT(name) #name,

START_TEST(the_core_keeps_its_promises_through_random_events_and_then_heals)
{
    static const char *const sights[] = {SIGHTS(AS_TEXT)};
    uint64_t events = setting("EVENTS", DEFAULT_EVENTS);
    uint64_t seed = setting("SEED", 1);
    uint64_t played = 0;

    for (; played < events; played += EVENTS_IN_A_WORLD)
        play_a_world(seed++);

    printf("%" PRIu64 " events:", played);
    for (int i = 0; i < SIGHT_COUNT; i++) {
        printf(" %s=%" PRIu64, sights[i], event_counts[i]);
        ck_assert_msg(event_counts[i] || events < DEFAULT_EVENTS, "no world had: %s", sights[i]);
    }
    printf("\n");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("simulation");
    TCase *tests = tcase_create("simulation");

    tcase_set_timeout(tests, getenv("EVENTS") ? 0 : 300);
    tcase_add_test(tests, the_core_keeps_its_promises_through_random_events_and_then_heals);
    suite_add_tcase(suite, tests);
    return suite;
}
