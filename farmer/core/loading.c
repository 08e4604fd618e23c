#include "farmer/core/loading.h"

#include "common/msgpack/writer.h"
#include "common/protocol/call.h"

enum { ARGUMENT_SNAPSHOT, ARGUMENT_SEED };

static enum farm_status check_can_snapshot(const struct env *env, struct farm_error *err)
{
    if (!env->recorder.limit)
        return farm_fail(err, FARM_EINVAL, "snapshots need the option snapshots=True");
    if (!episode_has_begun(&env->episode))
        return farm_fail(err, FARM_EINVAL, "it has no episode to take a snapshot of; reset it");
    if (env->fate == EPISODE_BROKEN)
        return farm_fail(err, FARM_ESTALE, "it has had a fault, so it has no state to save");
    if (env->fate != EPISODE_INTACT || recorder_can_replay(&env->recorder))
        return FARM_OK;
    if (env->recorder.incomplete)
        return farm_fail(err, FARM_EINVAL,
                         "an earlier step or reset may have run only in part, so there can be no "
                         "snapshot until the next episode");
    return farm_fail(err, FARM_ELIMIT,
                     "the record of its episode has passed replay_limit, so there can be no "
                     "snapshot until the next episode; raise the limit");
}

enum farm_status env_snapshot(const struct env *env, const struct snapshot_origin *origin,
                              struct buffer *out, struct farm_error *err)
{
    enum farm_status status = check_can_snapshot(env, err);
    struct span fault = env->fate == EPISODE_INTACT ? (struct span){0} : buffer_span(&env->fault);

    if (status != FARM_OK)
        return status;
    stored_snapshot_pack(out, origin, &env->recorder, &env->episode, fault);
    return out->failed || env->fault.failed ? farm_out_of_memory(err) : FARM_OK;
}

static struct span seed_of(const struct env *env)
{
    return wire_at(buffer_span(&env->operation.argument), ARGUMENT_SEED);
}

enum farm_status env_read_snapshot(const struct env *env, struct stored_snapshot *out,
                                   struct farm_error *err)
{
    struct span argument = buffer_span(&env->operation.argument);
    enum farm_status status =
        stored_snapshot_read(wire_text(wire_at(argument, ARGUMENT_SNAPSHOT)), out, err);

    if (status != FARM_OK)
        return status;
    if (!wire_is_nil(seed_of(env)) && wire_type_of(seed_of(env)) != WIRE_UINT)
        return farm_fail(err, FARM_EINVAL, "a seed must be a whole number from 0 to 2^64 - 1");
    if (out->over && env->policy->autoreset == AUTORESET_SAME_STEP)
        return farm_fail(err, FARM_EINVAL,
                         "the snapshot is of an episode that has ended, and an env with same-step "
                         "autoreset is never at such a point");
    return FARM_OK;
}

/* The batch has checked the argument before it started the operation. */
static struct stored_snapshot snapshot_of(const struct env *env)
{
    struct stored_snapshot stored;

    INVARIANT(env_read_snapshot(env, &stored, NULL) == FARM_OK);
    return stored;
}

void loading_begin(struct env *env)
{
    env->operation.set_aside = INSTANCE_NONE;
    if (env->instance == INSTANCE_CURRENT && !env->is_used) {
        env->instance = INSTANCE_BUILT;
    } else if (env->instance != INSTANCE_NONE) {
        env->operation.set_aside = env->instance;
        env->policy->effects->set_lease_aside(env);
        env->instance = INSTANCE_NONE;
    }
}

/* The new stream is one more call in the log, so that a replay or a snapshot repeats it. A lost
 * episode has no log to go on from, and there the seed decides the first reset. */
static void note_seed(struct recorder *recorder, struct span seed, bool is_lost)
{
    struct buffer call = {0};

    if (is_lost) {
        recorder->seed_hash = span_hash(seed, 0);
        return;
    }
    call_pack_reseed(&call, wire_uint(seed, 0));
    recorder_note_other(recorder, OP_CALL, buffer_span(&call), FARM_OK);
    recorder->log.failed |= call.failed;
    buffer_free(&call);
}

void loading_pack_item(struct env *env)
{
    struct stored_snapshot stored = snapshot_of(env);
    struct recorder *loaded = &env->operation.loaded;

    recorder_unpack(loaded, stored.record);
    if (!wire_is_nil(seed_of(env)))
        note_seed(loaded, seed_of(env), stored.fault.size);
    if (stored.fault.size)
        recorder_pack_restart(loaded, &env->item);
    else
        recorder_pack_replay(loaded, &env->item);
}

static void adopt_record(struct env *env)
{
    struct recorder *loaded = &env->operation.loaded;

    recorder_set_limit(loaded, env->recorder.limit);
    recorder_free(&env->recorder);
    env->recorder = *loaded;
    *loaded = (struct recorder){0};
}

static void adopt_fate(struct env *env, const struct stored_snapshot *stored)
{
    bool is_lost = stored->fault.size;

    env->instance = is_lost ? INSTANCE_RESTORED : INSTANCE_CURRENT;
    env->fate = !is_lost ? EPISODE_INTACT : stored->over ? EPISODE_CLOSED : EPISODE_CUT;
    buffer_assign(&env->fault, stored->fault);
    env->strikes = 0;
    env->moves_at_reset = false;
}

enum farm_status loading_complete(struct env *env, struct span payload, mono_ms now,
                                  struct farm_error *err)
{
    struct stored_snapshot stored = snapshot_of(env);
    const char *differs =
        recorder_difference(&env->operation.loaded, payload, !env->policy->ignores_infos);

    recovery_warn(env, snapshot_read_answer(payload).warning);
    if (differs && !stored.fault.size)
        return farm_fail(err, FARM_EINVAL,
                         "%s. Either this env differs from the snapshot's, or it is not "
                         "deterministic; envfarm.check finds out which",
                         differs);
    if (!episode_take_reset(&env->episode, stored.last, now))
        return farm_out_of_memory(err);
    env->episode.length = stored.length;
    adopt_record(env);
    adopt_fate(env, &stored);
    env->policy->effects->release_lease_aside(env);
    return FARM_OK;
}

void loading_abandon(struct env *env)
{
    recorder_free(&env->operation.loaded);
    if (env->instance != INSTANCE_NONE)
        env->policy->effects->release_lease(env);
    env->instance = INSTANCE_NONE;
    if (env->operation.set_aside != INSTANCE_NONE && env->policy->effects->take_lease_back(env))
        env->instance = env->operation.set_aside;
    else
        recovery_note_lost(env, "its instance made room for a snapshot that could not be restored");
}
