#include "farmer/core/recovery.h"

#include "farmer/batch/provision.h"
#include "farmer/batch/standby.h"
#include "farmer/net/context.h"

/* Replacements in a row, without a completed step, after which the next fault is raised. */
#define MOST_STRIKES 3
/* Replays for one operation, whatever spoils them. */
#define MOST_REPLAYS 8

/* The env that the member has now, or will get, is not where its episode left off. */
static void expect_new_env(struct env *env)
{
    env->needs_replay = false;
    env->needs_prime = env->needs_restart = env->episode.begun;
}

static void lose_lease(struct farmer_batch *batch, struct env *env)
{
    transport_release(&batch->transport, &env->lease);
    farmer_wake_heartbeat(batch->farmer);
    env->inspected = env->needs_resume = false;
}

static void owe_truncation(struct env *env, const char *cause)
{
    if (env->owes_truncation)
        return;
    env->owes_truncation = env->episode.begun && !env->episode.over;
    buffer_assign(&env->fault, span_of_text(cause));
}

/* Envs that share a worker fail together, and one warning does for them all. */
static void warn(struct farmer_batch *batch, const struct env *env, const char *remedy,
                 const char *cause, mono_ms now)
{
    bool warned = batch->warned_at == now && batch->warned_worker == env->lease.worker;

    batch->warned_at = now;
    batch->warned_worker = env->lease.worker;
    farmer_log(batch->farmer, warned ? FARMER_LOG_INFO : FARMER_LOG_WARNING,
               "env %zu is being %s%s: %s", env->index, remedy,
               batch->config.packing == 1 ? "" : ", as are those that share its worker", cause);
}

/* Why the episode cannot be replayed, or NULL if it can. */
static const char *obstacle_to_replay(const struct env *env)
{
    if (env->recorder.overflowed)
        return "its record has passed replay_limit";
    if (env->blames > 1)
        return "it has ended its worker a second time";
    return env->replays > MOST_REPLAYS ? "too many replays have failed" : NULL;
}

/* False, with the reason added to `err`, if the fault is to be dealt with otherwise. */
static bool choose_replay(struct farmer_batch *batch, struct env *env, struct farm_error *err,
                          bool blamed)
{
    /* Once an episode has been given up, the journal is of no use until the next has begun. */
    if (batch->config.on_fault != ON_FAULT_REPLAY || !batch->open || env->standby ||
        env->needs_restart || env->needs_restore)
        return false;
    env->replays++;
    env->blames += blamed && env->purpose != PURPOSE_REPLAY; /* Those items ran before. */

    const char *obstacle = obstacle_to_replay(env);
    if (obstacle) {
        batch->counts[COUNT_FALLBACKS]++;
        error_prefix(err, "not replayed, as %s", obstacle);
    }
    return !obstacle;
}

static void take_fault(struct farmer_batch *batch, struct env *env, struct farm_error *err,
                       struct span error, mono_ms now)
{
    struct span details = wire_at(error, 2);
    bool building = !env->inspected;
    bool raises = batch->config.on_fault == ON_FAULT_RAISE && !building && !env->mending;

    if (building)
        remote_farm_judge(env->lease.farm, REMOTE_FARM_FAILED);
    error_prefix(err, "%s", env->lease.farm->name);
    lose_lease(batch, env);
    batch->counts[COUNT_FAULTS] += !env->standby;
    if (choose_replay(batch, env, err, wire_is_true(wire_at(error, 3)))) {
        if (!env->needs_replay)
            buffer_assign(&env->fault, span_of_text(err->message));
        env->needs_replay = true;
        warn(batch, env, "replayed", err->message, now);
        env_proceed(batch, env, now);
        return;
    }

