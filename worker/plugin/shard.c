/* The host for shards of a plug-in: many instances side by side, with next-step autoreset. */
#include "common/protocol/shard.h"

#include "common/msgpack/writer.h"
#include "worker/plugin/instance.h"

#define NOTHING ((struct span){0})

struct shard {
    const struct farm_env_type *type;
    size_t rows;
    bool was_reset;
    struct farmer_space *observation_space, *action_space; /* Batched. */
    struct buffer extras;

    /* Each has an entry for every row. */
    struct farm_env **envs;
    struct host_failure *failures; /* So that one row's error cannot hide another's fault. */
    uint8_t *states, *observations, *actions;
    double *rewards;
    bool *terminated, *truncated, *skip;
};

static struct instance *row_of(const struct shard *shard, size_t row)
{
    return instance_of(shard->envs[row]);
}

static enum farm_status blame_row(enum farm_status status, size_t row, struct host_failure *failure)
{
    if (status != FARM_OK)
        error_prefix(&failure->error, "row %zu", row);
    return status;
}

static void shard_close(void *env)
{
    struct shard *shard = env;

    for (size_t row = 0; row < shard->rows && shard->envs[row]; row++)
        instance_close(row_of(shard, row));
    space_free(shard->observation_space);
    space_free(shard->action_space);
    buffer_free(&shard->extras);
    free((void *)shard->envs);
    free(shard->failures);
    free(shard->states);
    free(shard->observations);
    free(shard->actions);
    free(shard->rewards);
    free(shard->terminated);
    free(shard->truncated);
    free(shard->skip);
    free(shard);
}

/* ---- Building ---- */

static struct shard *shard_new(const struct farm_env_type *type, size_t rows)
{
    struct shard *shard = must_allocate(1, sizeof *shard);

    *shard = (struct shard){.type = type,
                            .rows = rows,
                            .envs = (struct farm_env **)must_allocate(rows, sizeof(void *)),
                            .failures = must_allocate(rows, sizeof *shard->failures),
                            .states = calloc(rows, type->state_size ? type->state_size : 1),
                            .rewards = must_allocate(rows, sizeof(double)),
                            .terminated = must_allocate(rows, sizeof(bool)),
                            .truncated = must_allocate(rows, sizeof(bool)),
                            .skip = must_allocate(rows, sizeof(bool))};
    return shard;
}

static struct span space_of(const struct shard *shard, size_t row, enum farm_env_role role)
{
    return buffer_span(&row_of(shard, row)->spaces[role]->packed);
}

static enum farm_status make_row(struct shard *shard, size_t row,
                                 const struct host_request *request, struct host_failure *failure)
{
    struct instance *instance = NULL;
    enum farm_status status = instance_make(
        shard->type, request, shard->states + row * shard->type->state_size, &instance, failure);

    if (!instance)
        return status;
    shard->envs[row] = &instance->env;
    for (enum farm_env_role role = 0; role < ROLE_COUNT; role++) {
        if (!span_equal(space_of(shard, row, role), space_of(shard, 0, role)))
            return farm_fail(&failure->error, FARM_EENV,
                             "row %zu of the shard has another %s space than row 0", row,
                             role_name(role));
    }
    return FARM_OK;
}

static void describe(const struct shard *shard, struct buffer *out)
{
    size_t mark = pack_map_open(out);

    pack_field_raw(out, "observation_space", space_of(shard, 0, FARM_ENV_OBSERVATION));
    pack_field_raw(out, "action_space", space_of(shard, 0, FARM_ENV_ACTION));
    pack_field_uint(out, "rows", shard->rows);
    pack_field_text(out, "autoreset", "next_step");
    pack_field_bool(out, "takes_seed_lists", true);
    pack_map_close(out, mark);
}

/* Gives each instance its row of the observations and of the actions. */
static enum farm_status lay_out(struct shard *shard, struct span description,
                                struct farm_error *err)
{
    enum farm_status status =
        shard_parse_space(description, "observation_space", &shard->observation_space, err);

