/* The public calls on batches and single leases, in terms of packed values. */
#include "farmer/batch_api.h"

#include "common/config/json_to_msgpack.h"
#include "common/msgpack/writer.h"
#include "farmer/batch/c_results.h"
#include "farmer/batch/clone.h"
#include "farmer/batch/completions.h"

static enum farm_status acquire(struct farmer *farmer, const struct batch_request *request,
                                struct farmer_batch **out, struct farm_error *err)
{
    enum farm_status status = batch_open(farmer, request, out, NULL, err);

    if (status == FARM_OK)
        status = c_results_attach(*out, err);
    if (status != FARM_OK) {
        farmer_batch_release(*out);
        *out = NULL;
    }
    return status;
}

enum farm_status farmer_batch_acquire(struct farmer *farmer, const char *env, size_t count,
                                      double timeout, const struct farmer_option *options,
                                      struct farmer_batch **out, struct farm_error *err)
{
    struct batch_request request = {
        .env = env, .count = count, .timeout = timeout, .options = options};
    return acquire(farmer, &request, out, err);
}

enum farm_status api_check_open(const struct farmer_batch *batch, struct farm_error *err)
{
    return c_results_are_attached(batch)
               ? FARM_OK
               : farm_fail(err, FARM_EINVAL, "its acquire has failed, or has not been finished");
}

enum farm_status api_collect(struct farmer_batch *batch, double timeout, struct farm_error *err)
{
    enum farm_status status = batch_collect_all(batch, timeout, err);

    for (size_t i = 0; i < farmer_batch_count(batch); i++) {
        enum farm_status shown = c_results_publish(batch, i, status == FARM_OK ? err : NULL);
        status = status == FARM_OK ? shown : status;
    }
    return status;
}

enum farm_status api_run_staged(struct farmer_batch *batch, struct farm_error *err)
{
    enum farm_status status = batch_submit(batch, BATCH_LOCK_STEP, err);

    if (status != FARM_OK)
        return status;
    return completions_have_adopted(batch) ? completions_watch_adopted(batch, err)
                                           : api_collect(batch, FARMER_FOREVER, err);
}

/* A batch of a queue may not wait, so what it has pending makes the staging fail instead. */
static enum farm_status drop_pending(struct farmer_batch *batch, struct farm_error *err)
{
    return completions_have_adopted(batch) ? api_check_open(batch, err) : batch_drain(batch, err);
}

static void pack_seed(struct buffer *out, const uint64_t *seed)
{
    if (seed)
        pack_uint(out, *seed);
    else
        pack_nil(out);
}

static bool stage_reset(struct farmer_batch *batch, size_t index, const uint64_t *seed,
                        struct span options, struct farm_error *err)
{
    struct buffer *argument = batch_stage(batch, index, OP_RESET, err);

    if (!argument)
        return false;
    pack_array(argument, 2);
    pack_seed(argument, seed);
    pack_raw(argument, options);
    return true;
}

enum farm_status farmer_batch_reset(struct farmer_batch *batch, const uint64_t *seeds,
                                    const bool *mask, const char *options, struct farm_error *err)
{
    struct farm_error unwanted;
    struct buffer packed = {0};

    err = err ? err : &unwanted;
    enum farm_status status =
        options ? json_to_msgpack(options, "the reset's options", &packed, err) : FARM_OK;
    if (status == FARM_OK)
        status = drop_pending(batch, err);
    for (size_t i = 0; i < farmer_batch_count(batch) && status == FARM_OK; i++) {
        if ((!mask || mask[i]) &&
            !stage_reset(batch, i, seeds ? &seeds[i] : NULL, buffer_span(&packed), err))
            status = err->status;
    }
    buffer_free(&packed);
    return status == FARM_OK ? api_run_staged(batch, err) : status;
}

