/* The worker loop's calls, passed on to a plug-in's callbacks. */
#include <stdio.h>

#include "common/msgpack/writer.h"
#include "common/protocol/call.h"
#include "worker/plugin/instance.h"

/* Zeroed memory. NULL means failure, even for a size of 0. */
static void *allocate(size_t size)
{
    return calloc(1, size ? size : 1);
}

struct farm_env *callback_begin(struct instance *instance, struct span arguments,
                                struct host_failure *failure)
{
    instance->callback = (struct callback){.failure = failure, .arguments = arguments};
    buffer_clear(&instance->info);
    buffer_clear(&instance->written);
    return &instance->env;
}

enum farm_status callback_end(struct instance *instance)
{
    if (instance->owned.size)
        arguments_free_text(instance);
    if (instance->info.failed || instance->written.failed)
        farm_env_error(&instance->env, "out of memory");
    return instance->callback.status;
}

/* Makes nil absent, so that looking for an argument among none costs nothing. */
static enum farm_status check_arguments(struct span *arguments, const char *what,
                                        struct farm_error *err)
{
    if (wire_is_nil(*arguments))
        *arguments = (struct span){0};
    else if (wire_type_of(*arguments) != WIRE_MAP)
        return farm_fail(err, FARM_EINVAL, "%s must be a map", what);
    return FARM_OK;
}

static void instance_free(struct instance *instance)
{
    for (size_t role = 0; role < ROLE_COUNT; role++)
        space_free(instance->spaces[role]);
    buffer_free(&instance->info);
    buffer_free(&instance->written);
    buffer_free(&instance->owned);
    buffer_free(&instance->asked);
    if (!instance->in_shard) {
        free(instance->observation);
        free(instance->action);
        free(instance->state);
    }
    free(instance);
}

void instance_close(void *env)
{
    struct instance *instance = env;
    if (instance->type->destroy)
        instance->type->destroy(instance->state);
    instance_free(instance);
    (void)fflush(NULL);
}

/* Memory for one value of a space that create() should have declared. A shard brings its own. */
static void *allocate_value(struct instance *instance, enum farm_env_role role)
{
    const struct farmer_space *space = instance->spaces[role];
    void *value = space && !instance->in_shard ? allocate(space->size) : NULL;
    if (!space)
        farm_env_error(&instance->env, "create() declared no %s space", role_name(role));
    else if (!value && !instance->in_shard)
        farm_env_error(&instance->env, "out of memory for an %s of %zu bytes", role_name(role),
                       space->size);
    return value;
}

static enum farm_status create(struct instance *instance, struct span kwargs,
                               struct host_failure *failure)
{
    struct farm_env *env = callback_begin(instance, kwargs, failure);
    instance->callback.creating = true;
    instance->type->create(env, instance->state);
    arguments_refuse_unasked(instance);
    buffer_free(&instance->asked);
    instance->observation = allocate_value(instance, FARM_ENV_OBSERVATION);
    instance->action = allocate_value(instance, FARM_ENV_ACTION);
    return callback_end(instance);
}

static void describe(const struct instance *instance, struct buffer *out)
{
    pack_map(out, 3);
    pack_field_raw(out, "observation_space",
                   buffer_span(&instance->spaces[FARM_ENV_OBSERVATION]->packed));
    pack_field_raw(out, "action_space", buffer_span(&instance->spaces[FARM_ENV_ACTION]->packed));
    pack_field_bool(out, "saves_mid_episode", instance->type->flags & FARM_ENV_SAVES_MID_EPISODE);
}