    if (status == FARM_OK)
        status = shard_parse_space(description, "action_space", &shard->action_space, err);
    if (status != FARM_OK)
        return status;
    shard->observations = calloc(1, shard->observation_space->size + 1);
    shard->actions = calloc(1, shard->action_space->size + 1);
    if (!shard->observations || !shard->actions)
        return farm_out_of_memory(err);
    for (size_t row = 0; row < shard->rows; row++) {
        struct instance *each = row_of(shard, row);
        each->observation = shard->observations + row * each->spaces[FARM_ENV_OBSERVATION]->size;
        each->action = shard->actions + row * each->spaces[FARM_ENV_ACTION]->size;
    }
    return FARM_OK;
}

static enum farm_status shard_make(void *context, const struct host_request *request, void **env,
                                   struct buffer *out, struct host_failure *failure)
{
    if (!request->rows)
        return farm_fail(&failure->error, FARM_EINVAL, "a shard of a C env needs a number of rows");

    struct shard *shard = shard_new(context, request->rows);
    enum farm_status status = shard->states ? FARM_OK : farm_out_of_memory(&failure->error);
    size_t start = out->size;
    for (size_t row = 0; row < shard->rows && status == FARM_OK; row++)
        status = make_row(shard, row, request, failure);
    if (status == FARM_OK) {
        describe(shard, out);
        status = out->failed ? farm_out_of_memory(&failure->error)
                             : lay_out(shard, (struct span){out->data + start, out->size - start},
                                       &failure->error);
    }
    if (status == FARM_OK)
        *env = shard;
    else
        shard_close(shard);
    return status;
}

/* ---- Resetting and stepping ---- */

static void clear_results(struct shard *shard)
{
    memset(shard->rewards, 0, shard->rows * sizeof *shard->rewards);
    memset(shard->terminated, 0, shard->rows * sizeof *shard->terminated);
    memset(shard->truncated, 0, shard->rows * sizeof *shard->truncated);
    buffer_clear(&shard->extras);
}

static void pack_summary(const struct shard *shard, struct buffer *out)
{
    double total = 0;

    for (size_t row = 0; row < shard->rows; row++)
        total += shard->rewards[row];
    space_pack_value(shard->observation_space, shard->observations, out);
    pack_real(out, total);
    pack_bool(out, false);
    pack_bool(out, false);
    columns_pack_infos(shard->envs, shard->rows, out);
}

static void pack_extras(struct shard *shard)
{
    struct buffer *out = &shard->extras;

    pack_map(out, 3);
    pack_text(out, "rewards");
    value_pack_array(out, FARMER_FLOAT64, 1, &shard->rows, shard->rewards);
    pack_text(out, "terminations");
    value_pack_array(out, FARMER_BOOL, 1, &shard->rows, shard->terminated);
    pack_text(out, "truncations");
    value_pack_array(out, FARMER_BOOL, 1, &shard->rows, shard->truncated);
}

static struct span shard_extras(void *env)
{
    return buffer_span(&((struct shard *)env)->extras);
}

/* Appends a seed for each row. Any that is no seed is left for the instance to refuse. */
static bool spread_seeds(struct span seed, size_t rows, struct buffer *out)
{
    struct reader list = reader_of(seed);
    bool is_list = wire_type_of(seed) == WIRE_ARRAY;
    uint64_t first = wire_uint(seed, 0);

    if (is_list ? read_array(&list) != rows : first > UINT64_MAX - (rows - 1))
        return false;
    for (size_t row = 0; row < rows; row++) {
        if (wire_type_of(seed) == WIRE_UINT)
            pack_uint(out, first + row);
        else
            pack_raw(out, is_list ? read_value(&list) : seed);
    }
    return !out->failed;
}

static enum farm_status shard_reset(void *env, struct span seed, struct span options,
                                    struct buffer *out, struct host_failure *failure)
{
    struct shard *shard = env;
    struct buffer seeds = {0};
    enum farm_status status = FARM_OK;

    if (wire_get(options, "reset_mask").size)
        return farm_fail(&failure->error, FARM_EINVAL, "a shard of a C env takes no reset_mask");
    if (!spread_seeds(seed, shard->rows, &seeds))
        status = farm_fail(&failure->error, FARM_EINVAL,
                           "each of the shard's %zu rows needs a seed below 2^64", shard->rows);
    struct reader each = reader_of(buffer_span(&seeds));
    for (size_t row = 0; row < shard->rows && status == FARM_OK; row++)
        status = blame_row(instance_reset(row_of(shard, row), read_value(&each), options, failure),
                           row, failure);
    buffer_free(&seeds);
    clear_results(shard);
    shard->was_reset = status == FARM_OK;
    if (status == FARM_OK)
        pack_summary(shard, out);
    return status;
}

