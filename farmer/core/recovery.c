#include "farmer/core/recovery.h"

#include "farmer/batch/provision.h"
#include "farmer/batch/standby.h"
#include "farmer/net/context.h"

/* Replacements in a row, without a completed step, after which the next fault is raised. */
#define MOST_STRIKES 3
/* Replays for one operation, whatever spoils them. */
#define MOST_REPLAYS 8

/* The env that the member has now, or will get, is not where its episode left off. */
static void expect_new_env(struct member *member)
{
    member->needs_replay = false;
    member->needs_prime = member->needs_restart = member->episode.begun;
}

static void lose_lease(struct farmer_batch *batch, struct member *member)
{
    courier_release(&batch->courier, &member->tenancy);
    farmer_wake_keeper(batch->farmer);
    member->inspected = member->needs_resume = false;
}

static void owe_truncation(struct member *member, const char *cause)
{
    if (member->owes_truncation)
        return;
    member->owes_truncation = member->episode.begun && !member->episode.over;
    buffer_assign(&member->fault, span_of_text(cause));
}

/* Envs that share a worker fail together, and one warning does for them all. */
static void warn(struct farmer_batch *batch, const struct member *member, const char *remedy,
                 const char *cause, mono_ms now)
{
    bool warned = batch->warned_at == now && batch->warned_worker == member->tenancy.worker;

    batch->warned_at = now;
    batch->warned_worker = member->tenancy.worker;
    farmer_log(batch->farmer, warned ? FARMER_LOG_INFO : FARMER_LOG_WARNING,
               "env %zu is being %s%s: %s", member->index, remedy,
               batch->order.packing == 1 ? "" : ", as are those that share its worker", cause);
}

/* Why the episode cannot be replayed, or NULL if it can. */
static const char *obstacle_to_replay(const struct member *member)
{
    if (member->journal.overflowed)
        return "its record has passed replay_limit";
    if (member->blames > 1)
        return "it has ended its worker a second time";
    return member->replays > MOST_REPLAYS ? "too many replays have failed" : NULL;
}

/* False, with the reason added to `err`, if the fault is to be dealt with otherwise. */
static bool choose_replay(struct farmer_batch *batch, struct member *member, struct farm_error *err,
                          bool blamed)
{
    /* Once an episode has been given up, the journal is of no use until the next has begun. */
    if (batch->order.on_fault != ON_FAULT_REPLAY || !batch->open || member->standby ||
        member->needs_restart || member->needs_restore)
        return false;
    member->replays++;
    member->blames += blamed && member->errand != ERRAND_REPLAY; /* Those items ran before. */

    const char *obstacle = obstacle_to_replay(member);
    if (obstacle) {
        batch->counts[COUNT_FALLBACKS]++;
        error_prefix(err, "not replayed, as %s", obstacle);
    }
    return !obstacle;
}

static void take_fault(struct farmer_batch *batch, struct member *member, struct farm_error *err,
                       struct span error, mono_ms now)
{
    struct span details = wire_at(error, 2);
    bool building = !member->inspected;
    bool raises = batch->order.on_fault == ON_FAULT_RAISE && !building && !member->mending;

    if (building)
        site_judge(member->tenancy.site, SITE_FAILED);
    error_prefix(err, "%s", member->tenancy.site->name);
    lose_lease(batch, member);
    batch->counts[COUNT_FAULTS] += !member->standby;
    if (choose_replay(batch, member, err, wire_is_true(wire_at(error, 3)))) {
        if (!member->needs_replay)
            buffer_assign(&member->fault, span_of_text(err->message));
        member->needs_replay = true;
        warn(batch, member, "replayed", err->message, now);
        member_proceed(batch, member, now);
        return;
    }

    expect_new_env(member);
    member->needs_restore = member->episode.start.size || member->episode.call_count;
    owe_truncation(member, err->message);
    if (member->standby || raises) {
        member->broken = true;
        member_fail(batch, member, err, details);
    } else if (++member->strikes > MOST_STRIKES) {
        member->strikes = 0;
        member->broken |= member->mending;
        error_prefix(err, "%d replacements in a row have failed without a step; the last",
                     MOST_STRIKES);
        member_fail(batch, member, err, details);
    } else {
        warn(batch, member, "replaced", err->message, now);
        member_proceed(batch, member, now);
    }
}