enum farm_status instance_make(const struct farm_env_type *type, const struct host_request *request,
                               void *state, struct instance **out, struct host_failure *failure)
{
    struct span kwargs = request->kwargs;
    struct pcg64 generator;
    enum farm_status status = check_arguments(&kwargs, "env_kwargs", &failure->error);
    if (status == FARM_OK)
        status = pcg64_seed_from_system(&generator, &failure->error);
    if (status != FARM_OK)
        return status;

    struct instance *instance = must_allocate(1, sizeof *instance);
    *instance = (struct instance){.env = {&plugin_services},
                                  .type = type,
                                  .state = state ? state : allocate(type->state_size),
                                  .in_shard = state != NULL,
                                  .slot = request->slot,
                                  .generator = generator};
    if (!instance->state) {
        instance_free(instance);
        return farm_fail(&failure->error, FARM_EENV, "out of memory for a state of %zu bytes",
                         type->state_size);
    }
    status = create(instance, kwargs, failure);
    if (status != FARM_OK) {
        instance_close(instance);
        return status;
    }
    *out = instance;
    return FARM_OK;
}

static enum farm_status make_env(void *context, const struct host_request *request, void **env,
                                 struct buffer *out, struct host_failure *failure)
{
    struct instance *instance = NULL;
    enum farm_status status = instance_make(context, request, NULL, &instance, failure);
    if (!instance)
        return status;
    describe(instance, out);
    *env = instance;
    return FARM_OK;
}

static void pack_result(const struct instance *instance, const struct farm_env_result *result,
                        struct buffer *out)
{
    space_pack_value(instance->spaces[FARM_ENV_OBSERVATION], instance->observation, out);
    pack_real(out, result->reward);
    pack_bool(out, result->terminated);
    pack_bool(out, result->truncated);
    pack_map(out, instance->callback.info_count);
    buffer_append(out, instance->info.data, instance->info.size);
}

enum farm_status instance_reset(struct instance *instance, struct span seed, struct span options,
                                struct host_failure *failure)
{
    enum farm_status status = check_arguments(&options, "reset options", &failure->error);
    if (status != FARM_OK)
        return status;
    if (wire_type_of(seed) == WIRE_UINT)
        pcg64_seed(&instance->generator, wire_uint(seed, 0));
    else if (!wire_is_nil(seed))
        return farm_fail(&failure->error, FARM_EINVAL,
                         "a seed must be a whole number from 0 to 2^64 - 1");

    instance->type->reset(callback_begin(instance, options, failure), instance->state,
                          instance->observation);
    status = callback_end(instance);
    instance->in_episode = status == FARM_OK;
    return status;
}

static enum farm_status reset_env(void *env, struct span seed, struct span options,
                                  struct buffer *out, struct host_failure *failure)
{
    enum farm_status status = instance_reset(env, seed, options, failure);
    if (status == FARM_OK)
        pack_result(env, &(struct farm_env_result){0}, out);
    return status;
}

/* A plug-in may index a table with a discrete action, so none out of range must reach it. */
enum farm_status instance_check_action(const struct instance *instance, struct farm_error *err)
{
    const struct farmer_space *space = instance->spaces[FARM_ENV_ACTION];
    const uint8_t *action = instance->action;
    if (space->kind == FARMER_SPACE_BOX)
        return FARM_OK;
    for (size_t i = 0; i < space->count; i++) {
        double choice = dtype_load(space->dtype, action + i * dtype_size(space->dtype));
        double low, high;
        farmer_space_bounds(space, i, &low, &high);
        if (choice >= low && choice <= high)
            continue;
        if (space->kind == FARMER_SPACE_DISCRETE)
            return farm_fail(err, FARM_EINVAL, "action %.0f is outside 0..%.0f", choice, high);
        return farm_fail(err, FARM_EINVAL, "element %zu of the action is %.0f, outside 0..%.0f", i,
                         choice, high);
    }
    return FARM_OK;
}

void instance_step(struct instance *instance, struct farm_env_result *result)
{
    *result = (struct farm_env_result){.observation = instance->observation};
    instance->type->step(&instance->env, instance->state, instance->action, result);
    if (result->observation != instance->observation)
        farm_env_error(&instance->env, "step() must write to result->observation, not replace it");
}

