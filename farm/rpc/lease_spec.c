#include "farm/rpc/lease_spec.h"

#include "common/protocol/lease_options.h"

static mono_ms shorter(mono_ms operators, struct span holders)
{
    return clock_min(operators, clock_from_seconds(wire_real(holders, -1)));
}

/* The lower of the operator's limit and the holder's, where 0 means no limit. */
static uint64_t sooner(uint64_t operators, struct span packed)
{
    uint64_t holders = wire_uint(packed, 0);
    return holders && (!operators || holders < operators) ? holders : operators;
}

static void set_limits(const struct config *config, const struct span *values,
                       struct lease_spec *spec)
{
    for (int op = 0; op < OP_COUNT; op++)
        spec->limits[op] = shorter(config->reset_timeout, values[OPTION_RESET_TIMEOUT]);
    spec->limits[OP_STEP] = shorter(config->step_timeout, values[OPTION_STEP_TIMEOUT]);
    spec->limits[OP_MAKE] = shorter(config->construct_timeout, values[OPTION_CONSTRUCT_TIMEOUT]);
    spec->limits[OP_CLOSE] = config->close_timeout;
    spec->recycle_episodes = sooner(config->recycle_episodes, values[OPTION_RECYCLE_EPISODES]);
    spec->recycle_steps = sooner(config->recycle_steps, values[OPTION_RECYCLE_STEPS]);
    spec->recycle_memory = sooner(config->recycle_memory, values[OPTION_RECYCLE_MEMORY]);
}

/* A scratch folder belongs to a process, so a confined lease has a new worker to itself. */
static enum farm_status check_confined(const struct span *values, struct farm_error *err)
{
    if (wire_is_true(values[OPTION_REUSE]))
        return farm_fail(err, FARM_EINVAL,
                         "reuse=True would pass one lease's files to the next, and the farm "
                         "confines its leases; leave it out");
    if (wire_uint(values[OPTION_ENVS_PER_WORKER], 1) > 1)
        return farm_fail(err, FARM_EINVAL,
                         "envs_per_worker above 1 would let leases read each other's files, and "
                         "the farm confines its leases; leave it out, or pass \"auto\"");
    return FARM_OK;
}

static enum farm_status check_clone_options(const struct config *config, const struct span *values,
                                            struct farm_error *err)
{
    if (config->confine)
        return farm_fail(err, FARM_EINVAL,
                         "the farm confines its leases, and a fork would share its parent's files");
    for (size_t i = 0; i < LEASE_OPTION_COUNT; i++) {
        if (i != OPTION_PARENT && i != OPTION_WAIT && i != OPTION_TOKEN && !wire_is_nil(values[i]))
            return farm_fail(err, FARM_EINVAL, "a clone has its parent's options: leave out %s",
                             lease_options[i].name);
    }
    return FARM_OK;
}

enum farm_status lease_spec_read(const struct config *config, size_t source, size_t count,
                                 struct span options, struct lease_spec *spec,
                                 struct buffer *reuse_key, struct farm_error *err)
{
    struct span values[LEASE_OPTION_COUNT] = {0};
    enum farm_status status =
        option_map_read(options, lease_options, LEASE_OPTION_COUNT, values, err);
    if (status == FARM_OK && config->confine)
        status = check_confined(values, err);
    if (status == FARM_OK && !wire_is_nil(values[OPTION_PARENT]))
        status = check_clone_options(config, values, err);
    if (status != FARM_OK)
        return status;

    struct reader kwargs = reader_of(values[OPTION_ENV_KWARGS]);
    size_t packing = size_min(wire_uint(values[OPTION_ENVS_PER_WORKER], 1), count);
    bool is_auto = wire_text(values[OPTION_ENVS_PER_WORKER]).size > 0;
    bool worker_per_cpu = is_auto && !config->confine;
    *spec = (struct lease_spec){
        .source = source,
        .options = options,
        .has_default_spaces = !read_map(&kwargs) && wire_is_nil(values[OPTION_VECTOR_ENV]) &&
                              config->sources[source].kind != SOURCE_CODE,
        .reuse = wire_is_true(values[OPTION_REUSE]),
        .workers = worker_per_cpu ? size_min(count, config->cpus) : (count + packing - 1) / packing,
    };
    if (spec->reuse && spec->workers < count)
        return farm_fail(err, FARM_EINVAL, "reuse needs a worker for each env: envs_per_worker=1");
    set_limits(config, values, spec);
    if (spec->reuse)
        lease_options_pack_reuse_key(values, reuse_key);
    spec->reuse_key = buffer_span(reuse_key);
    return FARM_OK;
}

enum farm_status lease_spec_find_source(const struct config *config, struct span name,
                                        size_t *source, struct farm_error *err)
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
