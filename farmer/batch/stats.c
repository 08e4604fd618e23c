#include "farmer/batch/stats.h"

#include "farmer/batch/internal.h"
#include "farmer/net/context.h"

bool batch_stats_open(struct farmer_batch *batch)
{
    struct setup setup = {.packs_by_core = batch->config.packing == PACKING_AUTO,
                          .has_shards = batch->config.shards,
                          .is_private = batch->farmer->private_farm != NULL};

    if (batch->config.single)
        return true;
    batch->profile = profile_new(batch->config.count, setup);
    return batch->profile != NULL;
}

void batch_stats_keep_lock_step(struct farmer_batch *batch)
{
    if (batch->profile)
        profile_keep_lock_step(batch->profile);
}

void batch_stats_enter(struct farmer_batch *batch)
{
    if (!list_is_empty(&batch->staged))
        batch->last_op = list_item(batch->staged.next, struct batch_env, link)->staged_op;
    if (batch->profile)
        profile_switch(batch->profile, batch->last_op == OP_STEP ? ACTIVITY_STEPS : ACTIVITY_OTHER,
                       clock_us());
}

void batch_stats_leave(struct farmer_batch *batch)
{
    struct advice advice;

    if (!batch->profile)
        return;
    profile_switch(batch->profile, batch->pending ? ACTIVITY_OVERLAPPED : ACTIVITY_SERIAL,
                   clock_us());
    if (profile_review(batch->profile, &advice))
        farmer_log(batch->farmer, FARMER_LOG_WARNING, "these envs could step faster. %s",
                   advice.text);
}

static void take_timing(struct profile *profile, const struct batch_env *env)
{
    const struct remote_farm *farm = env->lease.farm;
    struct timing timing;

    if (env->lease.route && timing_read(env->core.episode.transition.timing, &timing))
        profile_add_timing(profile, env->index,
                           (struct placement){(uintptr_t)farm, env->lease.worker, farm->cpus},
                           &timing);
}

void batch_stats_count_collected(struct farmer_batch *batch, bool first_ready)
{
    size_t steps = 0, rows = 0;

    if (!batch->profile)
        return;
    list_each (node, &batch->collected) {
        struct batch_env *env = list_item(node, struct batch_env, link);
        if (env->counted || env->staged_op != OP_STEP || env->core.status != FARM_OK)
            continue;
        env->counted = true;
        steps++;
        rows += env->shard.rows ? env->shard.rows : 1;
        if (env->core.episode.transition.timing.size)
            take_timing(batch->profile, env);
    }
    profile_count_steps(batch->profile, steps, rows, first_ready);
}

struct stats batch_stats(const struct farmer_batch *batch)
{
    /* In a forked child the lock may be held, and there is no other thread to keep out. */
    bool locks = !farmer_is_inherited(batch->farmer);

    if (!batch->profile)
        return (struct stats){.advice = advice_for(&(struct advice_facts){.rounds = 0})};
    if (locks)
        loop_lock(&batch->farmer->loop);
    struct stats stats = profile_read(batch->profile, clock_us());
    if (locks)
        loop_unlock(&batch->farmer->loop);
    return stats;
}
