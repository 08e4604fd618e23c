#include "farm/rpc/lease_options.h"

#include "common/msgpack/writer.h"
#include "farm/rpc/option_map.h"

enum option {
    /* These shape the env, so `reuse` needs them to be equal. */
    ENV_KWARGS,
    AUTORESET,
    START_RECORDS,
    CHECKPOINT_STEPS,
    FAULT_ON,
    CONSTRUCT_TIMEOUT,
    RESET_TIMEOUT,
    STEP_TIMEOUT,
    RECYCLE_EPISODES,
    RECYCLE_STEPS,
    RECYCLE_MEMORY,
    /* These do not. */
    ENVS_PER_WORKER,
    REUSE,
    WAIT,
    TOKEN,
    OPTION_COUNT
};

static bool is_map(struct span value)
{
    return wire_type_of(value) == WIRE_MAP;
}

static bool is_mode(struct span value)
{
    enum autoreset mode;
    return autoreset_from_name(wire_text(value), &mode);
}

static bool is_array(struct span value)
{
    return wire_type_of(value) == WIRE_ARRAY;
}

static bool is_positive(struct span value)
{
    return wire_real(value, 0) > 0;
}

static bool is_not_negative(struct span value)
{
    return wire_real(value, -1) >= 0;
}

static bool is_packing(struct span value)
{
    return wire_uint(value, 0) > 0 || span_is(wire_text(value), "auto");
}

static bool is_text(struct span value)
{
    return wire_text(value).size > 0;
}

static const struct option_rule rules[OPTION_COUNT] = {
    [ENV_KWARGS] = {"env_kwargs", is_map, "a map"},
    [AUTORESET] = {"autoreset", is_mode, "\"next_step\", \"same_step\" or \"disabled\""},
    [START_RECORDS] = {"start_records", option_is_bool, "true or false"},
    [CHECKPOINT_STEPS] = {"checkpoint_steps", option_is_count, "a whole number"},
    [FAULT_ON] = {"fault_on", is_array, "an array of class names"},
    [CONSTRUCT_TIMEOUT] = {"construct_timeout", is_positive, "seconds, above 0"},
    [RESET_TIMEOUT] = {"reset_timeout", is_positive, "seconds, above 0"},
    [STEP_TIMEOUT] = {"step_timeout", is_positive, "seconds, above 0"},
    [RECYCLE_EPISODES] = {"recycle_episodes", option_is_count, "a whole number"},
    [RECYCLE_STEPS] = {"recycle_steps", option_is_count, "a whole number"},
    [RECYCLE_MEMORY] = {"recycle_memory", option_is_count, "a whole number of bytes"},
    [ENVS_PER_WORKER] = {"envs_per_worker", is_packing, "a whole number above 0, or \"auto\""},
    [REUSE] = {"reuse", option_is_bool, "true or false"},
    [WAIT] = {"wait", is_not_negative, "seconds"},
    [TOKEN] = {"token", is_text, "text"},
};

static mono_ms shorter(mono_ms operators, struct span holders)
{
    return clock_min(operators, clock_from_seconds(wire_real(holders, -1)));
}

/* 0 is no limit. */
static uint64_t sooner(uint64_t operators, struct span packed)
{
    uint64_t holders = wire_uint(packed, 0);
    return holders && (!operators || holders < operators) ? holders : operators;
}

static void set_limits(const struct config *config, const struct span *values, struct terms *terms)
{
    for (int op = 0; op < OP_COUNT; op++)
        terms->limits[op] = shorter(config->reset_timeout, values[RESET_TIMEOUT]);
    terms->limits[OP_STEP] = shorter(config->step_timeout, values[STEP_TIMEOUT]);
    terms->limits[OP_MAKE] = shorter(config->construct_timeout, values[CONSTRUCT_TIMEOUT]);
    terms->limits[OP_CLOSE] = config->close_timeout;
    terms->recycle_episodes = sooner(config->recycle_episodes, values[RECYCLE_EPISODES]);
    terms->recycle_steps = sooner(config->recycle_steps, values[RECYCLE_STEPS]);
    terms->recycle_memory = sooner(config->recycle_memory, values[RECYCLE_MEMORY]);
}

enum farm_status terms_read(const struct config *config, size_t source, size_t count,
                            struct span options, struct terms *terms, struct buffer *identity,
                            struct farm_error *err)
{
    struct span values[OPTION_COUNT] = {0};
    enum farm_status status = options_sort(options, rules, OPTION_COUNT, values, err);
    if (status != FARM_OK)
        return status;

    struct reader kwargs = reader_of(values[ENV_KWARGS]);
    size_t packing = size_min(wire_uint(values[ENVS_PER_WORKER], 1), count);
    *terms = (struct terms){
        .source = source,
        .options = options,
        .plain = !read_map(&kwargs) && config->sources[source].kind != SOURCE_CODE,
        .reuse = wire_is_true(values[REUSE]),
        .workers = is_text(values[ENVS_PER_WORKER]) ? size_min(count, config->cpus)
                                                    : (count + packing - 1) / packing,
    };
    if (terms->reuse && terms->workers < count)
        return farm_fail(err, FARM_EINVAL, "reuse needs a worker for each env: envs_per_worker=1");
    set_limits(config, values, terms);
    for (int option = 0; terms->reuse && option < ENVS_PER_WORKER; option++)
        pack_raw(identity, values[option]);
    terms->identity = buffer_span(identity);
    return FARM_OK;
}

enum farm_status terms_find_source(const struct config *config, struct span name, size_t *source,
                                   struct farm_error *err)
{
    struct buffer offered = {0};
    char typed[128];

    for (*source = 0; *source < config->source_count; ++*source) {
        if (span_is(name, config->sources[*source].name))
            return FARM_OK;
    }
    if (span_is(name, CODE_ENV_NAME))
        return farm_fail(err, FARM_ENOENV,
                         "does not run a trainer's own code: it was started without --allow-code");
    for (size_t i = 0; i < config->source_count; i++) {
        bool code = config->sources[i].kind == SOURCE_CODE;
        buffer_printf(&offered, "%s%s", i ? ", " : "",
                      code ? "to run a trainer's own code" : config->sources[i].name);
    }
    span_copy_text(name, typed, sizeof typed);
    error_set(err, FARM_ENOENV, "does not offer \"%s\", but offers %s", typed,
              buffer_text(&offered));
    buffer_free(&offered);
    return FARM_ENOENV;
}