/* The env that replayed is sound, and a reset makes it as good as a new one. */
static void abandon_replay(struct farmer_batch *batch, struct member *member, const char *why,
                           mono_ms now)
{
    struct farm_error cause;

    error_set(&cause, FARM_EFAULT, "not replayed, as %s: %s", why, buffer_text(&member->fault));
    batch->counts[COUNT_FALLBACKS]++;
    expect_new_env(member);
    owe_truncation(member, cause.message);
    farmer_log(batch->farmer, FARMER_LOG_WARNING, "env %zu: %s", member->index, cause.message);
    member_proceed(batch, member, now);
}

void recovery_verify_replay(struct farmer_batch *batch, struct member *member, struct span digest,
                            mono_ms now)
{
    const char *differs = "its steps gave other results the second time";
    bool same = wire_type_of(digest) == WIRE_UINT && wire_uint(digest, 0) == member->journal.digest;

    if (member->on_trial && same) {
        moving_complete(batch, member);
        member_proceed(batch, member, now);
    } else if (member->on_trial) {
        moving_revert(batch, member, differs, true, now);
    } else if (!same) {
        abandon_replay(batch, member, differs, now);
    } else {
        batch->counts[COUNT_REPLAYS]++;
        member->needs_replay = false;
        farmer_log(batch->farmer, FARMER_LOG_INFO, "env %zu has replayed %zu items on %s",
                   member->index, member->journal.count, member->tenancy.site->name);
        member_proceed(batch, member, now);
    }
}

static bool ends_the_lease(enum farm_status status)
{
    return status == FARM_EFAULT || status == FARM_ELOST || status == FARM_ESTALE ||
           status == FARM_EBUILD || status == FARM_EPROTOCOL;
}

/* The lease was lost through nothing that its env did. */
static bool is_mishap(enum farm_status status, struct span error)
{
    return status == FARM_ELOST || status == FARM_ESTALE ||
           (status == FARM_EFAULT && !wire_is_true(wire_at(error, 3)));
}

static void raise_failure(struct farmer_batch *batch, struct member *member, struct farm_error *err,
                          struct span details)
{
    bool ran_operation = member->errand == ERRAND_OPERATION || member->errand == ERRAND_DEPART ||
                         member->errand == ERRAND_RESUME;

    if (member->errand == ERRAND_INSPECT)
        error_prefix(err, "%s", member->tenancy.site->name);
    if (member->errand == ERRAND_RESTORE)
        error_prefix(err, "its replacement could not take over its state");
    if (ran_operation && err->status == FARM_EENV)
        journal_note_other(&member->journal, member->op, buffer_span(&member->argument));
    member->needs_restore &= member->errand != ERRAND_RESTORE;
    member->needs_resume = false;
    member_fail(batch, member, err, details);
}

void recovery_take_failure(struct farmer_batch *batch, struct member *member,
                           struct farm_error *err, struct span error, mono_ms now)
{
    bool unfit = member->errand == ERRAND_INSPECT &&
                 (err->status == FARM_EPROTOCOL || (err->status == FARM_ECONFIG && batch->open));

    if (member->on_trial) {
        bool lasting = member->errand == ERRAND_MOVE && !is_mishap(err->status, error);
        moving_revert(batch, member, err->message, lasting, now);
    } else if (unfit || (err->status == FARM_EBUILD && !batch->open)) {
        /* This farm cannot serve the batch, but another may. */
        supply_shun(batch, member->tenancy.site, err, wire_at(error, 2));
        lose_lease(batch, member);
        member_proceed(batch, member, now);
    } else if (ends_the_lease(err->status)) {
        take_fault(batch, member, err, error, now);
    } else if (member->errand == ERRAND_REPLAY) {
        /* A record that was too large to pack or send has left the new env untouched. */
        member->needs_restore = (err->status == FARM_ELIMIT || err->status == FARM_ENOMEM) &&
                                member->episode.start.size;
        error_prefix(err, "the replay failed");
        abandon_replay(batch, member, err->message, now);
    } else {
        raise_failure(batch, member, err, wire_at(error, 2));
    }
}
