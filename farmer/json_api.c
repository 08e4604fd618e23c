/* The public calls whose arguments are JSON: calls on an env, and actions without a layout. */
#include "common/config/json_to_msgpack.h"
#include "common/msgpack/writer.h"
#include "farmer/batch_api.h"

/* ---- Calls ---- */

/* `request` is a packed [verb, name, args, kwargs]. It is freed. */
static enum farm_status run_call(struct farmer_batch *batch, const bool *mask,
                                 enum farm_status status, struct buffer *request,
                                 struct farm_error *err)
{
    struct farm_error unwanted;

    err = err ? err : &unwanted;
    if (status == FARM_OK)
        status = request->failed ? farm_out_of_memory(err) : api_check_open(batch, err);
    for (size_t i = 0; status == FARM_OK && i < farmer_batch_count(batch); i++) {
        if (mask && !mask[i])
            continue;
        struct buffer *argument = batch_stage(batch, i, OP_CALL, err);
        if (argument)
            pack_raw(argument, buffer_span(request));
        else
            status = err->status;
    }
    buffer_free(request);
    return status == FARM_OK ? api_run_staged(batch, err) : status;
}

static enum farm_status begin_request(struct buffer *request, const char *verb, const char *name,
                                      struct farm_error *err)
{
    if (!name)
        return farm_fail(err, FARM_EINVAL, "the name is NULL");
    pack_array(request, 4);
    pack_text(request, verb);
    pack_text(request, name);
    return FARM_OK;
}

static enum farm_status pack_arguments(const char *args, struct buffer *request,
                                       struct farm_error *err)
{
    size_t start = request->size;
    enum farm_status status = json_value_to_msgpack(args, "the call's arguments", request, err);

    if (status == FARM_OK &&
        wire_type_of((struct span){request->data + start, request->size - start}) != WIRE_ARRAY)
        return farm_fail(err, FARM_EINVAL,
                         "the call's arguments must be a JSON array, such as [3]");
    return status;
}

enum farm_status farmer_batch_call(struct farmer_batch *batch, const bool *mask, const char *name,
                                   const char *args, const char *kwargs, struct farm_error *err)
{
    struct buffer request = {0};
    enum farm_status status = begin_request(&request, "call", name, err);

    if (status == FARM_OK)
        status = pack_arguments(args ? args : "[]", &request, err);
    if (status == FARM_OK)
        status = json_to_msgpack(kwargs ? kwargs : "{}", "the call's keywords", &request, err);
    return run_call(batch, mask, status, &request, err);
}

enum farm_status farmer_batch_set_attr(struct farmer_batch *batch, const bool *mask,
                                       const char *name, const char *value, struct farm_error *err)
{
    struct buffer request = {0};
    enum farm_status status = begin_request(&request, "set", name, err);

    pack_array(&request, 1);
    if (status == FARM_OK)
        status = json_value_to_msgpack(value, "the attribute's value", &request, err);
    pack_map(&request, 0);
    return run_call(batch, mask, status, &request, err);
}

enum farm_status farmer_batch_render(struct farmer_batch *batch, const bool *mask,
                                     struct farm_error *err)
{
    struct buffer request = {0};
    enum farm_status status = begin_request(&request, "render", "render", err);

    pack_array(&request, 0);
    pack_map(&request, 0);
    return run_call(batch, mask, status, &request, err);
}

enum farm_status farmer_call(struct farmer_lease *lease, const char *name, const char *args,
                             const char *kwargs, const struct farmer_result **out,
                             struct farm_error *err)
{
    return api_give_result(
        lease, farmer_batch_call((struct farmer_batch *)lease, NULL, name, args, kwargs, err), out);
}

enum farm_status farmer_set_attr(struct farmer_lease *lease, const char *name, const char *value,
                                 struct farm_error *err)
{
    return farmer_batch_set_attr((struct farmer_batch *)lease, NULL, name, value, err);
}

enum farm_status farmer_render(struct farmer_lease *lease, const struct farmer_result **out,
                               struct farm_error *err)
{
    return api_give_result(lease, farmer_batch_render((struct farmer_batch *)lease, NULL, err),
                           out);
}

/* ---- Actions ---- */

static enum farm_status stage_action(struct farmer_batch *batch, size_t index, const char *json,
                                     struct farm_error *err)
{
    struct buffer plain = {0};
    struct buffer *argument = batch_stage(batch, index, OP_STEP, err);

    if (!argument)
        return err->status;
    enum farm_status status = json_value_to_msgpack(json, "the action", &plain, err);
    if (status == FARM_OK) {
        status =
            space_pack_typed(farmer_batch_action_space(batch), buffer_span(&plain), argument, err);
        if (status != FARM_OK)
            error_prefix(err, "the action was refused");
    }
    if (status != FARM_OK && farmer_batch_count(batch) > 1)
        error_prefix(err, "env %zu", index);
    buffer_free(&plain);
    return status;
}

enum farm_status farmer_batch_step_json(struct farmer_batch *batch, const char *const *actions,
                                        struct farm_error *err)
{
    struct farm_error unwanted;

    err = err ? err : &unwanted;
    enum farm_status status = api_check_open(batch, err);
    for (size_t i = 0; status == FARM_OK && i < farmer_batch_count(batch); i++)
        status = stage_action(batch, i, actions[i], err);
    if (status == FARM_OK)
        return api_run_staged(batch, err);
    batch_unstage(batch);
    return status;
}

enum farm_status farmer_step_json(struct farmer_lease *lease, const char *action,
                                  const struct farmer_result **out, struct farm_error *err)
{
    return api_give_result(lease,
                           farmer_batch_step_json((struct farmer_batch *)lease, &action, err), out);
}
