#include "farmer/core/env.h"

#include "common/msgpack/writer.h"
#include "farmer/batch/provision.h"
#include "farmer/batch/standby.h"
#include "farmer/core/recovery.h"
#include "farmer/net/context.h"

#define NOTHING ((struct span){NULL, 0})

void env_init(struct env *env, size_t index, bool standby)
{
    list_init(&env->link);
    env->index = index;
    env->standby = standby;
}

bool env_is_ready_standby(const struct env *standby)
{
    const struct lease *lease = &standby->lease;
    return standby->inspected && lease->epoch == lease->farm->epoch && !lease->farm->draining;
}

void env_dismiss_standby(struct farmer_batch *batch, struct env *standby)
{
    if (standby->phase != PHASE_FREE || !standby->lease.route)
        return;
    standby->inspected = false;
    transport_release(&batch->transport, &standby->lease);
    farmer_wake_heartbeat(batch->farmer);
}

static void finish(struct farmer_batch *batch, struct env *env, enum farm_status status)
{
    env->status = status;
    env->purpose = PURPOSE_OPERATION;
    env->replays = env->blames = 0;
    if (env->standby) {
        env->phase = PHASE_FREE;
        provision_standby_done(batch, env);
        return;
    }
    env->phase = PHASE_DONE;
    list_append(&batch->done, &env->link);
    batch->done_count++;
    batch->failed_count += status != FARM_OK;
}

void env_fail(struct farmer_batch *batch, struct env *env, const struct farm_error *err,
              struct span details)
{
    buffer_assign(&env->message, span_of_text(err->message));
    buffer_assign(&env->value, wire_is_nil(details) ? NOTHING : details);
    finish(batch, env, err->status);
}

static void finish_with_transition(struct farmer_batch *batch, struct env *env)
{
    env->needs_prime = env->broken = env->owes_truncation = false;
    env->unpublished = true;
    finish(batch, env, FARM_OK);
}

/* Appends the errand's argument, and returns its op. The caller's own needs this only to be placed.
 */
static enum op pack_purpose(const struct env *env, struct buffer *argument)
{
    switch (env->purpose) {
    case PURPOSE_OPERATION:
        arena_ref_pack(argument, episode_next_place(&env->episode), buffer_span(&env->argument));
        return OP_STEP;
    case PURPOSE_INSPECT:
        return OP_INSPECT;
    case PURPOSE_RESTORE:
        episode_pack_restore(&env->episode, argument);
        return OP_RESTORE;
    case PURPOSE_REPLAY:
    case PURPOSE_MOVE:
        recorder_pack(&env->recorder, argument);
        return OP_RESTORE;
    case PURPOSE_DEPART:
        pack_array(argument, 2);
        pack_text(argument, op_name(env->op));
        pack_raw(argument, buffer_span(&env->argument));
        return OP_DEPART;
    case PURPOSE_RESUME:
        return OP_RESUME;
    case PURPOSE_PRIME:
    case PURPOSE_RESTART:
    case PURPOSE_TRUNCATE:
        break;
    }
    episode_pack_reset(&env->episode, argument);
    return OP_RESET;
}

static void fail_for_memory(struct farmer_batch *batch, struct env *env)
{
    struct farm_error err;

    error_set(&err, FARM_ENOMEM, "out of memory");
    recovery_take_failure(batch, env, &err, NOTHING, clock_now());
}

static void run_purpose(struct farmer_batch *batch, struct env *env, enum purpose purpose)
{
    bool placed = env->op == OP_STEP && env->episode.shared.size;
    struct buffer *argument = &env->argument;
    enum op op = env->op;

    env->purpose = purpose;
    if (purpose != PURPOSE_OPERATION || placed) {
        argument = &env->purpose_argument;
        if (purpose != PURPOSE_RESUME)
            buffer_clear(argument);
        op = pack_purpose(env, argument);
    }
    if (argument->failed) {
        fail_for_memory(batch, env);
        return;
    }
    if (purpose == PURPOSE_REPLAY || purpose == PURPOSE_MOVE)
        transport_expect_replay(&batch->transport, env->recorder.count);
    /* The other envs' results must not wait for a standby to be built. */
    transport_queue(&batch->transport, &env->lease, op, buffer_span(argument),
                    env->apart || env->standby);
}

/* A step or a reset, on an env that is where its episode left off. */
static void run_operation(struct farmer_batch *batch, struct env *env)
{
    struct env *move_target = batch->move_targets ? moving_move_target(batch, env) : NULL;

    if (!move_target || env->needs_restart) {
        run_purpose(batch, env, PURPOSE_OPERATION);
    } else if (env->op == OP_STEP && !env->episode.over && !env->stays_for_episode &&
               recorder_is_whole(&env->recorder)) {
        moving_begin(env, move_target);
        run_purpose(batch, env, PURPOSE_MOVE);
    } else {
        run_purpose(batch, env, PURPOSE_DEPART);
    }
}

static bool truncate_episode(struct farmer_batch *batch, struct env *env, struct span next,
                             mono_ms now)
{
    struct span key = wire_text(wire_get(buffer_span(&env->description), "episode_key"));

    if (!episode_truncate(&env->episode, buffer_span(&env->fault), key, next, now))
        return false;
    if (next.size)
        recorder_note_reset(&env->recorder, env->lease.argument, &env->episode.transition);
    env->needs_restart = !next.size;
    finish_with_transition(batch, env);
    env->needs_prime = !next.size;
    return true;
}

