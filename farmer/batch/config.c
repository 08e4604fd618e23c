#include "farmer/batch/config.h"

#include <math.h>
#include <strings.h>

#include "common/base/quote.h"
#include "common/config/json_to_msgpack.h"
#include "common/config/units.h"
#include "common/msgpack/writer.h"
#include "farmer/base/options.h"

#define DEFAULT_REPLAY_LIMIT ((uint64_t)16 << 20)
#define DEFAULT_CHECKPOINT_STEPS 256

static enum farm_status read_kwargs(const char *text, void *field, struct farm_error *err)
{
    buffer_clear(field);
    return json_value_pack_object(text, "the JSON", field, err);
}

static enum farm_status read_packing(const char *text, void *field, struct farm_error *err)
{
    *(uint64_t *)field = PACKING_AUTO;
    if (strcasecmp(text, "auto") == 0 ||
        units_parse_count(text, 1, MAX_BATCH, field, NULL) == FARM_OK)
        return FARM_OK;
    return farm_fail(err, FARM_EINVAL, "%s is neither \"auto\" nor a whole number from 1 to %d",
                     quote(text).text, MAX_BATCH);
}

static enum farm_status read_autoreset(const char *text, void *field, struct farm_error *err)
{
    if (autoreset_from_name(span_of_text(text), field))
        return FARM_OK;
    return farm_fail(err, FARM_EINVAL, "%s is not \"next_step\", \"same_step\" or \"disabled\"",
                     quote(text).text);
}

static enum farm_status read_on_fault(const char *text, void *field, struct farm_error *err)
{
    static const char *const names[] = {
        [ON_FAULT_TRUNCATE] = "truncate", [ON_FAULT_RAISE] = "raise", [ON_FAULT_REPLAY] = "replay"};

    for (int policy = 0; policy <= ON_FAULT_REPLAY; policy++) {
        *(enum on_fault *)field = (enum on_fault)policy;
        if (strcmp(text, names[policy]) == 0)
            return FARM_OK;
    }
    return farm_fail(err, FARM_EINVAL, "%s is not \"truncate\", \"raise\" or \"replay\"",
                     quote(text).text);
}

static enum farm_status read_class_names(const char *text, void *field, struct farm_error *err)
{
    size_t count = 0;
    (void)err;

    buffer_clear(field);
    size_t mark = pack_array_open(field);
    for (; *(text += strspn(text, ", ")); text += strcspn(text, ", "), count++)
        pack_str(field, (struct span){(const uint8_t *)text, strcspn(text, ", ")});
    pack_array_close(field, mark, count);
    return FARM_OK;
}

static const struct option_rule rules[] = {
    {"env_kwargs", read_kwargs, offsetof(struct order, kwargs)},
    {"envs_per_worker", read_packing, offsetof(struct order, packing)},
    {"autoreset", read_autoreset, offsetof(struct order, autoreset)},
    {"on_fault", read_on_fault, offsetof(struct order, on_fault)},
    {"fault_on", read_class_names, offsetof(struct order, fault_on)},
    {"step_timeout", option_duration, offsetof(struct order, step_timeout)},
    {"reset_timeout", option_duration, offsetof(struct order, reset_timeout)},
    {"construct_timeout", option_duration, offsetof(struct order, construct_timeout)},
    {"recycle_episodes", option_count, offsetof(struct order, recycle_episodes)},
    {"recycle_steps", option_count, offsetof(struct order, recycle_steps)},
    {"recycle_memory", option_size, offsetof(struct order, recycle_memory)},
    {"replay_limit", option_size, offsetof(struct order, replay_limit)},
    {"checkpoint_steps", option_count, offsetof(struct order, checkpoint_steps)},
    {"spares", option_count, offsetof(struct order, spares)},
    {"reuse", option_bool, offsetof(struct order, reuse)},
};

/* Neighbours with equal code share one copy. */
static bool copy_codes(struct order *order, const struct span *codes)
{
    size_t total = 0;

    INVARIANT(order->count > 0);

    for (size_t i = 0; i < order->count; i++)
        total += i && span_equal(codes[i], codes[i - 1]) ? 0 : codes[i].size;
    order->codes = calloc(order->count, sizeof *order->codes);
    if (!order->codes || !buffer_reserve(&order->code_bytes, total))
        return false;
    for (size_t i = 0; i < order->count; i++) {
        if (i == 0 || !span_equal(codes[i], codes[i - 1]))
            buffer_append(&order->code_bytes, codes[i].data, codes[i].size);
        const uint8_t *end = order->code_bytes.data + order->code_bytes.size;
        order->codes[i] = (struct span){end - codes[i].size, codes[i].size};
    }
    return true;
}