static enum farm_status take_actions(struct shard *shard, struct span actions,
                                     struct host_failure *failure)
{
    if (!shard->was_reset)
        return farm_fail(&failure->error, FARM_EINVAL, "the env must be reset before a step");

    enum farm_status status =
        space_store_action(shard->action_space, actions, shard->actions, &failure->error);
    for (size_t row = 0; row < shard->rows && status == FARM_OK; row++) {
        shard->skip[row] = shard->terminated[row] || shard->truncated[row];
        if (!shard->skip[row])
            status =
                blame_row(instance_check_action(row_of(shard, row), &failure->error), row, failure);
    }
    return status;
}

static void step_rows(struct shard *shard)
{
    if (shard->type->step_many) {
        shard->type->step_many(&(struct farm_env_shard){
            shard->rows, shard->envs, shard->states, shard->skip, shard->actions,
            shard->observations, shard->rewards, shard->terminated, shard->truncated});
        return;
    }
    for (size_t row = 0; row < shard->rows; row++) {
        struct farm_env_result result;
        if (shard->skip[row])
            continue;
        instance_step(row_of(shard, row), &result);
        shard->rewards[row] = result.reward;
        shard->terminated[row] = result.terminated;
        shard->truncated[row] = result.truncated;
    }
}

/* Ends each row's callback, and resets those that were skipped. A fault outranks an error. */
static enum farm_status finish_rows(struct shard *shard, struct host_failure *failure)
{
    enum farm_status worst = FARM_OK;

    for (size_t row = 0; row < shard->rows; row++) {
        struct instance *instance = row_of(shard, row);
        enum farm_status status = callback_end(instance);
        if (shard->skip[row] && status == FARM_OK)
            status = instance_reset(instance, NOTHING, NOTHING, &shard->failures[row]);
        if (shard->skip[row]) { /* If its reset failed, the next step tries again. */
            shard->rewards[row] = 0;
            shard->terminated[row] = false;
            shard->truncated[row] = status != FARM_OK;
        }
        if (status != FARM_OK && status != worst && worst != FARM_EFAULT) {
            failure->error = shard->failures[row].error;
            worst = blame_row(status, row, failure);
        }
    }
    return worst;
}

static enum farm_status shard_step(void *env, struct span actions, struct buffer *out, bool *ended,
                                   struct host_failure *failure)
{
    struct shard *shard = env;
    enum farm_status status = take_actions(shard, actions, failure);

    *ended = false;
    if (status != FARM_OK)
        return status;
    clear_results(shard);
    for (size_t row = 0; row < shard->rows; row++)
        callback_begin(row_of(shard, row), NOTHING, &shard->failures[row]);
    step_rows(shard);
    if ((status = finish_rows(shard, failure)) != FARM_OK)
        return status;
    pack_summary(shard, out);
    pack_extras(shard);
    out->failed |= shard->extras.failed;
    return FARM_OK;
}

/* ---- The state that a replacement starts from ---- */

static enum farm_status shard_save(void *env, struct buffer *out, struct host_failure *failure)
{
    struct shard *shard = env;
    enum farm_status status = FARM_OK;

    pack_array(out, shard->rows);
    for (size_t row = 0; row < shard->rows && status == FARM_OK; row++)
        status = blame_row(instance_save(row_of(shard, row), out, failure), row, failure);
    return status;
}

static enum farm_status shard_restore(void *env, struct span state, bool diverge,
                                      struct host_failure *failure)
{
    struct shard *shard = env;
    struct reader states = reader_of(state);
    enum farm_status status = FARM_OK;

    if (read_array(&states) != shard->rows)
        return farm_fail(&failure->error, FARM_EINVAL, "the state was not saved by this shard");
    for (size_t row = 0; row < shard->rows && status == FARM_OK; row++)
        status =
            blame_row(instance_restore(row_of(shard, row), read_value(&states), diverge, failure),
                      row, failure);
    return status;
}

struct host plugin_shard_host(struct farm_env_type *type)
{
    return (struct host){.context = type,
                         .make = shard_make,
                         .reset = shard_reset,
                         .step = shard_step,
                         .extras = shard_extras,
                         .call = instance_call,
                         .save = shard_save,
                         .restore = shard_restore,
                         .close = shard_close};
}
