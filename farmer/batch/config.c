#include "farmer/batch/config.h"

#include <math.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/msgpack/writer.h"

#define DEFAULT_REPLAY_LIMIT ((uint64_t)16 << 20)
#define DEFAULT_CHECKPOINT_STEPS 256

static struct span value_of(const struct batch_config *config, enum lease_option option)
{
    return buffer_span(&config->values[option]);
}

static mono_ms timeout_of(const struct batch_config *config, enum lease_option option)
{
    return clock_from_seconds(wire_real(value_of(config, option), 0));
}

/* Fills the fields from the values, with the defaults. An option that is only passed on to the farm
 * needs no field. */
static void decode_values(struct batch_config *config)
{
    struct span packing = value_of(config, OPTION_ENVS_PER_WORKER);
    enum on_fault usual = config->single ? ON_FAULT_RAISE : ON_FAULT_TRUNCATE;

    buffer_assign(&config->kwargs, value_of(config, OPTION_ENV_KWARGS));
    buffer_assign(&config->fault_on, value_of(config, OPTION_FAULT_ON));
    config->packing = wire_text(packing).size ? PACKING_AUTO : wire_uint(packing, 1);
    if (!autoreset_from_name(wire_text(value_of(config, OPTION_AUTORESET)), &config->autoreset))
        config->autoreset = config->single ? AUTORESET_DISABLED : AUTORESET_NEXT_STEP;
    config->on_fault = (enum on_fault)wire_uint(value_of(config, OPTION_ON_FAULT), usual);
    config->step_timeout = timeout_of(config, OPTION_STEP_TIMEOUT);
    config->reset_timeout = timeout_of(config, OPTION_RESET_TIMEOUT);
    config->construct_timeout = timeout_of(config, OPTION_CONSTRUCT_TIMEOUT);
    config->recycle_episodes = wire_uint(value_of(config, OPTION_RECYCLE_EPISODES), 0);
    config->recycle_steps = wire_uint(value_of(config, OPTION_RECYCLE_STEPS), 0);
    config->recycle_memory = wire_uint(value_of(config, OPTION_RECYCLE_MEMORY), 0);
    config->replay_limit = wire_uint(value_of(config, OPTION_REPLAY_LIMIT), DEFAULT_REPLAY_LIMIT);
    config->checkpoint_steps =
        wire_uint(value_of(config, OPTION_CHECKPOINT_STEPS), DEFAULT_CHECKPOINT_STEPS);
    config->spares = wire_uint(value_of(config, OPTION_SPARES), 0);
    config->reuse = wire_is_true(value_of(config, OPTION_REUSE));
    config->snapshots =
        config->on_fault == ON_FAULT_REPLAY || wire_is_true(value_of(config, OPTION_SNAPSHOTS));
}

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

static enum farm_status check_shards(const struct batch_config *config, struct farm_error *err)
{
    if (config->shards != (value_of(config, OPTION_VECTOR_ENV).size > 0))
        return farm_fail(err, FARM_EINVAL, "vector_env is only for Python's vector envs of shards");
    if (!config->shards)
        return FARM_OK;
    if (config->snapshots)
        return farm_fail(
            err, FARM_EINVAL,
            "a shard cannot have on_fault \"replay\" or snapshots: a vector env's state cannot be "
            "saved");
    if (config->recycle_episodes || config->recycle_steps || config->recycle_memory)
        return farm_fail(err, FARM_EINVAL,
                         "a shard cannot have recycle_episodes, recycle_steps or recycle_memory: "
                         "its rows are never all between episodes");
    if (config->packing != 1)
        return farm_fail(err, FARM_EINVAL,
                         "a shard cannot have envs_per_worker: it has a worker to itself");
    return FARM_OK;
}

static bool map_shared_data(struct batch_config *config, const struct batch_request *request)
{
    struct shared_data *shared = &config->shared_data;
    struct stat file;

    if (fstat(request->shared_data_fd, &file) != 0)
        return false;
    void *data =
        mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, request->shared_data_fd, 0);
    if (data == MAP_FAILED)
        return false;
    shared->content = (struct span){data, (size_t)file.st_size};
    span_copy_text(span_of_text(request->shared_data_name), shared->name.text,
                   sizeof shared->name.text);
    return true;
}