static enum farm_status check(const struct order *order, struct farm_error *err)
{
    if (order->spares > MAX_BATCH - order->count)
        return farm_fail(err, FARM_EINVAL, "a batch has at most %d envs and spares", MAX_BATCH);
    if (order->single && (order->spares || order->on_fault == ON_FAULT_TRUNCATE))
        return farm_fail(err, FARM_EINVAL, "spares and on_fault \"truncate\" are for batches");
    if (order->on_fault == ON_FAULT_REPLAY && !order->replay_limit)
        return farm_fail(err, FARM_EINVAL, "replay_limit must be above 0");
    if (order->reuse && order->count > 1 && order->packing != 1)
        return farm_fail(err, FARM_EINVAL, "reuse needs a worker for each env: envs_per_worker=1");
    if (order->spares && order->codes && order->code_bytes.size != order->codes[0].size)
        return farm_fail(err, FARM_EINVAL,
                         "spares need one factory for all the envs, so that a spare can take the "
                         "place of any");
    return FARM_OK;
}

enum farm_status order_read(const struct batch_request *request, struct order *order,
                            struct farm_error *err)
{
    if (!request->env || !request->env[0])
        return farm_fail(err, FARM_EINVAL, "no env is named");
    if (request->count < 1 || request->count > MAX_BATCH)
        return farm_fail(err, FARM_EINVAL, "a batch has 1 to %d envs, not %zu", MAX_BATCH,
                         request->count);
    if (isnan(request->timeout))
        return farm_fail(err, FARM_EINVAL, "the timeout is not a number");

    order->env = strdup(request->env);
    order->count = request->count;
    order->single = request->single;
    order->acquire_timeout = clock_from_seconds(request->timeout);
    order->packing = 1;
    order->replay_limit = DEFAULT_REPLAY_LIMIT;
    order->checkpoint_steps = DEFAULT_CHECKPOINT_STEPS;
    order->autoreset = request->single ? AUTORESET_DISABLED : AUTORESET_NEXT_STEP;
    order->on_fault = request->single ? ON_FAULT_RAISE : ON_FAULT_TRUNCATE;
    buffer_assign(&order->kwargs, request->kwargs);

    enum farm_status status =
        options_read(request->options, rules, sizeof rules / sizeof *rules, order, err);
    if (status != FARM_OK)
        return status;
    if (!order->env || order->kwargs.failed || order->fault_on.failed ||
        (request->codes && !copy_codes(order, request->codes)))
        return farm_out_of_memory(err);
    return check(order, err);
}

void order_free(struct order *order)
{
    free(order->env);
    free(order->codes);
    buffer_free(&order->kwargs);
    buffer_free(&order->fault_on);
    buffer_free(&order->code_bytes);
}

static void pack_timeout(struct buffer *out, const char *key, mono_ms timeout)
{
    if (timeout)
        pack_field_real(out, key, clock_to_seconds(timeout));
    else
        pack_field_raw(out, key, (struct span){NULL, 0});
}

void order_pack_options(const struct order *order, uint64_t packing, struct buffer *out)
{
    pack_map(out, 13);
    pack_field_raw(out, "env_kwargs", buffer_span(&order->kwargs));
    pack_field_raw(out, "fault_on", buffer_span(&order->fault_on));
    pack_field_text(out, "autoreset", autoreset_name(order->autoreset));
    pack_field_bool(out, "start_records", order_keeps_records(order));
    pack_field_uint(out, "checkpoint_steps",
                    order->on_fault == ON_FAULT_REPLAY ? order->checkpoint_steps : 0);
    pack_field_bool(out, "reuse", order->reuse);
    pack_timeout(out, "step_timeout", order->step_timeout);
    pack_timeout(out, "reset_timeout", order->reset_timeout);
    pack_timeout(out, "construct_timeout", order->construct_timeout);
    pack_field_uint(out, "recycle_episodes", order->recycle_episodes);
    pack_field_uint(out, "recycle_steps", order->recycle_steps);
    pack_field_uint(out, "recycle_memory", order->recycle_memory);
    if (packing == PACKING_AUTO)
        pack_field_text(out, "envs_per_worker", "auto");
    else
        pack_field_uint(out, "envs_per_worker", packing);
}
