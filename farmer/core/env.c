#include "farmer/core/env.h"

#include "common/msgpack/writer.h"
#include "common/protocol/call.h"
#include "farmer/core/loading.h"
#include "farmer/core/successors.h"

#define NOTHING ((struct span){NULL, 0})
#define LOST_SHARD "the shard was lost to a fault, so reset_mask must mark all of its rows or none"
#define TO(state) (1U << (state))

/* The states in which an instance that is current does its work. A replacement has two more. */
#define CURRENT_WORK (TO(ENV_RUNNING) | TO(ENV_DEPARTING) | TO(ENV_MOVING_BY_REPLAY))
#define ANY_WORK (CURRENT_WORK | TO(ENV_PRIMING) | TO(ENV_RESTARTING))
/* An item can always end the operation, or lose the lease. */
#define AFTER_ANY_ITEM (TO(ENV_IDLE) | TO(ENV_AWAITING_LEASE))

const unsigned env_successors[ENV_STATE_COUNT] = {
    [ENV_IDLE] = AFTER_ANY_ITEM | TO(ENV_BUILDING) | TO(ENV_LOADING) | ANY_WORK,
    [ENV_AWAITING_LEASE] = TO(ENV_IDLE) | TO(ENV_BUILDING),
    [ENV_BUILDING] =
        AFTER_ANY_ITEM | TO(ENV_REPLAYING) | TO(ENV_RESTORING) | TO(ENV_LOADING) | ANY_WORK,
    [ENV_REPLAYING] = AFTER_ANY_ITEM | CURRENT_WORK,
    [ENV_RESTORING] = AFTER_ANY_ITEM | ANY_WORK,
    [ENV_LOADING] = AFTER_ANY_ITEM,
    [ENV_PRIMING] = AFTER_ANY_ITEM | TO(ENV_RUNNING),
    [ENV_RESTARTING] = AFTER_ANY_ITEM,
    [ENV_RUNNING] = AFTER_ANY_ITEM,
    [ENV_DEPARTING] = AFTER_ANY_ITEM | TO(ENV_RESUMING) | TO(ENV_MOVING_AT_RESET),
    [ENV_RESUMING] = AFTER_ANY_ITEM,
    [ENV_MOVING_BY_REPLAY] = TO(ENV_RUNNING),
    [ENV_MOVING_AT_RESET] = TO(ENV_IDLE) | TO(ENV_RESUMING),
};

/* Nothing else changes an env's state. */
static void enter(struct env *env, enum env_state state)
{
    INVARIANT(env_successors[env->state] & TO(state));
    env->state = state;
}

void env_init(struct env *env, const struct env_policy *policy)
{
    *env = (struct env){.policy = policy};
    if (policy->snapshots || policy->on_fault == ON_FAULT_REPLAY)
        env->recorder.limit = policy->replay_limit;
}

void env_free(struct env *env)
{
    episode_free(&env->episode);
    recorder_free(&env->recorder);
    recorder_free(&env->operation.loaded);
    buffer_free(&env->operation.argument);
    buffer_free(&env->item);
    buffer_free(&env->description);
    buffer_free(&env->fault);
    buffer_free(&env->message);
    buffer_free(&env->value);
}

static void finish(struct env *env, enum farm_status status)
{
    enter(env, ENV_IDLE);
    env->status = status;
    env->policy->effects->finish(env);
}

static void fail(struct env *env, const struct farm_error *err, struct span details)
{
    if (env->operation.op == OP_RESTORE)
        loading_abandon(env);
    buffer_assign(&env->message, span_of_text(err->message));
    buffer_assign(&env->value, wire_is_nil(details) ? NOTHING : details);
    finish(env, err->status);
}

/* ---- Choosing the next state ---- */

static enum env_state next_for_current(struct env *env)
{
    enum op op = env->operation.op;

    if (op == OP_INSPECT)
        return ENV_IDLE;
    if (op == OP_CALL || !env->policy->effects->has_target(env))
        return ENV_RUNNING;
    bool replays = op == OP_STEP && !env->episode.over && !env->moves_at_reset &&
                   env->policy->on_fault == ON_FAULT_REPLAY && recorder_can_replay(&env->recorder);
    return replays ? ENV_MOVING_BY_REPLAY : ENV_DEPARTING;
}

/* ENV_IDLE means that the step is answered with a truncation, and needs no item. Without autoreset,
 * every step past the end of a lost episode is answered so. */
