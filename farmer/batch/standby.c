#include "farmer/batch/standby.h"

#include "farmer/net/context.h"

static bool is_ready(const struct batch_env *standby)
{
    return standby->core.instance == INSTANCE_CURRENT && lease_is_sound(&standby->lease);
}

struct batch_env *standby_target_of(const struct batch_env *env)
{
    struct batch_env *targets = env->batch->move_targets;
    return targets && is_ready(&targets[env->index]) ? &targets[env->index] : NULL;
}

struct batch_env *standby_for(const struct batch_env *env)
{
    struct farmer_batch *batch = env->batch;
    struct batch_env *found = standby_target_of(env);

    for (size_t i = batch->config.count; i < batch->env_count && !found; i++)
        found = is_ready(&batch->envs[i]) ? &batch->envs[i] : NULL;
    return found;
}

void standby_hand_over(struct batch_env *standby, struct batch_env *env)
{
    lease_swap(&standby->lease, &env->lease);
    env_forget_lease(&standby->core);
    env_leased(&env->core, clock_now());
}

void standby_dismiss(struct batch_env *standby)
{
    if (standby->core.state != ENV_IDLE || !standby->lease.route)
        return;
    lease_give_back(&standby->lease);
    env_forget_lease(&standby->core);
    farmer_wake_heartbeat(standby->batch->farmer);
}

/* A shard stays, because its state cannot be carried to another farm. */
static bool must_move(const struct batch_env *env)
{
    return env->lease.route && env->lease.farm->draining && !env->batch->config.shards &&
           batch_config_keeps_records(&env->batch->config);
}

static bool make_targets(struct farmer_batch *batch)
{
    batch->move_targets = calloc(batch->config.count, sizeof *batch->move_targets);
    for (size_t i = 0; batch->move_targets && i < batch->config.count; i++)
        batch_env_init(&batch->move_targets[i], batch, i, true);
    return batch->move_targets != NULL;
}

size_t standby_review_targets(struct farmer_batch *batch, struct batch_env **wanting, size_t most)
{
    size_t count = 0;

    for (size_t i = 0; i < batch->config.count; i++) {
        struct batch_env *env = &batch->envs[i];
        bool moves = must_move(env);
        if (env_is_moving(&env->core) || (!batch->move_targets && !(moves && make_targets(batch))))
            continue;

        struct batch_env *target = &batch->move_targets[i];
        env->core.moves_at_reset &= moves;
        /* An env that has lost its lease keeps its target, to take it over. */
        if (env->lease.route && (!moves || !is_ready(target)))
            standby_dismiss(target);
        if (moves && !target->lease.route && count < most)
            wanting[count++] = target;
    }
    return count;
}

size_t standby_review_spares(struct farmer_batch *batch, struct batch_env **wanting)
{
    size_t count = 0;

    for (size_t i = batch->config.count; i < batch->env_count; i++) {
        struct batch_env *spare = &batch->envs[i];
        if (!is_ready(spare))
            standby_dismiss(spare);
        if (!spare->lease.route)
            wanting[count++] = spare;
    }
    return count;
}