/* Without autoreset, a step past the end of a lost episode is told of the fault again. */
static void proceed_with_step(struct farmer_batch *batch, struct env *env, mono_ms now)
{
    struct farm_error err;

    if (!env->owes_truncation && !env->needs_restart) {
        run_operation(batch, env);
    } else if (!env->owes_truncation && batch->config.autoreset != AUTORESET_DISABLED) {
        run_purpose(batch, env, PURPOSE_RESTART);
    } else if (batch->config.autoreset == AUTORESET_SAME_STEP) {
        run_purpose(batch, env, PURPOSE_TRUNCATE);
    } else if (!truncate_episode(batch, env, NOTHING, now)) {
        error_set(&err, FARM_ENOMEM, "out of memory");
        env_fail(batch, env, &err, NOTHING);
    }
}

void env_proceed(struct farmer_batch *batch, struct env *env, mono_ms now)
{
    if (!env->lease.route)
        provision_request(batch, env);
    else if (!env->inspected)
        run_purpose(batch, env, PURPOSE_INSPECT);
    else if (env->needs_resume)
        run_purpose(batch, env, PURPOSE_RESUME);
    else if (env->needs_replay)
        run_purpose(batch, env, PURPOSE_REPLAY);
    else if (env->needs_restore)
        run_purpose(batch, env, PURPOSE_RESTORE);
    else if (env->op == OP_STEP)
        proceed_with_step(batch, env, now);
    else if (env->op == OP_RESET)
        run_operation(batch, env);
    else if (env->op == OP_INSPECT)
        finish(batch, env, FARM_OK);
    else if (env->needs_prime)
        run_purpose(batch, env, PURPOSE_PRIME);
    else
        run_purpose(batch, env, PURPOSE_OPERATION);
}

static bool take_reset(struct farmer_batch *batch, struct env *env, struct span argument,
                       struct span payload, mono_ms now)
{
    if (!episode_take_reset(&env->episode, payload, argument, now))
        return false;
    recorder_note_reset(&env->recorder, argument, &env->episode.transition);
    env->needs_restart = false;
    finish_with_transition(batch, env);
    return true;
}

/* False if the payload is not what the operation gives. */
static bool take_result(struct farmer_batch *batch, struct env *env, struct span payload,
                        mono_ms now)
{
    struct span argument = buffer_span(&env->argument);
    bool autoreset = env->episode.over;

    if (env->op == OP_RESET)
        return take_reset(batch, env, argument, payload, now);
    if (env->op == OP_CALL) {
        episode_note_call(&env->episode, argument);
        recorder_note_other(&env->recorder, OP_CALL, argument);
        buffer_assign(&env->value, payload);
        finish(batch, env, FARM_OK);
        return true;
    }
    if (!episode_take_step(&env->episode, payload, now))
        return false;
    recorder_note_step(&env->recorder, argument, &env->episode.transition);
    env->strikes = autoreset ? env->strikes : 0;
    finish_with_transition(batch, env);
    return true;
}

/* The old env has come to a reset and left it undone. If the understudy has been lost meanwhile,
 * or fails at it, the old env does it after all. */
static void take_handover(struct farmer_batch *batch, struct env *env, struct span handover,
                          mono_ms now)
{
    struct env *move_target = moving_move_target(batch, env);

    buffer_assign(&env->purpose_argument, handover);
    env->needs_resume = true;
    if (move_target)
        moving_begin(env, move_target);
    env_proceed(batch, env, now);
}

static enum farm_status take_success(struct farmer_batch *batch, struct env *env,
                                     struct span payload, mono_ms now, struct farm_error *err)
{
    bool sound = true;

    switch (env->purpose) {
    case PURPOSE_DEPART:
        if (wire_get(payload, "handover").size) {
            take_handover(batch, env, wire_get(payload, "handover"), now);
            break;
        }
        /* fall through */
    case PURPOSE_RESUME:
    case PURPOSE_OPERATION:
        if (env->on_trial)
            moving_complete(batch, env);
        env->needs_resume = false;
        sound = take_result(batch, env, payload, now);
        break;
    case PURPOSE_REPLAY:
    case PURPOSE_MOVE:
        recovery_verify_replay(batch, env, payload, now);
        break;
    case PURPOSE_RESTART:
        sound = take_reset(batch, env, env->lease.argument, payload, now);
        break;
    case PURPOSE_TRUNCATE:
        sound = truncate_episode(batch, env, payload, now);
        break;
    case PURPOSE_INSPECT:
        if (space_check_description(batch, env, payload, err) != FARM_OK)
            return err->status;
        env_proceed(batch, env, now);
        break;
    case PURPOSE_RESTORE:
        env->needs_restore = false;
        env_proceed(batch, env, now);
        break;
    case PURPOSE_PRIME:
        env->needs_prime = false;
        env_proceed(batch, env, now);
        break;
    }
    return sound ? FARM_OK : farm_fail(err, FARM_EPROTOCOL, "its result makes no sense");
}

void env_receive(void *context, struct lease *lease, enum farm_status status, struct span payload,
                 mono_ms now)
{
    struct env *env = list_item(lease, struct env, lease);
    struct farm_error err;

    if (status != FARM_OK) {
        rpc_read_error(payload, &err);
        recovery_take_failure(context, env, &err, payload, now);
    } else if (take_success(context, env, payload, now, &err) != FARM_OK) {
        recovery_take_failure(context, env, &err, NOTHING, now);
    }
}

void env_free(struct farmer_batch *batch, struct env *env)
{
    transport_release(&batch->transport, &env->lease);
    episode_free(&env->episode);
    recorder_free(&env->recorder);
    buffer_free(&env->argument);
    buffer_free(&env->purpose_argument);
    buffer_free(&env->message);
    buffer_free(&env->value);
    buffer_free(&env->description);
    buffer_free(&env->fault);
}
