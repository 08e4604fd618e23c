#include "farmer/core/recovery.h"

/* Replacements in a row, without a completed step, after which the next fault is raised. */
#define MOST_STRIKES 3
/* Replays for one operation, whatever spoils them. */
#define MOST_REPLAYS 8

static void report(struct env *env, enum env_report what, const char *cause)
{
    env->policy->effects->report(env, what, cause);
}

static void release_instance(struct env *env)
{
    env->policy->effects->release_lease(env);
    env->instance = INSTANCE_NONE;
    env->moves_at_reset = false;
}

/* The first cause stands until the trainer has been told of it. */
static void give_up_episode(struct env *env, const char *cause)
{
    if (env->fate == EPISODE_CUT || env->fate == EPISODE_BROKEN)
        return;
    bool running = episode_has_begun(&env->episode) && !env->episode.over;
    env->fate = running ? EPISODE_CUT : EPISODE_CLOSED;
    buffer_assign(&env->fault, span_of_text(cause));
}

void recovery_note_restored(struct env *env)
{
    env->instance = INSTANCE_RESTORED;
    if (episode_has_begun(&env->episode) || env->fate == EPISODE_BROKEN)
        return;
    env->instance = INSTANCE_CURRENT;
    env->fate = EPISODE_INTACT;
    recorder_keep_only_setters(&env->recorder);
}

void recovery_note_lost(struct env *env, const char *cause)
{
    env->moves_at_reset = false;
    if (env->fate == EPISODE_INTACT && recorder_can_replay(&env->recorder))
        buffer_assign(&env->fault, span_of_text(cause));
    else
        give_up_episode(env, cause);
}

/* Why the episode cannot be replayed, or NULL if it can. */
static const char *obstacle_to_replay(const struct env *env)
{
    if (env->recorder.incomplete)
        return "an earlier step or reset may have run only in part";
    if (!recorder_can_replay(&env->recorder))
        return "its record has passed replay_limit";
    if (env->operation.blames > 1)
        return "it has ended its worker a second time";
    return env->operation.replays > MOST_REPLAYS ? "too many replays have failed" : NULL;
}

/* False, with any reason added to the error, if the fault is to be dealt with otherwise. */
static bool choose_replay(struct env *env, struct item_failure *failure)
{
    if (env->policy->on_fault != ON_FAULT_REPLAY || env->operation.op == OP_INSPECT ||
        env->fate != EPISODE_INTACT)
        return false;
    env->operation.replays++;
    /* The operations of a replay have all run before without harm. */
    env->operation.blames += failure->blamed && env->state != ENV_REPLAYING;

    const char *obstacle = obstacle_to_replay(env);
    if (obstacle) {
        report(env, ENV_REPORT_REPLAY_IMPOSSIBLE, obstacle);
        error_prefix(&failure->error, "not replayed, as %s", obstacle);
    }
    return !obstacle;
}

static bool replace(struct env *env, struct farm_error *err)
{
    bool raises = env->policy->on_fault == ON_FAULT_RAISE && env->state != ENV_BUILDING &&
                  !env->operation.repairs;

    give_up_episode(env, err->message);
    if (env->policy->standby)
        return false;
    if (raises) {
        env->fate = EPISODE_BROKEN;
        return false;
    }
    if (++env->strikes <= MOST_STRIKES) {
        report(env, ENV_REPORT_REPLACING, err->message);
        return true;
    }
    env->strikes = 0;
    if (env->operation.repairs)
        env->fate = EPISODE_BROKEN;
    error_prefix(err, "%d replacements in a row have failed without a step; the last",
                 MOST_STRIKES);
    return false;
}

static bool take_fault(struct env *env, struct item_failure *failure)
{
    struct farm_error *err = &failure->error;
    bool was_in_use = env->instance >= INSTANCE_CURRENT;

    error_prefix(err, "%s", failure->farm);
    report(env, env->state == ENV_BUILDING ? ENV_REPORT_BUILD_FAULT : ENV_REPORT_FAULT,
           err->message);
    release_instance(env);
    if (!choose_replay(env, failure))
        return replace(env, err);
    if (was_in_use)
        buffer_assign(&env->fault, span_of_text(err->message));
    report(env, ENV_REPORT_REPLAYING, err->message);
    return true;
}

/* Nobody knows how much of the snapshot the instance has taken, so the env goes on with a new one,
 * exactly as if no replay had been tried. */
static void abandon_replay(struct env *env, const char *why)
{
    struct farm_error cause;

    error_set(&cause, FARM_EFAULT, "not replayed, as %s: %s", why, buffer_text(&env->fault));
    report(env, ENV_REPORT_REPLAY_FAILED, cause.message);
    release_instance(env);
    give_up_episode(env, cause.message);
}

void recovery_complete_move(struct env *env)
{
    env->moves_at_reset = false;
    report(env, ENV_REPORT_MOVED, NULL);
    env->policy->effects->release_target(env);
}

/* Goes back to the old instance, which is as it was. */
static void abandon_move(struct env *env, const char *why, bool would_recur)
{
    env->policy->effects->swap_with_target(env);
    env->moves_at_reset |= would_recur;
    report(env, would_recur ? ENV_REPORT_MOVE_POSTPONED : ENV_REPORT_MOVE_FAILED, why);
    env->policy->effects->release_target(env);
}

