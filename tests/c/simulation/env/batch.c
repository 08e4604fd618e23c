/* The env's batch: its effects, its leases, and one standby, as a spare or a move target. */
#include "common/base/list.h"
#include "tests/c/simulation/env/world.h"

#define FARMS 3
/* Nine replays and four replacements of a few events each come well within this. */
#define MOST_EVENTS_IN_AN_OPERATION 120
/* What the recorder may hold beyond replay_limit: the last call that set each attribute. */
#define SETTERS_SIZE (ATTRIBUTES * 40)
#define RESTORE_KEYS_SIZE 48

static struct entry *entry_of(struct env *env)
{
    return list_item(env, struct entry, env);
}

static void drop_lease(struct entry *entry)
{
    farm_release(entry->lease);
    entry->lease = NULL;
}

static void dismiss_standby(void)
{
    drop_lease(&world.standby);
    env_forget_lease(&world.standby.env);
}

/* ---- Effects ---- */

static void check_nothing_is_owed(const struct entry *entry)
{
    PROMISE(entry->busy && entry->owed == OWED_NOTHING,
            "an operation has one item or request at a time, and ends once");
}

static void request_lease(struct env *env)
{
    struct entry *entry = entry_of(env);

    check_nothing_is_owed(entry);
    PROMISE(!entry->lease, "a lease is released before another is asked for");
    entry->owed = OWED_LEASE;
}

static void release_lease(struct env *env)
{
    PROMISE(entry_of(env)->lease && !world.swapped, "an env releases only its own lease, once");
    drop_lease(entry_of(env));
}

static void exclude_farm(struct env *env, const struct farm_error *why, struct span details)
{
    struct entry *entry = entry_of(env);

    (void)why;
    (void)details;
    PROMISE(entry->lease, "a farm is excluded while the lease still says which it is");
    entry->excluded = true;
    entry->farms_excluded++;
}

static bool has_target(struct env *env)
{
    return env == &world.main.env && world.standby.lease && keeps_records();
}

static void send(struct env *env, enum op op, struct span argument)
{
    struct entry *entry = entry_of(env);
    bool replays = op == OP_RESTORE && wire_get(argument, "replay").size;

    check_nothing_is_owed(entry);
    PROMISE(entry->lease && !entry->lease->ended, "a lease that is over is not used");
    PROMISE(!entry->lease->half_restored, "a half-restored instance is never used");
    PROMISE(!replays || argument.size <=
                            world.settings.policy.replay_limit + SETTERS_SIZE + RESTORE_KEYS_SIZE,
            "a replay stays within replay_limit");
    entry->owed = OWED_OUTCOME;
    entry->item = (struct item){.op = op,
                                .argument = argument,
                                .on_target = world.swapped,
                                .had_target = has_target(env),
                                .replays = replays,
                                .from_checkpoint = wire_is_true(wire_get(argument, "mid_episode"))};
}

static enum farm_status check_description(struct env *env, struct span description,
                                          struct farm_error *err)
{
    (void)env;
    if (wire_type_of(description) != WIRE_MAP)
        return farm_fail(err, FARM_EPROTOCOL, "its description makes no sense");
    if (!wire_get(description, "action_space").size)
        return farm_fail(err, FARM_ECONFIG, "it has other spaces");
    return FARM_OK;
}

static void swap_with_target(struct env *env)
{
    struct lease *own = world.main.lease;

    PROMISE(has_target(env) && own, "a move needs two leases");
    world.main.lease = world.standby.lease;
    world.standby.lease = own;
    world.swapped = !world.swapped;
}

static void release_target(struct env *env)
{
    PROMISE(has_target(env), "a target is released once");
    dismiss_standby();
    world.swapped = false;
}

static void set_lease_aside(struct env *env)
{
    PROMISE(env == &world.main.env && world.main.lease && !world.aside, "one lease is set aside");
    world.aside = world.main.lease;
    world.main.lease = NULL;
}

static bool take_lease_back(struct env *env)
{
    PROMISE(!entry_of(env)->lease, "the new lease is released before the old one comes back");
    world.main.lease = world.aside;
    world.aside = NULL;
    world.lease_came_back = world.main.lease != NULL;
    return world.lease_came_back;
}

static void release_lease_aside(struct env *env)
{
    (void)env;
    farm_release(world.aside);
    world.aside = NULL;
}

static void report(struct env *env, enum env_report what, const char *cause)
{
    struct entry *entry = entry_of(env);
    bool is_good_news = what == ENV_REPORT_REPLAYED || what == ENV_REPORT_MOVED;

    PROMISE(!(entry->reports & BIT(what)), "nothing is reported twice");
    PROMISE(is_good_news == !cause, "a report has a cause if something has gone wrong");
    entry->reports |= BIT(what);
}

static void finish(struct env *env)
{
    struct entry *entry = entry_of(env);

    check_nothing_is_owed(entry);
    PROMISE(!entry->lease || !entry->lease->ended, "a lease that is over is released");
    PROMISE(!world.swapped, "a move ends within its operation");
    entry->busy = false;
}

