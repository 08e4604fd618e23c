#include "worker/restore.h"

#include "common/msgpack/writer.h"
#include "common/protocol/transition.h"

static enum farm_status load_state(struct worker_context *worker, struct hosted_env *env,
                                   struct span argument)
{
    struct span state = wire_get(argument, "state");

    if (wire_is_nil(state))
        return FARM_OK;
    if (!wire_is_true(wire_get(argument, "mid_episode")))
        return worker->host->restore(env->instance, state,
                                     wire_is_true(wire_get(argument, "diverge")), &worker->failure);
    if (!env->checkpoint_steps)
        return farm_fail(&worker->failure.error, FARM_EINVAL, "this env takes no checkpoints");
    return worker->host->return_to(env->instance, state, &worker->failure);
}

/* An error that the env raised the first time is raised again, and is no failure of the replay. One
 * that is new shows in the digest. */
static enum farm_status replay_item(struct worker_context *worker, struct hosted_env *env,
                                    struct span item, struct buffer *payload, uint64_t *digest)
{
    struct span argument = wire_at(item, 1);
    struct transition transition;
    enum op op;
    bool ended;

    if (!op_from_name(wire_text(wire_at(item, 0)), &op) || op > OP_CALL || !argument.size)
        return farm_fail(&worker->failure.error, FARM_EINVAL,
                         "a replay holds steps, resets and calls, each with its argument");
    buffer_clear(payload);
    buffer_clear(&worker->failure.details);
    int status = hosted_env_run(worker, env, op, argument, payload, &ended);
    if (status == FARM_OK && op != OP_CALL && transition_read(buffer_span(payload), &transition))
        *digest = transition_digest(&transition, *digest);
    return status == FARM_EENV ? FARM_OK : (enum farm_status)status;
}

enum farm_status restore_run(struct worker_context *worker, struct hosted_env *env,
                             struct span argument, struct buffer *out)
{
    struct reader calls = reader_of(wire_get(argument, "calls"));
    struct span replay = wire_get(argument, "replay");
    struct reader items = reader_of(replay);
    struct buffer unwanted = {0};
    uint64_t digest = 0;

    enum farm_status status = load_state(worker, env, argument);
    for (size_t left = read_array(&calls); left && status == FARM_OK; left--) {
        buffer_clear(&unwanted);
        status = worker->host->call(env->instance, read_value(&calls), &unwanted, &worker->failure);
    }
    worker->replaying = true;
    for (size_t left = read_array(&items); left && status == FARM_OK; left--)
        status = replay_item(worker, env, read_value(&items), &unwanted, &digest);
    worker->replaying = false;
    buffer_free(&unwanted);

    if (wire_is_nil(replay))
        pack_nil(out);
    else
        pack_uint(out, digest);
    return status;
}