void recovery_warn(struct env *env, struct span warning)
{
    struct buffer text = {0};

    buffer_assign(&text, warning);
    if (text.size)
        report(env, ENV_REPORT_STATE_LEFT, buffer_text(&text));
    buffer_free(&text);
}

void recovery_verify_replay(struct env *env, struct span answer)
{
    const char *differs = recorder_difference(&env->recorder, answer, !env->policy->ignores_infos);
    bool same = !differs;

    recovery_warn(env, snapshot_read_answer(answer).warning);
    if (env_is_moving(env) && same) {
        recovery_complete_move(env);
    } else if (env_is_moving(env)) {
        abandon_move(env, differs, true);
    } else if (same) {
        env->instance = INSTANCE_CURRENT;
        report(env, ENV_REPORT_REPLAYED, NULL);
    } else {
        abandon_replay(env, differs);
    }
}

static bool ends_the_lease(enum farm_status status)
{
    return status == FARM_EFAULT || status == FARM_ELOST || status == FARM_ESTALE ||
           status == FARM_EBUILD || status == FARM_EPROTOCOL;
}

/* Whether the lease was lost through nothing that its instance did. */
static bool is_mishap(const struct item_failure *failure)
{
    enum farm_status status = failure->error.status;
    return status == FARM_ELOST || status == FARM_ESTALE ||
           (status == FARM_EFAULT && !failure->blamed);
}

/* Whether this farm cannot serve the env, though another may. While a batch is first built, other
 * spaces are the trainer's to know of, and a constructor that raises gets one try on each farm. */
static bool shows_farm_unfit(const struct env *env, enum farm_status status)
{
    bool is_first_build = env->operation.op == OP_INSPECT && !env->policy->standby;

    return env->state == ENV_BUILDING &&
           (status == FARM_EPROTOCOL || status == (is_first_build ? FARM_EBUILD : FARM_ECONFIG));
}

/* Whether the instance may have come to a reset and left it undone. A lost result of `depart` may
 * have been a handover, and a `resume` that never arrived has not finished one. */
static bool may_have_run_in_part(const struct env *env, const struct item_failure *failure)
{
    enum farm_status status = failure->error.status;

    if (!failure->delivered)
        return env->state == ENV_RESUMING;
    return env->state == ENV_DEPARTING && (status == FARM_ELIMIT || status == FARM_ENOMEM);
}

/* The instance lives on, and may have been changed by the operation that has failed. */
static void record_failed_operation(struct env *env, const struct item_failure *failure)
{
    const struct env_operation *operation = &env->operation;

    if (may_have_run_in_part(env, failure))
        recorder_note_partial(&env->recorder);
    else if (failure->delivered)
        recorder_note_other(&env->recorder, operation->op, buffer_span(&operation->argument),
                            failure->error.status);
    if (env->state == ENV_RESUMING)
        env->instance = INSTANCE_CURRENT;
}

/* The instance may have taken a part of the state, so it goes. The state goes too, because every
 * later replacement might refuse it. The error tells the trainer of that loss. */
static void abandon_state(struct env *env, struct farm_error *err)
{
    error_prefix(err, "its replacement could not take over its state");
    release_instance(env);
    recorder_forget_state(&env->recorder);
}

/* The failure is no fault, and the trainer is given the error. */
static void pass_on(struct env *env, struct item_failure *failure)
{
    if (env->state == ENV_BUILDING)
        error_prefix(&failure->error, "%s", failure->farm);
    else if (env->state == ENV_RESTORING)
        abandon_state(env, &failure->error);
    else if (env->state != ENV_PRIMING && env->state != ENV_RESTARTING)
        record_failed_operation(env, failure);
}

/* A snapshot is tried on another instance only if this one was lost through no doing of its own. */
static bool take_loading_failure(struct env *env, struct item_failure *failure)
{
    struct farm_error *err = &failure->error;

    if (ends_the_lease(err->status)) {
        error_prefix(err, "%s", failure->farm);
        report(env, env->state == ENV_BUILDING ? ENV_REPORT_BUILD_FAULT : ENV_REPORT_FAULT,
               err->message);
    }
    if (is_mishap(failure) && ++env->operation.replays <= MOST_STRIKES) {
        env->policy->effects->release_lease(env);
        env->instance = INSTANCE_NONE;
        return true;
    }
    error_prefix(err, "the snapshot could not be restored");
    return false;
}

bool recovery_take_failure(struct env *env, struct item_failure *failure)
{
    struct farm_error *err = &failure->error;

    if (env_is_moving(env)) {
        abandon_move(env, err->message, env->state == ENV_MOVING_BY_REPLAY && !is_mishap(failure));
        return true;
    }
    if (shows_farm_unfit(env, err->status)) {
        env->policy->effects->exclude_farm(env, err, failure->details);
        release_instance(env);
        return !env->policy->standby;
    }
    if (env->operation.op == OP_RESTORE)
        return take_loading_failure(env, failure);
    if (ends_the_lease(err->status))
        return take_fault(env, failure);
    if (env->state == ENV_REPLAYING) {
        error_prefix(err, "the replay failed");
        abandon_replay(env, err->message);
        return true;
    }
    pass_on(env, failure);
    return false;
}
