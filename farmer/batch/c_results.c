#include "farmer/batch/c_results.h"

#include "common/msgpack/typed_value.h"
#include "farmer/batch/internal.h"

struct row {
    struct farmer_result result; /* It comes first, so that it leads to its row. */
    const struct farmer_batch *batch;
    size_t index;
    uint64_t
        transitions; /* The env's count of them, when the result was last brought up to date. */
    struct buffer final_observation;
    struct buffer fault;
    struct buffer info;
    struct buffer reward_data;
    struct buffer reward_dims;
    struct farmer_array reward_array;
};

struct c_results {
    uint8_t *observations;
    size_t count;
    struct row rows[];
};

enum farm_status c_results_attach(struct farmer_batch *batch, struct farm_error *err)
{
    const struct farmer_space *space = batch->observation_space;
    size_t count = batch->config.count;

    if (wire_get(batch_description(batch, 0), "object").size)
        return farm_fail(err, FARM_EINVAL,
                         "%s is a Python object without spaces, so C cannot use it; lease it with "
                         "Python's Farmer.acquire",
                         batch->config.env);
    struct span game = wire_get(batch_description(batch, 0), "game");
    if (game.size && wire_is_nil(wire_get(game, "possible_agents")))
        return farm_fail(err, FARM_EINVAL,
                         "%s is a game without possible_agents, so it has no layout for C; lease "
                         "it with Python's Farmer.acquire",
                         batch->config.env);
    struct c_results *c_results = calloc(1, sizeof *c_results + count * sizeof(struct row));
    if (!c_results || !(c_results->observations = calloc(count, space->size + !space->size))) {
        free(c_results);
        return farm_out_of_memory(err);
    }
    batch->c_results = c_results;
    c_results->count = count;
    for (size_t i = 0; i < count; i++) {
        c_results->rows[i] = (struct row){.batch = batch, .index = i};
        if (space->fixed)
            c_results->rows[i].result.observation = c_results->observations + i * space->size;
    }
    return FARM_OK;
}

bool c_results_are_attached(const struct farmer_batch *batch)
{
    return batch->c_results != NULL;
}

void c_results_free(struct c_results *c_results)
{
    if (!c_results)
        return;
    for (size_t i = 0; i < c_results->count; i++) {
        buffer_free(&c_results->rows[i].final_observation);
        buffer_free(&c_results->rows[i].fault);
        buffer_free(&c_results->rows[i].info);
        buffer_free(&c_results->rows[i].reward_data);
        buffer_free(&c_results->rows[i].reward_dims);
    }
    free(c_results->observations);
    free(c_results);
}

static enum farm_status store_observations(const struct farmer_space *space, struct row *row,
                                           const struct transition *transition, uint8_t *place,
                                           struct farm_error *err)
{
    enum farm_status status = space_store(space, transition->observation, place, err);

    if (status != FARM_OK || !transition->final_observation.size)
        return status;
    if (!buffer_reserve(&row->final_observation, space->size))
        return farm_out_of_memory(err);
    row->result.final_observation = row->final_observation.data;
    return space_store(space, transition->final_observation, row->final_observation.data, err);
}

/* False if memory ran out. */
static bool store_reward_array(struct row *row, struct span packed)
{
    struct typed_array array;

    if (!packed.size || !value_read_array(packed, &array))
        return true;
    buffer_assign(&row->reward_data,
                  (struct span){array.data, array.count * dtype_size(array.dtype)});
    buffer_assign(&row->reward_dims,
                  (struct span){(const uint8_t *)array.dims, array.rank * sizeof *array.dims});
    row->reward_array = (struct farmer_array){row->reward_data.data, array.dtype, array.count,
                                              array.rank, (const void *)row->reward_dims.data};
    row->result.reward_array = &row->reward_array;
    return !row->reward_data.failed && !row->reward_dims.failed;
}

enum farm_status c_results_publish(struct farmer_batch *batch, size_t index, struct farm_error *err)
{
    const struct farmer_space *space = batch->observation_space;
    const struct batch_env *env = &batch->envs[index];
    const struct episode *episode = &env->core.episode;
    const struct transition *transition = &episode->transition;
    struct row *row = &batch->c_results->rows[index];

    if (env->phase != PHASE_FREE || row->transitions == episode->transitions)
        return FARM_OK;
    row->transitions = episode->transitions;
    buffer_assign(&row->fault,
                  transition->fault.size ? wire_text(transition->fault) : transition->fault);
    buffer_assign(&row->info, transition->info);
    row->result = (struct farmer_result){.observation = row->result.observation,
                                         .reward = transition->reward,
                                         .terminated = transition->terminated,
                                         .truncated = transition->truncated,
                                         .fault = row->fault.size ? buffer_text(&row->fault) : NULL,
                                         .info = row->info.data,
                                         .info_size = row->info.size};
    if (!store_reward_array(row, transition->reward_array))
        return farm_out_of_memory(err);
    if (!space->fixed ||
        store_observations(space, row, transition,
                           batch->c_results->observations + index * space->size, err) == FARM_OK)
        return FARM_OK;
    return farm_fail(err, FARM_EENV, "env %zu gave an observation outside its space: %s", index,
                     err ? err->message : "");
}

const struct farmer_result *farmer_batch_result(const struct farmer_batch *batch, size_t index)
{
    return batch->c_results && index < batch->c_results->count
               ? &batch->c_results->rows[index].result
               : NULL;
}

static struct farmer_value value_in(const struct farmer_space *space, struct span packed)
{
    return (struct farmer_value){packed.data, packed.size, space};
}

struct farmer_value farmer_result_value(const struct farmer_result *result, enum farmer_part part)
{
    const struct row *row = (const struct row *)result;
    const struct batch_env *env = row ? &row->batch->envs[row->index] : NULL;

    if (!env || env->phase != PHASE_FREE)
        return (struct farmer_value){0};
    const struct farmer_space *space = row->batch->observation_space;
    const struct transition *transition = &env->core.episode.transition;
    switch (part) {
    case FARMER_OBSERVATION:
        return value_in(space, transition->observation);
    case FARMER_INFO:
        return value_in(NULL, transition->info);
    case FARMER_FINAL_OBSERVATION:
        return value_in(space, transition->final_observation);
    case FARMER_FINAL_INFO:
        return value_in(NULL, transition->final_info);
    case FARMER_RETURNED:
        if (env->core.operation.op == OP_CALL && env->core.status == FARM_OK)
            return value_in(NULL, batch_value(row->batch, row->index));
    }
    return (struct farmer_value){0};
}

bool farmer_info_number(const struct farmer_result *result, const char *key, double *number)
{
    return value_as_number(wire_get((struct span){result->info, result->info_size}, key), number);
}
