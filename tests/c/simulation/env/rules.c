/* What an env must report and do after each item, by docs/faults.md and docs/replay.md. */
#include "tests/c/simulation/env/world.h"

#define MOST_REPLACEMENTS 3
#define MOST_REPLAYS 8
#define REPORT(name) BIT(ENV_REPORT_##name)

static struct reference *const reference = &world.reference;
static struct limits *const limits = &world.limits;
static const struct env_policy *const policy = &world.settings.policy;
static const struct entry *const entry = &world.main;

bool item_is_operation(const struct item *item)
{
    bool primes = item->op == OP_RESET && world.input.op == OP_CALL;
    return item->op != OP_INSPECT && item->op != OP_RESTORE && !primes;
}

static void expect_reports(unsigned reports)
{
    PROMISE(entry->reports == reports, "the reports match what happened");
}

static void expect_failure(const struct item *item, const char *promise)
{
    PROMISE(!entry->busy && entry->env.status == item->status, promise);
}

bool rules_record_is_whole(void)
{
    return reference->record_size <= policy->replay_limit && !reference->incomplete;
}

static void give_up_episode(void)
{
    reference_replace(limits->lost_at);
    limits->lost_at = 0;
}

/* ---- Replays and moves ---- */

static void check_verdict(const struct item *item, bool verified)
{
    bool is_spoilt = item->struck || item->status != FARM_OK;

    PROMISE(!verified || !is_spoilt, "a replay that went otherwise is not trusted");
    PROMISE(verified || item->struck || reference->unrepeatable, "a faithful replay is accepted");
    if (!verified)
        return;
    reference_check_instance("a verified replay leaves the instance equal to the reference");
    coverage_note(item->on_target ? SAW_move_by_replay : SAW_replay);
    if (item->from_checkpoint)
        coverage_note(SAW_replay_from_checkpoint);
}

static void check_replay(const struct item *item)
{
    bool verified = entry->reports & REPORT(REPLAYED);

    PROMISE(limits->lost_at, "an episode that was given up is not replayed");
    check_verdict(item, verified);
    expect_reports(verified ? REPORT(REPLAYED) : REPORT(REPLAY_FAILED));
    PROMISE(entry->busy, "the operation goes on after a replay, whatever came of it");
    if (!verified)
        give_up_episode();
    limits->lost_at = 0;
}

bool item_is_mishap(const struct item *item)
{
    return item->status == FARM_ELOST || item->status == FARM_ESTALE ||
           (item->status == FARM_EFAULT && !item->blamed);
}

static bool would_recur(const struct item *item)
{
    return item->replays && !item_is_mishap(item);
}

static void check_move(const struct item *item)
{
    bool moved = item->replays ? entry->reports & REPORT(MOVED) : item->status == FARM_OK;

    PROMISE(!item->replays || !limits->move_postponed, "a postponed move waits for a reset");
    if (item->replays)
        check_verdict(item, moved);
    PROMISE(!world.standby.lease, "after a move or an attempt at one, one lease is released");
    if (moved) {
        expect_reports(REPORT(MOVED));
        limits->move_postponed = false;
        if (!item->replays)
            coverage_note(SAW_move_at_reset);
        return;
    }
    expect_reports(would_recur(item) ? REPORT(MOVE_POSTPONED) : REPORT(MOVE_FAILED));
    limits->move_postponed |= would_recur(item);
    PROMISE(entry->busy && !entry->lease->ended, "a failed move costs the trainer nothing");
}

static void check_target_was_used(const struct item *item)
{
    bool could_replay = policy->on_fault == ON_FAULT_REPLAY && world.input.op == OP_STEP &&
                        !reference->over && !limits->move_postponed && rules_record_is_whole();

    if (!item->had_target || reference->replaced)
        return;
    PROMISE(item->op != OP_STEP && item->op != OP_RESET, "an env with a target tries to leave");
    PROMISE(item->op != OP_DEPART || !could_replay, "an env that can be replayed moves at once");
}

/* ---- Faults ---- */