static enum farm_status step_env(void *env, struct span action, struct buffer *out, bool *ended,
                                 struct host_failure *failure)
{
    struct instance *instance = env;
    const struct farmer_space *space = instance->spaces[FARM_ENV_ACTION];
    if (!instance->in_episode)
        return farm_fail(&failure->error, FARM_EINVAL, "the env must be reset before a step");
    enum farm_status status = space_store_action(space, action, instance->action, &failure->error);
    if (status == FARM_OK)
        status = instance_check_action(instance, &failure->error);
    else
        error_prefix(&failure->error, "the action was refused");
    if (status != FARM_OK)
        return status;

    struct farm_env_result result;
    callback_begin(instance, (struct span){0}, failure);
    instance_step(instance, &result);
    status = callback_end(instance);
    if (status != FARM_OK)
        return status;
    pack_result(instance, &result, out);
    *ended = result.terminated || result.truncated;
    return FARM_OK;
}

/* The loop never calls this, since no plug-in has an episode_key. */
static double tally_env(void *env)
{
    (void)env;
    return 0;
}

enum farm_status instance_call(void *env, struct span request, struct buffer *out,
                               struct host_failure *failure)
{
    char name[100];
    uint64_t seed;

    if (call_read_reseed(request, &seed)) {
        pcg64_seed(&((struct instance *)env)->generator, seed);
        pack_nil(out);
        return FARM_OK;
    }
    span_copy_text(wire_text(wire_at(request, 1)), name, sizeof name);
    return farm_fail(&failure->error, FARM_EINVAL,
                     "cannot reach \"%s\": an env written in C has no attributes or methods", name);
}

/* The saved state is one bin: the generator, then what the plug-in wrote. */
enum farm_status instance_save(void *env, struct buffer *out, struct host_failure *failure)
{
    struct instance *instance = env;
    struct pcg64 generator = instance->generator;
    struct farm_env *handle = callback_begin(instance, (struct span){0}, failure);
    if (instance->type->save)
        instance->type->save(handle, instance->state);
    /* How often an env is saved must not change what it draws. */
    instance->generator = generator;

    pack_bin_header(out, sizeof generator + instance->written.size);
    buffer_append(out, &generator, sizeof generator);
    buffer_append(out, instance->written.data, instance->written.size);
    return callback_end(instance);
}

enum farm_status instance_restore(void *env, struct span state, bool diverge,
                                  struct host_failure *failure)
{
    struct instance *instance = env;
    struct reader reader = reader_of(state);
    struct wire_token token = read_token(&reader);
    size_t head = sizeof instance->generator;
    if (token.type != WIRE_BIN || token.bytes.size < head ||
        (token.bytes.size > head && !instance->type->restore))
        return farm_fail(&failure->error, FARM_EINVAL, "the state was not saved by this env");

    struct farm_env *handle = callback_begin(instance, (struct span){0}, failure);
    if (instance->type->restore) {
        /* A copy, so that it is aligned. */
        size_t size = token.bytes.size - head;
        void *saved = must_allocate(size + 1, 1);
        memcpy(saved, token.bytes.data + head, size);
        instance->type->restore(handle, instance->state, saved, size);
        free(saved);
    }
    enum farm_status status = callback_end(instance);
    if (status != FARM_OK)
        return status;
    memcpy(&instance->generator, token.bytes.data, head);
    if (diverge)
        pcg64_diverge(&instance->generator);
    return FARM_OK;
}

static enum farm_status return_to_checkpoint(void *env, struct span checkpoint,
                                             struct host_failure *failure)
{
    enum farm_status status = instance_restore(env, checkpoint, false, failure);
    ((struct instance *)env)->in_episode = status == FARM_OK;
    return status;
}

struct host plugin_host(struct farm_env_type *type)
{
    return (struct host){.context = type,
                         .make = make_env,
                         .reset = reset_env,
                         .step = step_env,
                         .tally = tally_env,
                         .call = instance_call,
                         .save = instance_save,
                         .restore = instance_restore,
                         .checkpoint = instance_save,
                         .return_to = return_to_checkpoint,
                         .close = instance_close};
}