static enum farm_status check(const struct batch_config *config, struct farm_error *err)
{
    if (config->spares > MAX_BATCH - config->count)
        return farm_fail(err, FARM_EINVAL, "a batch has at most %d envs and spares", MAX_BATCH);
    if (config->single && (config->spares || config->on_fault == ON_FAULT_TRUNCATE))
        return farm_fail(err, FARM_EINVAL, "spares and on_fault \"truncate\" are for batches");
    if (config->snapshots && !config->replay_limit)
        return farm_fail(err, FARM_EINVAL, "replay_limit must be above 0");
    if (config->reuse && config->count > 1 && config->packing != 1)
        return farm_fail(err, FARM_EINVAL, "reuse needs a worker for each env: envs_per_worker=1");
    if (config->spares && config->codes && config->code_bytes.size != config->codes[0].size)
        return farm_fail(err, FARM_EINVAL,
                         "spares need one factory for all the envs, so that a spare can take the "
                         "place of any");
    return check_shards(config, err);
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
    config->project = project_retain(request->project);
    config->count = request->count;
    config->single = request->single;
    config->shards = request->shards;
    config->acquire_timeout = clock_from_seconds(request->timeout);
    buffer_assign(&config->values[OPTION_ENV_KWARGS], request->kwargs);

    enum farm_status status = lease_options_parse(request->options, config->values, err);
    if (status != FARM_OK)
        return status;
    decode_values(config);
    if (!config->env || config->values[OPTION_ENV_KWARGS].failed || config->kwargs.failed ||
        config->fault_on.failed || (request->codes && !copy_codes(config, request->codes)) ||
        (request->shared_data_name && !map_shared_data(config, request)))
        return farm_out_of_memory(err);
    return check(config, err);
}

void batch_config_default_deadlines(struct batch_config *config, mono_ms deadline)
{
    static const enum lease_option options[] = {OPTION_CONSTRUCT_TIMEOUT, OPTION_RESET_TIMEOUT,
                                                OPTION_STEP_TIMEOUT};

    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        if (!config->values[options[i]].size)
            pack_real(&config->values[options[i]], clock_to_seconds(deadline));
    }
    decode_values(config);
}

bool batch_config_share(struct batch_config *config, struct batch_config *copy)
{
    if (!config->sharers) {
        config->sharers = malloc(sizeof *config->sharers);
        if (!config->sharers)
            return false;
        atomic_init(config->sharers, 1);
    }
    atomic_fetch_add(config->sharers, 1);
    *copy = *config;
    return true;
}

void batch_config_free(struct batch_config *config)
{
    if (config->sharers && atomic_fetch_sub(config->sharers, 1) > 1)
        return;
    free(config->sharers);
    free(config->env);
    free(config->codes);
    project_drop(config->project);
    if (config->shared_data.content.size)
        munmap((void *)config->shared_data.content.data, config->shared_data.content.size);
    for (size_t i = 0; i < LEASE_OPTION_COUNT; i++)
        buffer_free(&config->values[i]);
    buffer_free(&config->kwargs);
    buffer_free(&config->fault_on);
    buffer_free(&config->code_bytes);
}

/* Packs the options whose value for the farm is not simply what the user gave. */
static void pack_derived(const struct batch_config *config, uint64_t packing,
                         struct buffer *derived)
{
    pack_text(&derived[OPTION_AUTORESET], autoreset_name(config->autoreset));
    pack_bool(&derived[OPTION_START_RECORDS], batch_config_keeps_records(config));
    pack_uint(&derived[OPTION_CHECKPOINT_STEPS], config->snapshots ? config->checkpoint_steps : 0);
    if (packing == PACKING_AUTO)
        pack_text(&derived[OPTION_ENVS_PER_WORKER], "auto");
    else
        pack_uint(&derived[OPTION_ENVS_PER_WORKER], packing);
}

void batch_config_pack_options(const struct batch_config *config, uint64_t packing,
                               struct buffer *out)
{
    struct buffer derived[LEASE_OPTION_COUNT] = {0};
    struct span values[LEASE_OPTION_COUNT];

    pack_derived(config, packing, derived);
    for (size_t i = 0; i < LEASE_OPTION_COUNT; i++) {
        values[i] = buffer_span(derived[i].size ? &derived[i] : &config->values[i]);
        out->failed |= derived[i].failed;
    }
    lease_options_pack(values, out);
    for (size_t i = 0; i < LEASE_OPTION_COUNT; i++)
        buffer_free(&derived[i]);
}
