#include "farmer/batch/shards.h"

#include "common/protocol/shard.h"
#include "farmer/base/spaces_hash.h"

static enum farm_status check_likeness(struct farmer_batch *batch, struct span description,
                                       struct farm_error *err)
{
    enum autoreset mode;

    if (!shard_rows(description) ||
        !autoreset_from_name(wire_text(wire_get(description, "autoreset")), &mode))
        return farm_fail(err, FARM_EPROTOCOL, "it was asked for a vector env, and built none");
    if (!batch->model.is_known) {
        batch->policy.autoreset = mode;
        return FARM_OK;
    }
    if (spaces_hash(description) != batch->model.spaces_hash)
        return farm_fail(err, FARM_ECONFIG,
                         "the shards differ in their single observation or action spaces");
    if (mode != batch->policy.autoreset)
        return farm_fail(err, FARM_ECONFIG, "the shards differ in their autoreset modes: %s and %s",
                         autoreset_name(batch->policy.autoreset), autoreset_name(mode));
    return FARM_OK;
}

static enum farm_status note_layout(struct shard_layout *shard, struct span description,
                                    struct farm_error *err)
{
    space_free(shard->observations);
    enum farm_status status =
        shard_parse_space(description, "observation_space", &shard->observations, err);
    if (status == FARM_OK)
        status = shard_parse_space(description, "action_space", &shard->actions, err);
    if (status == FARM_OK)
        shard->rows = shard_rows(description);
    return status;
}

enum farm_status shard_check_description(struct batch_env *env, struct span description,
                                         struct farm_error *err)
{
    struct shard_layout *shard = &env->batch->envs[env->index].shard;
    enum farm_status status = check_likeness(env->batch, description, err);

    if (status != FARM_OK)
        return status;
    if (!shard->rows)
        return note_layout(shard, description, err);
    if (shard_rows(description) != shard->rows)
        return farm_fail(err, FARM_ECONFIG, "its shard has %zu rows, and replaces one of %zu",
                         shard_rows(description), shard->rows);
    return FARM_OK;
}
