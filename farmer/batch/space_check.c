/* Making sure, as each env is built, that it is the env that the batch has. */
#include <stdio.h>

#include "common/base/text.h"
#include "farmer/base/spaces_hash.h"
#include "farmer/batch/shards.h"
#include "farmer/net/context.h"

static enum farm_status spaces_differ(const struct farmer_batch *batch, const char *other,
                                      struct farm_error *err)
{
    return farm_fail(err, FARM_ECONFIG,
                     "its %s has other observation or action spaces than the one on %s",
                     batch->config.codes ? "env" : batch->config.env, other);
}

static enum farm_status check_space(struct span description, const char *key,
                                    struct farm_error *err)
{
    struct farmer_space *space = NULL;
    enum farm_status status = space_parse(wire_get(description, key), &space, err);

    space_free(space);
    return status;
}

/* So that nonsense is not taken for a farm's own idea of the env, and held against other farms. */
static enum farm_status check_spaces(struct span description, struct farm_error *err)
{
    enum farm_status status = check_space(description, "observation_space", err);
    return status == FARM_OK ? check_space(description, "action_space", err) : status;
}

/* Autoreset, truncation and stacking all need to know the form of an env's results. */
static enum farm_status check_has_spaces(const struct farmer_batch *batch, struct span description,
                                         struct farm_error *err)
{
    struct span class_name = wire_text(wire_get(description, "object"));
    struct buffer safe = {0};

    if (batch->config.single || !class_name.size)
        return FARM_OK;
    text_append_safe(&safe, class_name);
    error_set(
        err, FARM_EINVAL,
        "%s is not a gymnasium.Env with spaces, which a vector env needs; lease such envs one "
        "by one, with Python's Farmer.acquire",
        buffer_text(&safe));
    buffer_free(&safe);
    return FARM_EINVAL;
}

static void warn_of_uncarried(struct farmer_batch *batch, struct span description)
{
    struct reader names = reader_of(wire_get(description, "uncarried"));
    struct buffer text = {0};

    for (size_t left = read_array(&names); left; left--) {
        text_append_safe(&text, read_text(&names));
        buffer_printf(&text, left > 1 ? ", " : "");
    }
    if (text.size && (batch->open || wire_is_true(wire_get(description, "recycled"))))
        farmer_log(
            batch->farmer, FARMER_LOG_WARNING,
            "the state of %s is not carried over when an env is recycled or replaced; give it "
            "envfarm_save() and envfarm_restore()",
            buffer_text(&text));
    buffer_free(&text);
}

static void read_fingerprint(struct span description, char *out, size_t size)
{
    struct buffer safe = {0};

    text_append_safe(&safe, wire_text(wire_get(description, "fingerprint")));
    span_copy_text(buffer_span(&safe), out, size);
    buffer_free(&safe);
}

/* A trainer's own code is the same everywhere, as the trainer sends it. */
static void warn_of_other_code(struct farmer_batch *batch, const struct batch_env *env,
                               struct span description)
{
    char code[sizeof batch->model.code];

    read_fingerprint(description, code, sizeof code);
    if (batch->config.codes || !code[0] || !batch->model.code[0] ||
        strcmp(code, batch->model.code) == 0)
        return;
    farmer_log(batch->farmer, FARMER_LOG_WARNING,
               "the envs of this batch run different code for %s: its fingerprint is %s on %s, and "
               "%s on %s",
               batch->config.env, batch->model.code, batch->model.farm, code,
               env->lease.farm->name);
    batch->model.code[0] = '\0';
}

/* The worker has compared the farm's modules and libraries with the trainer's. */
static void warn_of_differences(const struct batch_env *env, struct span description)
{
    struct reader warnings = reader_of(wire_get(description, "project_warnings"));

    for (size_t left = read_array(&warnings); left && env->batch->config.project; left--)
        project_warn(env->batch->config.project, env->lease.farm, read_text(&warnings));
}

static enum farm_status compare_with_other_batches(const struct batch_env *env, uint64_t hash,
                                                   struct farm_error *err)
{
    const struct batch_config *config = &env->batch->config;
    /* A vector entry point may have other spaces than the env of the same name. */
    uint64_t name = span_hash(span_of_text(config->env), config->shards);
    struct signature signature = {span_hash(buffer_span(&config->kwargs), name), hash,
                                  env->lease.farm};
    struct remote_farm *other =
        config->codes ? NULL : farmer_compare_spaces(env->batch->farmer, signature);
    enum farm_status status = other ? spaces_differ(env->batch, other->name, err) : FARM_OK;

    remote_farm_drop(other);
    return status;
}

static enum farm_status take_as_model(const struct batch_env *env, struct span description,
                                      uint64_t hash, struct farm_error *err)
{
    struct farmer_batch *batch = env->batch;
    enum farm_status status = compare_with_other_batches(env, hash, err);

    if (status != FARM_OK)
        return status;
    space_free(batch->observation_space);
    status =
        space_parse(wire_get(description, "observation_space"), &batch->observation_space, err);
    if (status == FARM_OK)
        status = space_parse(wire_get(description, "action_space"), &batch->action_space, err);
    if (status != FARM_OK)
        return status;
    batch->model = (struct model){.is_known = true, .spaces_hash = hash};
    read_fingerprint(description, batch->model.code, sizeof batch->model.code);
    (void)snprintf(batch->model.farm, sizeof batch->model.farm, "%s", env->lease.farm->name);
    warn_of_uncarried(batch, description);
    return FARM_OK;
}

/* Each of a trainer's own factories may have spaces of its own, but must keep to them. A custom
 * space is a pickle, whose bytes can differ between equal objects. */
static bool has_right_spaces(const struct batch_env *env, uint64_t hash)
{
    const struct farmer_batch *batch = env->batch;
    const struct batch_env *before = &batch->envs[env->index];

    if (!batch->config.codes)
        return hash == batch->model.spaces_hash;
    bool comparable = batch->observation_space->fixed && batch->action_space->fixed;
    return !comparable || !before->core.description.size || hash == before->spaces_hash;
}

enum farm_status space_check_description(struct batch_env *env, struct span description,
                                         struct farm_error *err)
{
    struct farmer_batch *batch = env->batch;
    uint64_t hash = spaces_hash(description);
    bool familiar = batch->model.is_known && batch->model.spaces_hash == hash;
    enum farm_status status = familiar ? FARM_OK : check_spaces(description, err);

    if (status == FARM_OK)
        status = check_has_spaces(batch, description, err);
    if (status == FARM_OK && batch->config.shards)
        status = shard_check_description(env, description, err);
    if (status != FARM_OK)
        return status;
    if (!batch->model.is_known)
        status = take_as_model(env, description, hash, err);
    else if (!has_right_spaces(env, hash))
        status = spaces_differ(batch, batch->model.farm, err);
    else if (batch->open && !batch_env_is_standby(env))
        warn_of_uncarried(batch, description);
    if (status != FARM_OK)
        return status;
    warn_of_other_code(batch, env, description);
    warn_of_differences(env, description);
    env->spaces_hash = hash;
    return FARM_OK;
}
