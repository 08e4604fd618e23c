/* A batch's life, and what can be read from it. */
#include "farmer/batch/batch.h"

#include <math.h>

#include "farmer/batch/c_results.h"
#include "farmer/batch/clone.h"
#include "farmer/batch/operations.h"
#include "farmer/batch/provision.h"
#include "farmer/batch/stats.h"
#include "farmer/net/farm_table.h"
#include "farmer/net/private_farm.h"

#define LEAST_SHARED_OBSERVATION ((size_t)2 << 10)
#define SHARED_INFO_ROOM ((size_t)64 << 10)
#define SHARED_ROW_ROOM ((size_t)1 << 10) /* For each row's reward, flags and info. */

/* Each half of an env's part has room for a final observation too, and for an info. Pages that are
 * never written cost nothing. */
static size_t shared_part(const struct batch_env *env)
{
    size_t rows = env->shard.rows;
    size_t size = rows ? env->shard.observations->size : env->batch->observation_space->size;

    if (size < LEAST_SHARED_OBSERVATION)
        return 0;
    return 2 * (2 * size + SHARED_INFO_ROOM + rows * SHARED_ROW_ROOM);
}

static void share_memory(struct farmer_batch *batch)
{
    size_t total = 0, used = 0;

    for (size_t i = 0; i < batch->config.count; i++)
        total += shared_part(&batch->envs[i]);
    if (!batch->farmer->private_farm || !total)
        return;
    batch->shared = private_farm_share(batch->farmer->private_farm, total, &batch->shared_offset);
    for (size_t i = 0; i < batch->config.count && batch->shared.size; i++) {
        struct episode *episode = &batch->envs[i].core.episode;
        episode->shared = (struct span){batch->shared.data + used, shared_part(&batch->envs[i])};
        episode->shared_offset = batch->shared_offset + used;
        used += episode->shared.size;
    }
}

static enum farm_status make_envs(struct farmer_batch *batch, struct farm_error *err)
{
    const struct batch_config *config = &batch->config;

    batch->policy =
        (struct env_policy){.effects = &batch_effects,
                            .autoreset = config->autoreset,
                            .on_fault = config->on_fault,
                            .replay_limit = config->replay_limit,
                            .snapshots = config->snapshots,
                            .ignores_infos = config->values[OPTION_COMPARE_INFOS].size > 0,
                            .single = config->single,
                            .shard = config->shards};
    batch->standby_policy = batch->policy;
    batch->standby_policy.standby = true;
    batch->envs = calloc(config->count + config->spares, sizeof *batch->envs);
    if (!batch->envs || !batch_stats_open(batch))
        return farm_out_of_memory(err);
    batch->env_count = config->count + config->spares;
    for (size_t i = 0; i < batch->env_count; i++)
        batch_env_init(&batch->envs[i], batch, i, i >= config->count);
    return FARM_OK;
}

/* Needs the loop's lock. */
static bool join_loop(struct farmer_batch *batch)
{
    batch->ticket = clock_wall_us();
    batch->group = ++batch->farmer->last_group;
    batch->provision = provision_new(batch);
    return batch->provision != NULL;
}

static enum farm_status start_building(struct farmer_batch *batch, struct task *observer,
                                       struct farm_error *err)
{
    struct farmer *farmer = batch->farmer;

    for (size_t i = 0; i < batch->config.count; i++) {
        if (!batch_stage(batch, i, OP_INSPECT, err))
            return FARM_ESTALE;
    }
    loop_lock(&farmer->loop);
    batch->observer = observer;
    if (join_loop(batch))
        batch_start_staged(batch, BATCH_LOCK_STEP);
    loop_unlock(&farmer->loop);
    return batch->provision ? FARM_OK : farm_out_of_memory(err);
}

static struct farmer_batch *batch_new(struct farmer *farmer)
{
    struct farmer_batch *batch = calloc(1, sizeof *batch);

    if (!batch)
        return NULL;
    farmer_retain(farmer);
    batch->farmer = farmer;
    list_init(&batch->staged);
    list_init(&batch->done);
    list_init(&batch->collected);
    return batch;
}

enum farm_status batch_begin(struct farmer *farmer, const struct batch_request *request,
                             struct task *observer, struct farmer_batch **out,
                             struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(farmer, err);
    struct farmer_batch *batch = status == FARM_OK ? batch_new(farmer) : NULL;

    *out = NULL;
    if (!batch)
        return status == FARM_OK ? farm_out_of_memory(err) : status;
    status = batch_config_read(request, &batch->config, err);
    if (status == FARM_OK && farmer->default_deadline)
        batch_config_default_deadlines(&batch->config, farmer->default_deadline);
    if (status == FARM_OK)
        status = make_envs(batch, err);
    if (status == FARM_OK)
        status = start_building(batch, observer, err);
    if (status == FARM_OK)
        *out = batch;
    else
        farmer_batch_release(batch);
    return status;
}

enum farm_status batch_collect_open(struct farmer_batch *batch, double timeout,
                                    struct farm_error *err)
{
    enum farm_status status =
        batch_collect(&(struct batch_goal){.batch = batch, .kind = GOAL_BUILT}, timeout, err);

    if (status != FARM_OK)
        return status;
    loop_lock(&batch->farmer->loop);
    while (list_shift(&batch->collected)) /* Opening cannot be undone. */
        continue;
    share_memory(batch);
    batch->open = true;
    provision_note_open(batch);
    loop_unlock(&batch->farmer->loop);
    return FARM_OK;
}