static enum env_state next_for_replacement(const struct env *env)
{
    enum autoreset autoreset = env->policy->autoreset;

    if (env->operation.op == OP_CALL && env->instance == INSTANCE_RESTORED)
        return ENV_PRIMING;
    if (env->operation.op != OP_STEP)
        return ENV_RUNNING;
    bool resets = autoreset == AUTORESET_SAME_STEP ||
                  (autoreset == AUTORESET_NEXT_STEP && env->fate == EPISODE_CLOSED);
    return resets ? ENV_RESTARTING : ENV_IDLE;
}

static enum env_state next_state(struct env *env)
{
    switch (env->instance) {
    case INSTANCE_NONE:
        return ENV_AWAITING_LEASE;
    case INSTANCE_LEASED:
        return ENV_BUILDING;
    case INSTANCE_BUILT:
        if (env->operation.op == OP_RESTORE)
            return ENV_LOADING;
        return env->fate == EPISODE_INTACT ? ENV_REPLAYING : ENV_RESTORING;
    case INSTANCE_RESTORED:
    case INSTANCE_PRIMED:
        return next_for_replacement(env);
    case INSTANCE_HANDED_OVER:
        return env->policy->effects->has_target(env) ? ENV_MOVING_AT_RESET : ENV_RESUMING;
    case INSTANCE_CURRENT:
        break;
    }
    return next_for_current(env);
}

/* ---- The item of each state ---- */

static bool is_first_reset(const struct env *env)
{
    return env->operation.op == OP_RESET && env->fate != EPISODE_INTACT;
}

static bool asks_for_effects(const struct env *env)
{
    return env->operation.op == OP_CALL &&
           call_effect_of(buffer_span(&env->operation.argument)) != CALL_READS &&
           wire_is_true(wire_get(buffer_span(&env->description), "reports_effects"));
}

/* Most operations are sent as they stand, without a copy. */
static struct buffer *pack_operation(struct env *env)
{
    struct span argument = buffer_span(&env->operation.argument);

    if (is_first_reset(env))
        recorder_pack_first_reset(&env->recorder, argument, &env->item);
    else if (env->operation.op == OP_STEP && env->episode.shared.size)
        arena_ref_pack(&env->item, episode_next_place(&env->episode), argument);
    else if (asks_for_effects(env))
        call_pack_with_effects(&env->item, argument);
    else
        return &env->operation.argument;
    return &env->item;
}

/* Returns the item's op. Its argument is `env->item`, unless `*argument` is pointed elsewhere. */
static enum op pack_item(struct env *env, struct buffer **argument)
{
    if (env->instance == INSTANCE_HANDED_OVER)
        return OP_RESUME;
    buffer_clear(&env->item);
    switch (env->state) {
    case ENV_RUNNING:
        *argument = pack_operation(env);
        return env->operation.op;
    case ENV_REPLAYING:
    case ENV_MOVING_BY_REPLAY:
        recorder_pack_replay(&env->recorder, &env->item);
        return OP_RESTORE;
    case ENV_RESTORING:
        recorder_pack_restart(&env->recorder, &env->item);
        return OP_RESTORE;
    case ENV_LOADING:
        loading_pack_item(env);
        return OP_RESTORE;
    case ENV_PRIMING:
    case ENV_RESTARTING:
        recorder_pack_first_reset(&env->recorder, NOTHING, &env->item);
        return OP_RESET;
    case ENV_DEPARTING:
        pack_array(&env->item, 2);
        pack_text(&env->item, op_name(env->operation.op));
        pack_raw(&env->item, buffer_span(&env->operation.argument));
        return OP_DEPART;
    default:
        return OP_INSPECT;
    }
}

static void advance(struct env *env, mono_ms now);

static void take_failure(struct env *env, struct item_failure *failure, mono_ms now)
{
    if (recovery_take_failure(env, failure))
        advance(env, now);
    else
        fail(env, &failure->error, failure->details);
}

static void fail_for_memory(struct env *env, mono_ms now)
{
    struct item_failure failure = {.farm = "this trainer"};

    error_set(&failure.error, FARM_ENOMEM, "out of memory");
    take_failure(env, &failure, now);
}

static void send_item(struct env *env, mono_ms now)
{
    struct buffer *argument = &env->item;
    enum op op = pack_item(env, &argument);

    if (argument->failed)
        fail_for_memory(env, now);
    else
        env->policy->effects->send(env, op, buffer_span(argument));
}