static const struct env_effects effects = {.request_lease = request_lease,
                                           .release_lease = release_lease,
                                           .exclude_farm = exclude_farm,
                                           .send = send,
                                           .check_description = check_description,
                                           .has_target = has_target,
                                           .swap_with_target = swap_with_target,
                                           .release_target = release_target,
                                           .set_lease_aside = set_lease_aside,
                                           .take_lease_back = take_lease_back,
                                           .release_lease_aside = release_lease_aside,
                                           .report = report,
                                           .finish = finish};

/* ---- Events ---- */

static enum env_state begin_event(struct entry *entry)
{
    world.event++;
    entry->owed = OWED_NOTHING;
    entry->reports = 0;
    entry->excluded = false;
    return entry->env.state;
}

static void end_event(const struct entry *entry, enum env_state before)
{
    const struct env *env = &entry->env;

    coverage_note_change(before, env->state);
    PROMISE(!entry->busy || entry->owed != OWED_NOTHING, "a busy env is waiting for something");
    PROMISE(env->recorder.log.size <= env->policy->replay_limit + SETTERS_SIZE,
            "the recorder's memory is bounded");
}

static void start(struct entry *entry, enum op op, bool repairs)
{
    enum env_state before = begin_event(entry);

    entry->busy = true;
    entry->farms_excluded = 0;
    entry->item = (struct item){.op = OP_INSPECT};
    env_start(&entry->env, op, repairs, (mono_ms)world.event);
    end_event(entry, before);
}

static void refuse_lease(struct entry *entry)
{
    static const struct farm_error full = {FARM_EFULL, "no farm has room"};

    coverage_note_trouble(TROUBLE_LEASE_REFUSED, entry->env.state);
    env_refused(&entry->env, &full, (struct span){NULL, 0});
    PROMISE(!entry->busy && entry->env.status == FARM_EFULL, "a refusal ends the operation");
}

static struct lease *take_spare(void)
{
    struct lease *spare = world.standby.lease;

    coverage_note(SAW_spare);
    world.standby.lease = NULL;
    env_forget_lease(&world.standby.env);
    return spare;
}

static void answer_request(struct entry *entry)
{
    enum env_state before = begin_event(entry);

    entry->item = (struct item){.op = OP_INSPECT};
    if (entry == &world.main && world.aside && chance(30)) /* The farms are full. */
        release_lease_aside(&entry->env);
    if (entry->farms_excluded == FARMS || farm_choose_trouble(before)) {
        refuse_lease(entry);
    } else {
        entry->lease = world.standby.lease && chance(30) ? take_spare() : farm_grant();
        env_leased(&entry->env, (mono_ms)world.event);
    }
    end_event(entry, before);
}

static void answer_item(struct entry *entry, void (*check)(const struct item *item))
{
    enum env_state before = begin_event(entry);
    struct item *item = &entry->item;
    struct buffer payload = {0};

    item->trouble = farm_choose_trouble(before);
    struct env_outcome outcome = farm_run(entry->lease, item, &payload);
    struct item answered = *item; /* The env may send the next one at once. */
    if (item->struck)
        coverage_note_trouble(item->trouble, before);
    env_receive(&entry->env, &outcome, (mono_ms)world.event);
    buffer_free(&payload);
    end_event(entry, before);
    check(&answered);
}

static void build_standby(void)
{
    struct entry *standby = &world.standby;

    start(standby, OP_INSPECT, false);
    answer_request(standby);
    if (standby->busy)
        answer_item(standby, rules_check_standby);
    if (standby->env.status != FARM_OK) {
        coverage_note(SAW_failed_standby);
        dismiss_standby();
    }
}

/* The standby comes and goes at any time but during a move. */
static void tend_standby(void)
{
    if (world.swapped || world.input.op == OP_INSPECT)
        return;
    if (!world.standby.lease && chance(world.settings.standbys))
        build_standby();
    else if (world.standby.lease && chance(10))
        dismiss_standby();
}

void batch_run_operation(void)
{
    struct entry *entry = &world.main;

    tend_standby();
    start(entry, world.input.op, world.repairs);
    for (unsigned events = 0; entry->busy; events++) {
        PROMISE(events < MOST_EVENTS_IN_AN_OPERATION, "every operation ends");
        tend_standby();
        if (entry->owed == OWED_LEASE)
            answer_request(entry);
        else
            answer_item(entry,
                        world.input.op == OP_RESTORE ? snapshots_check_item : rules_check_env);
    }
}

void batch_open(void)
{
    world.settings.policy.effects = &effects;
    world.standby_policy = world.settings.policy;
    world.standby_policy.standby = true;
    env_init(&world.main.env, &world.settings.policy);
    env_init(&world.standby.env, &world.standby_policy);
    if (world.settings.arena) {
        world.main.env.episode.shared = (struct span){world.arena, ARENA_SIZE};
        world.main.env.episode.shared_offset = ARENA_OFFSET;
    }
}

void batch_close(void)
{
    drop_lease(&world.main);
    drop_lease(&world.standby);
    env_free(&world.main.env);
    env_free(&world.standby.env);
}