/* `indices` may be NULL, for the first `count` envs. */
static enum farm_status stage_steps(struct farmer_batch *batch, const size_t *indices, size_t count,
                                    const void *actions, size_t size, struct farm_error *err)
{
    const struct farmer_space *space = farmer_batch_action_space(batch);
    struct farm_error unwanted;

    err = err ? err : &unwanted;
    if (api_check_open(batch, err) != FARM_OK)
        return err->status;
    if (!space->fixed)
        return farm_fail(err, FARM_EINVAL,
                         "the action space has no fixed layout, so give its actions as JSON");
    if (count > farmer_batch_count(batch) || size != count * space->size || (size && !actions))
        return farm_fail(err, FARM_EINVAL,
                         "the actions have %zu bytes, but %zu of %zu each are due",
                         actions ? size : 0, count, space->size);
    for (size_t i = 0; i < count; i++) {
        struct buffer *argument = batch_stage(batch, indices ? indices[i] : i, OP_STEP, err);
        if (!argument)
            return err->status;
        space_pack_value(space, (const char *)actions + i * space->size, argument);
    }
    return FARM_OK;
}

enum farm_status farmer_batch_step(struct farmer_batch *batch, const void *actions, size_t size,
                                   struct farm_error *err)
{
    enum farm_status status =
        stage_steps(batch, NULL, farmer_batch_count(batch), actions, size, err);
    return status == FARM_OK ? api_run_staged(batch, err) : status;
}

enum farm_status farmer_batch_send(struct farmer_batch *batch, const size_t *indices, size_t count,
                                   const void *actions, size_t size, struct farm_error *err)
{
    enum farm_status status = stage_steps(batch, indices, count, actions, size, err);

    if (status == FARM_OK)
        status = batch_submit(batch, BATCH_FIRST_READY, err);
    if (status == FARM_OK && completions_have_adopted(batch))
        status = completions_watch_adopted(batch, err);
    return status;
}

enum farm_status farmer_batch_recv(struct farmer_batch *batch, size_t *indices, size_t count,
                                   double timeout, struct farm_error *err)
{
    enum farm_status status = batch_collect_first(batch, indices, count, timeout, err);
    struct span details;

    if (status != FARM_OK) {
        if (count && !batch_failure(batch, &indices[0], &details))
            indices[0] = SIZE_MAX;
        return status;
    }
    for (size_t i = 0; i < count; i++) {
        enum farm_status shown =
            c_results_publish(batch, indices[i], status == FARM_OK ? err : NULL);
        status = status == FARM_OK ? shown : status;
    }
    return status;
}

enum farm_status farmer_batch_snapshot(const struct farmer_batch *batch, size_t index, void **data,
                                       size_t *size, struct farm_error *err)
{
    struct buffer snapshot = {0};
    enum farm_status status = batch_snapshot(batch, index, &snapshot, err);

    if (status != FARM_OK)
        buffer_free(&snapshot);
    *data = snapshot.data;
    *size = snapshot.size;
    return status;
}

enum farm_status farmer_batch_restore(struct farmer_batch *batch, const void *const *data,
                                      const size_t *sizes, const uint64_t *seeds,
                                      struct farm_error *err)
{
    struct farm_error unwanted;

    err = err ? err : &unwanted;
    enum farm_status status = drop_pending(batch, err);
    for (size_t i = 0; i < farmer_batch_count(batch) && status == FARM_OK; i++) {
        if (!data[i])
            continue;
        struct buffer *argument = batch_stage(batch, i, OP_RESTORE, err);
        if (!argument)
            return err->status;
        pack_array(argument, 2);
        pack_bin(argument, data[i], sizes[i]);
        pack_seed(argument, seeds ? &seeds[i] : NULL);
    }
    return status == FARM_OK ? api_run_staged(batch, err) : status;
}

/* A lease is a batch of one, under a type of its own. */