enum farm_status batch_open(struct farmer *farmer, const struct batch_request *request,
                            struct farmer_batch **out, struct buffer *details,
                            struct farm_error *err)
{
    enum farm_status status = batch_begin(farmer, request, NULL, out, err);

    if (status != FARM_OK || (status = batch_collect_open(*out, FARMER_FOREVER, err)) == FARM_OK)
        return status;
    if (details && (*out)->last_failed)
        buffer_assign(details, buffer_span(&(*out)->last_failed->core.value));
    farmer_batch_release(*out);
    *out = NULL;
    return status;
}

bool batch_make_like(struct farmer_batch *model, struct farmer_batch **out)
{
    struct span description = batch_description(model, 0);
    struct farmer_batch *batch = *out = batch_new(model->farmer);

    if (!batch || !batch_config_share(&model->config, &batch->config) ||
        make_envs(batch, NULL) != FARM_OK || !join_loop(batch) ||
        space_parse(wire_get(description, "observation_space"), &batch->observation_space, NULL) !=
            FARM_OK ||
        space_parse(wire_get(description, "action_space"), &batch->action_space, NULL) != FARM_OK)
        return false;
    batch->model = model->model;
    batch->envs->spaces_hash = model->envs->spaces_hash;
    buffer_assign(&batch->envs->core.description, description);
    share_memory(batch);
    batch->open = true;
    return !batch->envs->core.description.failed;
}

static void give_back_leases(struct farmer_batch *batch)
{
    struct farmer *farmer = batch->farmer;

    loop_lock(&farmer->loop);
    completions_forget(batch);
    provision_free(batch->provision);
    for (size_t i = 0; i < batch->env_count; i++)
        batch_env_free(&batch->envs[i]);
    for (size_t i = 0; batch->move_targets && i < batch->config.count; i++)
        batch_env_free(&batch->move_targets[i]);
    loop_run(&farmer->loop);
    loop_unlock(&farmer->loop);
    farmer_wake_heartbeat(farmer);
}

void farmer_batch_release(struct farmer_batch *batch)
{
    /* In a forked child the locks may be held, and the descriptors' numbers used again. */
    if (!batch || farmer_is_inherited(batch->farmer))
        return;
    batch_cancel_clone(batch);
    give_back_leases(batch);
    completions_free(batch->watch.adopter);
    c_results_free(batch->c_results);
    private_farm_unshare(batch->farmer->private_farm, batch->shared, batch->shared_offset);
    space_free(batch->observation_space);
    space_free(batch->action_space);
    batch_config_free(&batch->config);
    profile_free(batch->profile);
    free(batch->envs);
    free(batch->move_targets);
    farmer_drop(batch->farmer);
    free(batch);
}

struct span batch_description(const struct farmer_batch *batch, size_t index)
{
    return buffer_span(&batch->envs[index].core.description);
}

size_t batch_shard_rows(const struct farmer_batch *batch, size_t index)
{
    return batch->envs[index].shard.rows;
}

const struct farmer_space *batch_shard_observations(const struct farmer_batch *batch, size_t index)
{
    return batch->envs[index].shard.observations;
}

const struct transition *batch_transition(const struct farmer_batch *batch, size_t index)
{
    const struct episode *episode = &batch->envs[index].core.episode;
    return episode_has_begun(episode) ? &episode->transition : NULL;
}

struct span batch_value(const struct farmer_batch *batch, size_t index)
{
    return buffer_span(&batch->envs[index].core.value);
}

uint64_t farmer_batch_counter(const struct farmer_batch *batch, const char *name)
{
    static const char *const names[COUNTER_COUNT] = {[COUNTER_FAULTS] = "faults",
                                                     [COUNTER_REPLAYS] = "replays",
                                                     [COUNTER_FALLBACKS] = "fallbacks",
                                                     [COUNTER_MOVES] = "moves"};

    for (int counter = 0; counter < COUNTER_COUNT; counter++) {
        if (strcmp(name, names[counter]) == 0)
            return batch->counters[counter];
    }
    return 0;
}

size_t farmer_batch_count(const struct farmer_batch *batch)
{
    return batch->config.count;
}

const struct farmer_space *farmer_batch_observation_space(const struct farmer_batch *batch)
{
    return batch->observation_space;
}

const struct farmer_space *farmer_batch_action_space(const struct farmer_batch *batch)
{
    return batch->action_space;
}

const char *farmer_batch_farm(const struct farmer_batch *batch, size_t index)
{
    if (index >= batch->config.count)
        return "";
    const struct lease *lease = &batch->envs[index].lease;
    if (farmer_is_inherited(batch->farmer))
        return lease->farm ? lease->farm->name : "";

    loop_lock(&batch->farmer->loop);
    const char *name = lease->farm ? farm_table_lasting_name(lease->farm) : "";
    loop_unlock(&batch->farmer->loop);
    return name;
}

enum farm_status farmer_batch_set_timeout(struct farmer_batch *batch, double timeout,
                                          struct farm_error *err)
{
    if (isnan(timeout))
        return farm_fail(err, FARM_EINVAL, "the timeout is not a number");
    enum farm_status status = farmer_check_usable(batch->farmer, err);
    if (status != FARM_OK)
        return status;
    loop_lock(&batch->farmer->loop);
    batch->config.acquire_timeout = clock_from_seconds(timeout);
    loop_unlock(&batch->farmer->loop);
    return FARM_OK;
}