/* `next` is as episode_truncate() takes it. */
static bool truncate_episode(struct env *env, struct span next, mono_ms now)
{
    struct span key = wire_text(wire_get(buffer_span(&env->description), "episode_key"));
    struct span fault = buffer_span(&env->fault);

    if (env->policy->shard ? !episode_truncate_shard(&env->episode, fault, next, now)
                           : !episode_truncate(&env->episode, fault, key, next, now))
        return false;
    env->fate = EPISODE_CLOSED;
    return true;
}

/* A replacement has no episodes for the rows that a mask would leave alone. */
static bool resets_part_of_lost_shard(const struct env *env)
{
    return env->policy->shard && is_first_reset(env) &&
           wire_get(wire_at(buffer_span(&env->operation.argument), 1), "reset_mask").size;
}

/* Takes the operation one state further. */
static void advance(struct env *env, mono_ms now)
{
    enum env_state state = next_state(env);

    if (state == ENV_IDLE) {
        if (env->operation.op == OP_INSPECT || truncate_episode(env, NOTHING, now))
            finish(env, FARM_OK);
        else
            fail(env, &(struct farm_error){FARM_ENOMEM, "out of memory"}, NOTHING);
        return;
    }
    if (state == ENV_RUNNING && resets_part_of_lost_shard(env)) {
        fail(env, &(struct farm_error){FARM_EINVAL, LOST_SHARD}, NOTHING);
        return;
    }
    enter(env, state);
    if (env_is_moving(env))
        env->policy->effects->swap_with_target(env);
    if (state == ENV_AWAITING_LEASE)
        env->policy->effects->request_lease(env);
    else
        send_item(env, now);
}

/* ---- What each state makes of its item's result ---- */

static enum farm_status take_description(struct env *env, struct span description,
                                         struct farm_error *err)
{
    enum farm_status status = env->policy->effects->check_description(env, description, err);

    if (status != FARM_OK)
        return status;
    buffer_assign(&env->description, description);
    if (env->description.failed)
        return farm_out_of_memory(err);
    env->instance = INSTANCE_BUILT;
    if (env->operation.op == OP_INSPECT) {
        env->instance = INSTANCE_CURRENT;
        env->fate = EPISODE_INTACT;
    } else if (env->operation.op != OP_RESTORE && env->fate != EPISODE_INTACT &&
               !env->recorder.start.size && !env->recorder.has_setters &&
               !env->recorder.effects.size) {
        recovery_note_restored(env);
    }
    return FARM_OK;
}

static void note_reset(struct env *env, struct span argument)
{
    recorder_note_reset(&env->recorder, argument, &env->episode.transition);
    env->instance = INSTANCE_CURRENT;
    env->fate = EPISODE_INTACT;
}

static bool take_restart(struct env *env, struct span payload, mono_ms now)
{
    if (env->fate == EPISODE_CUT ? !truncate_episode(env, payload, now)
                                 : !episode_take_reset(&env->episode, payload, now))
        return false;
    note_reset(env, buffer_span(&env->item));
    return true;
}

static bool take_step(struct env *env, struct span payload, mono_ms now)
{
    bool was_autoreset = env->episode.over;

    if (!episode_take_step(&env->episode, payload, now))
        return false;
    recorder_note_step(&env->recorder, buffer_span(&env->operation.argument),
                       &env->episode.transition);
    env->instance = INSTANCE_CURRENT;
    if (!was_autoreset)
        env->strikes = 0;
    return true;
}

static bool take_call(struct env *env, struct span payload)
{
    bool has_effects = asks_for_effects(env);
    struct span value = has_effects ? wire_at(payload, 0) : payload;

    if (has_effects && !value.size)
        return false;
    recorder_note_other(&env->recorder, OP_CALL, buffer_span(&env->operation.argument), FARM_OK);
    if (has_effects && !wire_is_nil(wire_at(payload, 1)))
        buffer_assign(&env->recorder.effects, wire_at(payload, 1));
    buffer_assign(&env->value, value);
    return true;
}

/* False if the payload is not what the operation gives. */
static bool take_result(struct env *env, struct span payload, mono_ms now)
{
    struct span argument = buffer_span(&env->operation.argument);

    if (env->operation.op == OP_STEP)
        return take_step(env, payload, now);
    if (env->operation.op == OP_CALL)
        return take_call(env, payload);
    if (!episode_take_reset(&env->episode, payload, now))
        return false;
    note_reset(env, is_first_reset(env) ? buffer_span(&env->item) : argument);
    return true;
}

