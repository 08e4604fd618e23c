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
    {"env_kwargs", read_kwargs, offsetof(struct batch_config, kwargs)},
    {"envs_per_worker", read_packing, offsetof(struct batch_config, packing)},
    {"autoreset", read_autoreset, offsetof(struct batch_config, autoreset)},
    {"on_fault", read_on_fault, offsetof(struct batch_config, on_fault)},
    {"fault_on", read_class_names, offsetof(struct batch_config, fault_on)},
    {"step_timeout", option_duration, offsetof(struct batch_config, step_timeout)},
    {"reset_timeout", option_duration, offsetof(struct batch_config, reset_timeout)},
    {"construct_timeout", option_duration, offsetof(struct batch_config, construct_timeout)},
    {"recycle_episodes", option_count, offsetof(struct batch_config, recycle_episodes)},
    {"recycle_steps", option_count, offsetof(struct batch_config, recycle_steps)},
    {"recycle_memory", option_size, offsetof(struct batch_config, recycle_memory)},
    {"replay_limit", option_size, offsetof(struct batch_config, replay_limit)},
    {"checkpoint_steps", option_count, offsetof(struct batch_config, checkpoint_steps)},
    {"spares", option_count, offsetof(struct batch_config, spares)},
    {"reuse", option_bool, offsetof(struct batch_config, reuse)},
};

/* Neighbours with equal code share one copy. */
static bool copy_codes(struct batch_config *config, const struct span *codes)
{
    size_t total = 0;

    INVARIANT(config->count > 0);

    for (size_t i = 0; i < config->count; i++)
        total += i && span_equal(codes[i], codes[i - 1]) ? 0 : codes[i].size;
    config->codes = calloc(config->count, sizeof *config->codes);
    if (!config->codes || !buffer_reserve(&config->code_bytes, total))
        return false;
    for (size_t i = 0; i < config->count; i++) {
        if (i == 0 || !span_equal(codes[i], codes[i - 1]))
            buffer_append(&config->code_bytes, codes[i].data, codes[i].size);
        const uint8_t *end = config->code_bytes.data + config->code_bytes.size;
        config->codes[i] = (struct span){end - codes[i].size, codes[i].size};
    }
    return true;
}

static enum farm_status check(const struct batch_config *config, struct farm_error *err)
{
    if (config->spares > MAX_BATCH - config->count)
        return farm_fail(err, FARM_EINVAL, "a batch has at most %d envs and spares", MAX_BATCH);
    if (config->single && (config->spares || config->on_fault == ON_FAULT_TRUNCATE))
        return farm_fail(err, FARM_EINVAL, "spares and on_fault \"truncate\" are for batches");
    if (config->on_fault == ON_FAULT_REPLAY && !config->replay_limit)
        return farm_fail(err, FARM_EINVAL, "replay_limit must be above 0");
    if (config->reuse && config->count > 1 && config->packing != 1)
        return farm_fail(err, FARM_EINVAL, "reuse needs a worker for each env: envs_per_worker=1");
    if (config->spares && config->codes && config->code_bytes.size != config->codes[0].size)
        return farm_fail(err, FARM_EINVAL,
                         "spares need one factory for all the envs, so that a spare can take the "
                         "place of any");
    return FARM_OK;
}

enum farm_status batch_config_read(const struct batch_request *request, struct batch_config *config,
                                   struct farm_error *err)
{
    if (!request->env || !request->env[0])
        return farm_fail(err, FARM_EINVAL, "no env is named");
    if (request->count < 1 || request->count > MAX_BATCH)
        return farm_fail(err, FARM_EINVAL, "a batch has 1 to %d envs, not %zu", MAX_BATCH,
                         request->count);
    if (isnan(request->timeout))
        return farm_fail(err, FARM_EINVAL, "the timeout is not a number");

    config->env = strdup(request->env);
    config->count = request->count;
    config->single = request->single;
    config->acquire_timeout = clock_from_seconds(request->timeout);
    config->packing = 1;
    config->replay_limit = DEFAULT_REPLAY_LIMIT;
    config->checkpoint_steps = DEFAULT_CHECKPOINT_STEPS;
    config->autoreset = request->single ? AUTORESET_DISABLED : AUTORESET_NEXT_STEP;
    config->on_fault = request->single ? ON_FAULT_RAISE : ON_FAULT_TRUNCATE;
    buffer_assign(&config->kwargs, request->kwargs);

    enum farm_status status =
        options_read(request->options, rules, sizeof rules / sizeof *rules, config, err);
    if (status != FARM_OK)
        return status;
    if (!config->env || config->kwargs.failed || config->fault_on.failed ||
        (request->codes && !copy_codes(config, request->codes)))
        return farm_out_of_memory(err);
    return check(config, err);
}

void batch_config_free(struct batch_config *config)
{
    free(config->env);
    free(config->codes);
    buffer_free(&config->kwargs);
    buffer_free(&config->fault_on);
    buffer_free(&config->code_bytes);
}

static void pack_timeout(struct buffer *out, const char *key, mono_ms timeout)
{
    if (timeout)
        pack_field_real(out, key, clock_to_seconds(timeout));
    else
        pack_field_raw(out, key, (struct span){NULL, 0});
}

void batch_config_pack_options(const struct batch_config *config, uint64_t packing,
                               struct buffer *out)
{
    pack_map(out, 13);
    pack_field_raw(out, "env_kwargs", buffer_span(&config->kwargs));
    pack_field_raw(out, "fault_on", buffer_span(&config->fault_on));
    pack_field_text(out, "autoreset", autoreset_name(config->autoreset));
    pack_field_bool(out, "start_records", batch_config_keeps_records(config));
    pack_field_uint(out, "checkpoint_steps",
                    config->on_fault == ON_FAULT_REPLAY ? config->checkpoint_steps : 0);
    pack_field_bool(out, "reuse", config->reuse);
    pack_timeout(out, "step_timeout", config->step_timeout);
    pack_timeout(out, "reset_timeout", config->reset_timeout);
    pack_timeout(out, "construct_timeout", config->construct_timeout);
    pack_field_uint(out, "recycle_episodes", config->recycle_episodes);
    pack_field_uint(out, "recycle_steps", config->recycle_steps);
    pack_field_uint(out, "recycle_memory", config->recycle_memory);
    if (packing == PACKING_AUTO)
        pack_field_text(out, "envs_per_worker", "auto");
    else
        pack_field_uint(out, "envs_per_worker", packing);
}
