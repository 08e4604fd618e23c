#include "farmer/batch/standby.h"

#include "farmer/batch/provision.h"
#include "farmer/net/context.h"

static bool must_move(const struct farmer_batch *batch, const struct env *env)
{
    return env->lease.route && env->lease.farm->draining &&
           batch_config_keeps_records(&batch->config);
}

static bool make_targets(struct farmer_batch *batch)
{
    batch->move_targets = calloc(batch->config.count, sizeof *batch->move_targets);
    for (size_t i = 0; batch->move_targets && i < batch->config.count; i++)
        env_init(&batch->move_targets[i], i, true);
    return batch->move_targets != NULL;
}

size_t moving_review(struct farmer_batch *batch, struct env **wanting, size_t most)
{
    size_t count = 0;

    for (size_t i = 0; i < batch->config.count; i++) {
        struct env *env = &batch->envs[i];
        bool moves = must_move(batch, env);
        if (!batch->move_targets && !(moves && make_targets(batch)))
            continue;

        struct env *move_target = &batch->move_targets[i];
        if (env->on_trial)
            continue;
        env->stays_for_episode &= moves;
        if (env->lease.route && (!moves || !env_is_ready_standby(move_target)))
            env_dismiss_standby(batch, move_target);
        if (moves && !move_target->lease.route && count < most)
            wanting[count++] = move_target;
    }
    return count;
}

struct env *moving_move_target(const struct farmer_batch *batch, const struct env *env)
{
    struct env *move_target = batch->move_targets ? &batch->move_targets[env->index] : NULL;
    return move_target && env_is_ready_standby(move_target) ? move_target : NULL;
}

static void swap_leases(struct env *env, struct env *move_target)
{
    struct lease kept = {0};

    transport_move(&env->lease, &kept);
    transport_move(&move_target->lease, &env->lease);
    transport_move(&kept, &move_target->lease);
}

void moving_begin(struct env *env, struct env *move_target)
{
    swap_leases(env, move_target);
    env->on_trial = true;
}

static void end_trial(struct farmer_batch *batch, struct env *env)
{
    env->on_trial = false;
    env_dismiss_standby(batch, &batch->move_targets[env->index]);
    provision_review_standbys(batch);
}

void moving_complete(struct farmer_batch *batch, struct env *env)
{
    batch->counts[COUNT_MOVES]++;
    env->stays_for_episode = false;
    farmer_log(batch->farmer, FARMER_LOG_INFO, "env %zu has moved from %s to %s", env->index,
               batch->move_targets[env->index].lease.farm->name, env->lease.farm->name);
    end_trial(batch, env);
}

void moving_revert(struct farmer_batch *batch, struct env *env, const char *obstacle, bool lasting,
                   mono_ms now)
{
    swap_leases(env, &batch->move_targets[env->index]);
    env->stays_for_episode |= lasting;
    farmer_log(batch->farmer, FARMER_LOG_WARNING, "env %zu will leave %s %s: %s", env->index,
               env->lease.farm->name,
               lasting ? "at its episode's end, and not by replay" : "at another try", obstacle);
    end_trial(batch, env);
    env_proceed(batch, env, now);
}