    expect_new_env(env);
    env->needs_restore = env->episode.start.size || env->episode.call_count;
    owe_truncation(env, err->message);
    if (env->standby || raises) {
        env->broken = true;
        env_fail(batch, env, err, details);
    } else if (++env->strikes > MOST_STRIKES) {
        env->strikes = 0;
        env->broken |= env->mending;
        error_prefix(err, "%d replacements in a row have failed without a step; the last",
                     MOST_STRIKES);
        env_fail(batch, env, err, details);
    } else {
        warn(batch, env, "replaced", err->message, now);
        env_proceed(batch, env, now);
    }
}

/* The env that replayed is sound, and a reset makes it as good as a new one. */
static void abandon_replay(struct farmer_batch *batch, struct env *env, const char *why,
                           mono_ms now)
{
    struct farm_error cause;

    error_set(&cause, FARM_EFAULT, "not replayed, as %s: %s", why, buffer_text(&env->fault));
    batch->counts[COUNT_FALLBACKS]++;
    expect_new_env(env);
    owe_truncation(env, cause.message);
    farmer_log(batch->farmer, FARMER_LOG_WARNING, "env %zu: %s", env->index, cause.message);
    env_proceed(batch, env, now);
}

void recovery_verify_replay(struct farmer_batch *batch, struct env *env, struct span digest,
                            mono_ms now)
{
    const char *differs = "its steps gave other results the second time";
    bool same = wire_type_of(digest) == WIRE_UINT && wire_uint(digest, 0) == env->recorder.digest;

    if (env->on_trial && same) {
        moving_complete(batch, env);
        env_proceed(batch, env, now);
    } else if (env->on_trial) {
        moving_revert(batch, env, differs, true, now);
    } else if (!same) {
        abandon_replay(batch, env, differs, now);
    } else {
        batch->counts[COUNT_REPLAYS]++;
        env->needs_replay = false;
        farmer_log(batch->farmer, FARMER_LOG_INFO, "env %zu has replayed %zu items on %s",
                   env->index, env->recorder.count, env->lease.farm->name);
        env_proceed(batch, env, now);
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

static void raise_failure(struct farmer_batch *batch, struct env *env, struct farm_error *err,
                          struct span details)
{
    bool ran_operation = env->purpose == PURPOSE_OPERATION || env->purpose == PURPOSE_DEPART ||
                         env->purpose == PURPOSE_RESUME;

    if (env->purpose == PURPOSE_INSPECT)
        error_prefix(err, "%s", env->lease.farm->name);
    if (env->purpose == PURPOSE_RESTORE)
        error_prefix(err, "its replacement could not take over its state");
    if (ran_operation && err->status == FARM_EENV)
        recorder_note_other(&env->recorder, env->op, buffer_span(&env->argument));
    env->needs_restore &= env->purpose != PURPOSE_RESTORE;
    env->needs_resume = false;
    env_fail(batch, env, err, details);
}

void recovery_take_failure(struct farmer_batch *batch, struct env *env, struct farm_error *err,
                           struct span error, mono_ms now)
{
    bool unfit = env->purpose == PURPOSE_INSPECT &&
                 (err->status == FARM_EPROTOCOL || (err->status == FARM_ECONFIG && batch->open));

    if (env->on_trial) {
        bool lasting = env->purpose == PURPOSE_MOVE && !is_mishap(err->status, error);
        moving_revert(batch, env, err->message, lasting, now);
    } else if (unfit || (err->status == FARM_EBUILD && !batch->open)) {
        /* This farm cannot serve the batch, but another may. */
        provision_exclude(batch, env->lease.farm, err, wire_at(error, 2));
        lose_lease(batch, env);
        env_proceed(batch, env, now);
    } else if (ends_the_lease(err->status)) {
        take_fault(batch, env, err, error, now);
    } else if (env->purpose == PURPOSE_REPLAY) {
        /* A record that was too large to pack or send has left the new env untouched. */
        env->needs_restore =
            (err->status == FARM_ELIMIT || err->status == FARM_ENOMEM) && env->episode.start.size;
        error_prefix(err, "the replay failed");
        abandon_replay(batch, env, err->message, now);
    } else {
        raise_failure(batch, env, err, wire_at(error, 2));
    }
}
