#include "farmer/batch/snapshots.h"

#include "common/base/text.h"
#include "farmer/core/loading.h"
#include "farmer/net/context.h"

#define NO_SHARDS "a vector env that runs in shards has no snapshots: its state cannot be saved"

static struct snapshot_origin origin_of(const struct batch_env *env)
{
    struct span description = buffer_span(&env->core.description);
    struct span kwargs = buffer_span(&env->batch->config.kwargs);

    return (struct snapshot_origin){.env = span_of_text(env->batch->config.env),
                                    .identity = wire_text(wire_get(description, "identity")),
                                    .fingerprint = wire_text(wire_get(description, "fingerprint")),
                                    .spaces = env->spaces_hash,
                                    .arguments = wire_uint(wire_get(description, "arguments"),
                                                           kwargs.size ? span_hash(kwargs, 0) : 0)};
}

static enum farm_status check_idle(const struct farmer_batch *batch, size_t index,
                                   struct farm_error *err)
{
    if (batch->config.shards)
        return farm_fail(err, FARM_EINVAL, NO_SHARDS);
    if (index >= batch->config.count)
        return farm_fail(err, FARM_EINVAL, "there is no env %zu in a batch of %zu", index,
                         batch->config.count);
    if (batch->envs[index].phase != PHASE_FREE)
        return farm_fail(err, FARM_EBUSY, "the last %s must be waited for before a snapshot",
                         op_name(batch->envs[index].staged_op));
    return farmer_check_usable(batch->farmer, err);
}

enum farm_status batch_snapshot(const struct farmer_batch *batch, size_t index, struct buffer *out,
                                struct farm_error *err)
{
    enum farm_status status = check_idle(batch, index, err);

    if (status == FARM_OK) {
        struct snapshot_origin origin = origin_of(&batch->envs[index]);
        status = env_snapshot(&batch->envs[index].core, &origin, out, err);
    }
    if (status != FARM_OK && !batch->config.single && !batch->config.shards)
        error_prefix(err, "env %zu", index);
    return status;
}

enum farm_status batch_check_snapshot(struct span bytes, struct farm_error *err)
{
    struct stored_snapshot stored;
    return stored_snapshot_read(bytes, &stored, err);
}

static enum farm_status refuse_other_env(struct span theirs, struct span ours,
                                         struct farm_error *err)
{
    struct buffer text = {0};

    buffer_printf(&text, "the snapshot is of another env: it was taken of ");
    text_append_safe(&text, theirs);
    buffer_printf(&text, ", and this is ");
    text_append_safe(&text, ours);
    error_set(err, FARM_EINVAL, "%s", buffer_text(&text));
    buffer_free(&text);
    return FARM_EINVAL;
}

/* Names are not compared, because farms may offer one env under several. A custom space is a
 * pickle, whose bytes can differ between equal objects. */
enum farm_status snapshot_check_staged(const struct batch_env *env, struct farm_error *err)
{
    const struct farmer_batch *batch = env->batch;
    struct snapshot_origin own = origin_of(env);
    struct stored_snapshot stored;

    if (batch->config.shards)
        return farm_fail(err, FARM_EINVAL, NO_SHARDS);
    enum farm_status status = env_read_snapshot(&env->core, &stored, err);
    if (status != FARM_OK)
        return status;
    if (own.identity.size && stored.origin.identity.size &&
        !span_equal(own.identity, stored.origin.identity))
        return refuse_other_env(stored.origin.identity, own.identity, err);
    if (own.spaces != stored.origin.spaces && batch->observation_space->fixed &&
        batch->action_space->fixed)
        return farm_fail(err, FARM_EINVAL,
                         "the snapshot is of another env, with other observation or action spaces");
    return FARM_OK;
}

/* The fingerprint of a trainer's own code covers whatever else its farm has loaded, so only those
 * of a named env can be compared. */
static const char *find_difference(const struct batch_env *env, const struct snapshot_origin *other)
{
    struct snapshot_origin own = origin_of(env);

    if (own.arguments != other->arguments)
        return "was made with other arguments";
    bool is_comparable = !env->batch->config.codes && span_equal(own.env, other->env);
    return is_comparable && !span_equal(own.fingerprint, other->fingerprint) ? "ran other code"
                                                                             : NULL;
}

/* These are no reason to refuse: an argument may be a port, and an edit may be a comment. */
static void warn_of_difference(struct batch_env *env)
{
    struct farmer_batch *batch = env->batch;
    struct stored_snapshot stored;

    if (batch->warned_of_snapshot || env_read_snapshot(&env->core, &stored, NULL) != FARM_OK)
        return;
    const char *difference = find_difference(env, &stored.origin);
    batch->warned_of_snapshot = difference != NULL;
    if (difference)
        farmer_log(batch->farmer, FARMER_LOG_WARNING,
                   "the env that the snapshot was taken of %s. Only the episode so far can be "
                   "verified, and what follows may differ",
                   difference);
}

/* A replay's digest is of transitions that come with start records. So a lease that was acquired
 * without them cannot take a snapshot in, and those that follow it must have them. */
void snapshot_prepare_restore(struct batch_env *env)
{
    struct batch_config *config = &env->batch->config;

    warn_of_difference(env);
    env->core.is_used |= !batch_config_keeps_records(config) || config->reuse;
    config->has_restored = true;
}
