#include "worker/restore.h"

#include "common/msgpack/writer.h"
#include "common/protocol/transition.h"

static enum farm_status load_state(struct worker_context *worker, struct hosted_env *env,
                                   const struct snapshot *snapshot)
{
    const struct host *host = env->host;

    if (!snapshot->state.size)
        return FARM_OK;
    if (!snapshot->mid_episode)
        return host->restore(env->instance, snapshot->state, snapshot->diverge, &worker->failure);
    if (!host->return_to ||
        !wire_is_true(wire_get(buffer_span(&env->description), "saves_mid_episode")))
        return farm_fail(&worker->failure.error, FARM_EINVAL, "this env takes no checkpoints");
    return host->return_to(env->instance, snapshot->state, &worker->failure);
}

/* An operation that failed the first time is run for what it did to the env before it failed. Sizes
 * are checked only on the way out of the worker, so a result that was too large now succeeds. */
static enum farm_status compare_status(struct worker_context *worker, enum farm_status first,
                                       enum farm_status now)
{
    if (now == first || (now == FARM_OK && (first == FARM_ELIMIT || first == FARM_ENOMEM)))
        return FARM_OK;
    if (now != FARM_OK)
        return now;
    return farm_fail(&worker->failure.error, FARM_EINVAL,
                     "an operation that failed the first time has now succeeded");
}

static enum farm_status replay_next(struct worker_context *worker, struct hosted_env *env,
                                    struct reader *operations, struct buffer *payload,
                                    struct digests *digests)
{
    struct snapshot_operation operation;
    struct transition transition;
    bool ended;

    if (!snapshot_read_operation(operations, &operation))
        return farm_fail(&worker->failure.error, FARM_EINVAL,
                         "a replay holds steps, resets and calls, each with its argument");
    buffer_clear(payload);
    buffer_clear(&worker->failure.details);
    enum farm_status status = (enum farm_status)hosted_env_run(worker, env, operation.op,
                                                               operation.argument, payload, &ended);
    if (operation.has_status && (operation.status != FARM_OK || operation.op == OP_CALL))
        return compare_status(worker, operation.status, status);
    if (status == FARM_OK && operation.op != OP_CALL &&
        transition_read(buffer_span(payload), &transition))
        digests_add(digests, &transition);
    /* A holder need not mark the operations in which the env raised. */
    return status == FARM_EENV ? FARM_OK : status;
}

enum farm_status restore_apply(struct worker_context *worker, struct hosted_env *env,
                               const struct snapshot *snapshot, struct digests *digests)
{
    struct reader setters = reader_of(snapshot->setters.bytes);
    struct reader operations = reader_of(snapshot->operations.bytes);
    struct buffer unwanted = {0};
    enum farm_status status = load_state(worker, env, snapshot);

    for (size_t left = snapshot->setters.count; left && status == FARM_OK; left--) {
        buffer_clear(&unwanted);
        status = env->host->call(env->instance, read_value(&setters), &unwanted, &worker->failure);
    }
    if (status == FARM_OK && snapshot->effects.size)
        status = env->host->restore(env->instance, snapshot->effects, true, &worker->failure);
    env->was_restored |= snapshot->state.size || snapshot->effects.size;
    *digests = (struct digests){0};
    worker->replaying = true;
    for (size_t left = snapshot->operations.count; left && status == FARM_OK; left--)
        status = replay_next(worker, env, &operations, &unwanted, digests);
    worker->replaying = false;
    buffer_free(&unwanted);
    return status;
}

void restore_take_warning(struct hosted_env *env)
{
    struct buffer text = {0};

    env->was_restored = false;
    if (env->host->warning)
        env->host->warning(env->instance, &text);
    buffer_clear(&env->warning);
    if (text.size)
        pack_str(&env->warning, buffer_span(&text));
    buffer_free(&text);
}