/* Takes the result of an item that only prepares for the operation. False for any other item. */
static bool take_preparation(struct env *env, struct span payload)
{
    struct span handover = env->state == ENV_DEPARTING ? wire_get(payload, "handover") : NOTHING;

    if (env->state == ENV_REPLAYING || env->state == ENV_MOVING_BY_REPLAY) {
        recovery_verify_replay(env, payload);
    } else if (env->state == ENV_RESTORING) {
        recovery_note_restored(env);
    } else if (env->state == ENV_PRIMING) {
        env->instance = INSTANCE_PRIMED;
    } else if (handover.size) {
        buffer_assign(&env->item, handover);
        env->instance = INSTANCE_HANDED_OVER;
    } else {
        return false;
    }
    return true;
}

static enum farm_status take_success(struct env *env, struct span payload, mono_ms now,
                                     struct farm_error *err)
{
    if (env->state == ENV_BUILDING) {
        enum farm_status status = take_description(env, payload, err);
        if (status == FARM_OK)
            advance(env, now);
        return status;
    }
    if (env->state == ENV_LOADING) {
        enum farm_status status = loading_complete(env, payload, now, err);
        if (status == FARM_OK)
            finish(env, FARM_OK);
        return status;
    }
    if (take_preparation(env, payload)) {
        advance(env, now);
        return FARM_OK;
    }
    if (!(env->state == ENV_RESTARTING ? take_restart : take_result)(env, payload, now))
        return farm_fail(err, FARM_EPROTOCOL, "its result makes no sense");
    if (env->episode.transition.warning.size)
        recovery_warn(env, wire_text(env->episode.transition.warning));
    if (env->state == ENV_MOVING_AT_RESET)
        recovery_complete_move(env);
    finish(env, FARM_OK);
    return FARM_OK;
}

/* ---- Events ---- */

enum farm_status env_check_operation(const struct env *env, enum op op, struct farm_error *err)
{
    const struct env_policy *policy = env->policy;

    if (op == OP_RESTORE)
        return FARM_OK;
    if (env->fate == EPISODE_BROKEN && policy->single)
        return farm_fail(err, FARM_ESTALE, "the lease has ended with a fault; acquire another");
    if (env->fate == EPISODE_BROKEN && op != OP_RESET)
        return farm_fail(err, FARM_ESTALE, "it has had a fault; a reset replaces it");
    if (op == OP_STEP && env->episode.over && policy->autoreset == AUTORESET_DISABLED &&
        !policy->single)
        return farm_fail(err, FARM_EINVAL, "its episode has ended, and autoreset is off; reset it");
    return FARM_OK;
}

static bool may_change_env(const struct env *env)
{
    if (env->operation.op == OP_CALL)
        return call_effect_of(buffer_span(&env->operation.argument)) != CALL_READS;
    return env->operation.op != OP_INSPECT;
}

void env_start(struct env *env, enum op op, bool repairs, mono_ms now)
{
    INVARIANT(env->state == ENV_IDLE);
    env->operation.op = op;
    env->operation.repairs = repairs;
    env->operation.replays = env->operation.blames = 0;
    if (op == OP_RESTORE)
        loading_begin(env);
    env->is_used = env->is_used || may_change_env(env);
    advance(env, now);
}

void env_leased(struct env *env, mono_ms now)
{
    INVARIANT(env->state == ENV_AWAITING_LEASE);
    env->instance = INSTANCE_LEASED;
    advance(env, now);
}

void env_refused(struct env *env, const struct farm_error *why, struct span details)
{
    INVARIANT(env->state == ENV_AWAITING_LEASE);
    fail(env, why, details);
}

void env_receive(struct env *env, const struct env_outcome *outcome, mono_ms now)
{
    struct item_failure failure; /* It is large, so a step that succeeds does not clear it. */

    INVARIANT(env->state >= ENV_BUILDING);
    if (outcome->status != FARM_OK)
        rpc_read_error(outcome->payload, &failure.error);
    else if (take_success(env, outcome->payload, now, &failure.error) == FARM_OK)
        return;

    struct span error = outcome->status == FARM_OK ? NOTHING : outcome->payload;
    failure.details = wire_at(error, 2);
    failure.blamed = wire_is_true(wire_at(error, 3));
    failure.delivered = outcome->delivered;
    failure.farm = outcome->farm;
    take_failure(env, &failure, now);
}

void env_forget_lease(struct env *env)
{
    INVARIANT(env->state == ENV_IDLE && env->policy->standby);
    env->instance = INSTANCE_NONE;
}