enum farm_status farmer_acquire(struct farmer *farmer, const char *env, double timeout,
                                const struct farmer_option *options, struct farmer_lease **out,
                                struct farm_error *err)
{
    struct batch_request request = {
        .env = env, .count = 1, .timeout = timeout, .single = true, .options = options};
    struct farmer_batch *batch;
    enum farm_status status = acquire(farmer, &request, &batch, err);

    *out = (struct farmer_lease *)batch;
    return status;
}

enum farm_status farmer_try_acquire(struct farmer *farmer, const char *env,
                                    const struct farmer_option *options, struct farmer_lease **out,
                                    struct farm_error *err)
{
    return farmer_acquire(farmer, env, 0, options, out, err);
}

const struct farmer_space *farmer_observation_space(const struct farmer_lease *lease)
{
    return farmer_batch_observation_space((const struct farmer_batch *)lease);
}

const struct farmer_space *farmer_action_space(const struct farmer_lease *lease)
{
    return farmer_batch_action_space((const struct farmer_batch *)lease);
}

const char *farmer_lease_farm(const struct farmer_lease *lease)
{
    return farmer_batch_farm((const struct farmer_batch *)lease, 0);
}

uint64_t farmer_lease_counter(const struct farmer_lease *lease, const char *name)
{
    return farmer_batch_counter((const struct farmer_batch *)lease, name);
}

enum farm_status api_give_result(const struct farmer_lease *lease, enum farm_status status,
                                 const struct farmer_result **out)
{
    const struct farmer_batch *batch = (const struct farmer_batch *)lease;

    if (out)
        *out = status == FARM_OK && !batch_pending(batch) ? farmer_batch_result(batch, 0) : NULL;
    return status;
}

enum farm_status farmer_reset(struct farmer_lease *lease, const uint64_t *seed, const char *options,
                              const struct farmer_result **out, struct farm_error *err)
{
    return api_give_result(
        lease, farmer_batch_reset((struct farmer_batch *)lease, seed, NULL, options, err), out);
}

enum farm_status farmer_step(struct farmer_lease *lease, const void *action, size_t size,
                             const struct farmer_result **out, struct farm_error *err)
{
    return api_give_result(lease,
                           farmer_batch_step((struct farmer_batch *)lease, action, size, err), out);
}

enum farm_status farmer_snapshot(const struct farmer_lease *lease, void **data, size_t *size,
                                 struct farm_error *err)
{
    return farmer_batch_snapshot((const struct farmer_batch *)lease, 0, data, size, err);
}

enum farm_status farmer_restore(struct farmer_lease *lease, const void *data, size_t size,
                                const uint64_t *seed, const struct farmer_result **out,
                                struct farm_error *err)
{
    enum farm_status status =
        data ? farmer_batch_restore((struct farmer_batch *)lease, &data, &size, seed, err)
             : farm_fail(err, FARM_EINVAL, "the snapshot is NULL");
    return api_give_result(lease, status, out);
}

enum farm_status farmer_clone(struct farmer_lease *lease, size_t count, double timeout,
                              struct farmer_lease **out, struct farm_error *err)
{
    struct farmer_batch *parent = (struct farmer_batch *)lease;
    enum farm_status status = batch_begin_clone(parent, count, timeout, err);

    if (status != FARM_OK)
        return status;
    struct farmer_batch **clones = (struct farmer_batch **)calloc(count, sizeof(void *));
    if (!clones) {
        batch_cancel_clone(parent);
        return farm_out_of_memory(err);
    }
    status = batch_collect_clone(parent, clones, err);
    for (size_t i = 0; i < count && status == FARM_OK; i++)
        status = c_results_attach(clones[i], err);
    for (size_t i = 0; i < count; i++) {
        if (status == FARM_OK)
            out[i] = (struct farmer_lease *)clones[i];
        else
            farmer_batch_release(clones[i]);
    }
    free((void *)clones);
    return status;
}

void farmer_release(struct farmer_lease *lease)
{
    farmer_batch_release((struct farmer_batch *)lease);
}