/* Checks the choice against the limits, and returns whether the env has chosen to replay. */
static bool check_choice_of_replay(const struct item *item)
{
    limits->replays++;
    limits->blames += item->blamed && !item->replays;

    if (entry->reports & REPORT(REPLAYING)) {
        PROMISE(limits->blames < 2, "an operation that ends a second worker is not replayed");
        PROMISE(limits->replays <= MOST_REPLAYS, "an operation has eight replays at most");
        return true;
    }
    if (limits->blames >= 2) {
        coverage_note(SAW_second_blame);
    } else if (limits->replays > MOST_REPLAYS) {
        coverage_note(SAW_ninth_replay);
    } else {
        PROMISE(!rules_record_is_whole(),
                "an episode is replayed unless a documented limit forbids it");
        coverage_note(reference->incomplete ? SAW_incomplete_record : SAW_overflow);
    }
    limits->lost_at = world.event;
    return false;
}

/* Returns the report that is due, if any. */
static unsigned check_replacement(const struct item *item)
{
    if (policy->on_fault == ON_FAULT_RAISE && item->op != OP_INSPECT && !world.repairs) {
        coverage_note(SAW_raised_fault);
        expect_failure(item, "a fault is raised if the trainer has asked for that");
        reference->broken = true;
        return 0;
    }
    if (++limits->replacements <= MOST_REPLACEMENTS) {
        PROMISE(entry->busy, "an env is replaced three times in a row");
        return REPORT(REPLACING);
    }
    coverage_note(SAW_fourth_replacement);
    expect_failure(item, "the call fails when three replacements in a row have failed");
    limits->replacements = 0;
    reference->broken |= world.repairs;
    return 0;
}

static void check_fault(const struct item *item)
{
    unsigned reports = item->op == OP_INSPECT ? REPORT(BUILD_FAULT) : REPORT(FAULT);
    bool may_replay =
        policy->on_fault == ON_FAULT_REPLAY && world.input.op != OP_INSPECT && !reference->replaced;

    limits->move_postponed = false;
    if (!limits->lost_at || policy->on_fault != ON_FAULT_REPLAY)
        limits->lost_at = world.event;
    if (may_replay && check_choice_of_replay(item)) {
        expect_reports(reports | REPORT(REPLAYING));
        return;
    }
    give_up_episode();
    reports |= check_replacement(item);
    expect_reports(may_replay ? reports | REPORT(REPLAY_IMPOSSIBLE) : reports);
}

/* While a batch is first built, other spaces are the trainer's to know of, and a constructor that
 * raises gets one try on each farm. */
bool rules_show_farm_unfit(const struct item *item, bool is_first_build)
{
    return item->op == OP_INSPECT &&
           (item->status == FARM_EPROTOCOL ||
            item->status == (is_first_build ? FARM_EBUILD : FARM_ECONFIG));
}

/* The trainer is told once of a state that was refused, and the next instance starts without it. */
static void check_without_fault(const struct item *item)
{
    expect_reports(0);
    if (item->status == FARM_OK) {
        PROMISE(entry->busy || entry->env.status == FARM_OK, "no failure is made up");
        return;
    }
    expect_failure(item, "a failure that is no fault reaches the trainer");
    if (item->op == OP_RESTORE) {
        reference->kept = (struct lasting){0};
        reference_replace(0);
    }
}

void rules_check_env(const struct item *item)
{
    bool is_unfit = rules_show_farm_unfit(item, world.input.op == OP_INSPECT);

    /* Before the first episode there is nothing to cut short, so a replacement simply goes on. */
    if (!reference->begun && !reference->broken && item_is_operation(item))
        reference->replaced = false;
    if (item->op == OP_RESET && !item_is_operation(item))
        reference_prime(item);
    check_target_was_used(item);

    PROMISE(entry->excluded == is_unfit, "a farm is excluded only if it cannot serve the env");
    if (is_unfit)
        PROMISE(entry->owed == OWED_LEASE && !entry->reports, "another farm is tried quietly");
    else if (item->on_target)
        check_move(item);
    else if (ends_lease(item->status))
        check_fault(item);
    else if (item->replays)
        check_replay(item);
    else
        check_without_fault(item);
}

void rules_check_standby(const struct item *item)
{
    const struct entry *standby = &world.standby;
    bool is_unfit = rules_show_farm_unfit(item, false);
    bool is_fault = ends_lease(item->status) && !is_unfit;

    PROMISE(!standby->busy && standby->env.status == item->status,
            "a standby is only built, and gives up at its first failure");
    PROMISE(standby->excluded == is_unfit, "a farm is excluded only if it cannot serve the env");
    PROMISE(standby->reports == (is_fault ? REPORT(BUILD_FAULT) : 0),
            "the reports match what happened");
}
