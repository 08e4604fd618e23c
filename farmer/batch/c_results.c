#include "farmer/batch/c_results.h"

#include "farmer/core/env.h"

struct row {
    struct farmer_result result;
    struct buffer final_observation;
    struct buffer fault;
    struct buffer info;
};

struct layout {
    uint8_t *observations;
    size_t count;
    struct row rows[];
};

enum farm_status layout_attach(struct farmer_batch *batch, struct farm_error *err)
{
    const struct farmer_space *space = batch->observation_space;
    size_t count = batch->order.count;
    struct layout *layout = calloc(1, sizeof *layout + count * sizeof(struct row));

    batch->layout = layout;
    if (!layout || !(layout->observations = calloc(count, space->size + !space->size)))
        return farm_out_of_memory(err);
    layout->count = count;
    for (size_t i = 0; i < count && space->fixed; i++)
        layout->rows[i].result.observation = layout->observations + i * space->size;
    return FARM_OK;
}

void layout_free(struct layout *layout)
{
    if (!layout)
        return;
    for (size_t i = 0; i < layout->count; i++) {
        buffer_free(&layout->rows[i].final_observation);
        buffer_free(&layout->rows[i].fault);
        buffer_free(&layout->rows[i].info);
    }
    free(layout->observations);
    free(layout);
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

enum farm_status layout_publish(struct farmer_batch *batch, size_t index, struct farm_error *err)
{
    const struct farmer_space *space = batch->observation_space;
    struct member *member = &batch->members[index];
    const struct transition *transition = &member->episode.transition;
    struct row *row = &batch->layout->rows[index];

    if (!member->unpublished || member->phase != PHASE_FREE)
        return FARM_OK;
    member->unpublished = false;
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
    if (!space->fixed ||
        store_observations(space, row, transition,
                           batch->layout->observations + index * space->size, err) == FARM_OK)
        return FARM_OK;
    return farm_fail(err, FARM_EENV, "env %zu gave an observation outside its space: %s", index,
                     err ? err->message : "");
}

const struct farmer_result *farmer_batch_result(const struct farmer_batch *batch, size_t index)
{
    return batch->layout && index < batch->layout->count ? &batch->layout->rows[index].result
                                                         : NULL;
}

bool farmer_info_number(const struct farmer_result *result, const char *key, double *number)
{
    return value_as_number(wire_get((struct span){result->info, result->info_size}, key), number);
}
