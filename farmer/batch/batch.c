#include "farmer/batch/batch.h"

#include "farmer/batch/c_results.h"
#include "farmer/batch/provision.h"
#include "farmer/discovery/list_watcher.h"
#include "farmer/net/context.h"
#include "farmer/net/private_farm.h"

/* How often a wait looks up for interrupts, a closed farmer and lost farms. */
#define SLICE_MS 100
#define LEAST_SHARED_OBSERVATION ((size_t)2 << 10)
#define SHARED_INFO_ROOM ((size_t)64 << 10)

typedef bool condition(const struct farmer_batch *batch, size_t count);

/* Dialling and acquiring stand still while the caller is away, as between a send and its recv, so
 * that time is not held against any farm. */
static void excuse_absence(struct farmer_batch *batch, mono_ms now)
{
    mono_ms absence = now - batch->attended_at - 2 * SLICE_MS;

    batch->attended_at = now;
    if (absence <= 0)
        return;
    transport_excuse(&batch->transport, absence, now);
    provision_excuse(batch, absence);
}

static void forget_collected(struct farmer_batch *batch)
{
    while (list_shift(&batch->collected))
        continue;
}

static enum farm_status wait_until(struct farmer_batch *batch, condition *met, size_t count,
                                   double timeout, struct farm_error *err)
{
    struct farmer *farmer = batch->farmer;
    enum farm_status status = farmer_check_usable(farmer, err);
    mono_ms now = clock_now();
    mono_ms deadline = now + clock_from_seconds(timeout);
    mono_ms look_up_at = now + SLICE_MS;

    batch->last_failed = NULL;
    forget_collected(batch);
    for (bool tried = false; status == FARM_OK && !met(batch, count); tried = true) {
        if (tried && now >= deadline)
            return farm_fail(err, FARM_ETIMEOUT, "%zu of the envs have not answered within %g s",
                             batch->pending - batch->done_count, timeout);
        watch_begin(&batch->watch, clock_min(deadline, look_up_at));
        transport_watch(&batch->transport, &batch->watch);
        provision_watch(batch, &batch->watch);
        bool signalled = !watch_wait(&batch->watch);

        now = clock_now();
        excuse_absence(batch, now);
        transport_advance(&batch->transport, &batch->watch, now);
        provision_advance(batch, &batch->watch, now);
        transport_send(&batch->transport, now);
        status = farmer_check_usable(farmer, err);
        if (status != FARM_OK || (!signalled && now < look_up_at))
            continue;
        look_up_at = now + SLICE_MS;
        if (farmer->interrupt && farmer->interrupt(farmer->interrupt_context))
            return farm_fail(err, FARM_EINTERRUPTED, "the wait was interrupted");
        status = farmer_check_usable(farmer, err); /* The hook may have run any code. */
    }
    return status;
}

static bool all_are_done(const struct farmer_batch *batch, size_t count)
{
    (void)count;
    return batch->done_count == batch->pending;
}

static bool enough_are_done(const struct farmer_batch *batch, size_t count)
{
    return batch->done_count >= count || batch->failed_count;
}

static bool is_built(const struct farmer_batch *batch, size_t count)
{
    return batch->failed_count || (all_are_done(batch, count) && !provision_is_stocking(batch));
}

static void collect(struct farmer_batch *batch, struct env *env)
{
    list_remove(&env->link);
    list_append(&batch->collected, &env->link);
    env->phase = PHASE_FREE;
    batch->pending--;
    batch->done_count--;
    batch->failed_count -= env->status != FARM_OK;
}

static enum farm_status report(struct farmer_batch *batch, struct env *env, struct farm_error *err)
{
    batch->last_failed = env;
    error_set(err, env->status, "%s", buffer_text(&env->message));
    if (!batch->config.single && (batch->open || (batch->config.codes && env->value.size)))
        error_prefix(err, "env %zu", env->index);
    return env->status;
}

/* Collects all that are done, and reports the failure with the lowest index. */
static enum farm_status collect_done(struct farmer_batch *batch, struct farm_error *err)
{
    struct env *failed = NULL;

    list_each (node, &batch->done) {
        struct env *env = list_item(node, struct env, link);
        if (env->status != FARM_OK && (!failed || env < failed))
            failed = env;
        collect(batch, env);
    }
    return failed ? report(batch, failed, err) : FARM_OK;
}

enum farm_status batch_collect_all(struct farmer_batch *batch, double timeout,
                                   struct farm_error *err)
{
    enum farm_status status = wait_until(batch, all_are_done, 0, timeout, err);
    return status == FARM_OK ? collect_done(batch, err) : status;
}

enum farm_status batch_drain(struct farmer_batch *batch, struct farm_error *err)
{
    enum farm_status status = wait_until(batch, all_are_done, 0, FARMER_FOREVER, err);
    if (status == FARM_OK)
        collect_done(batch, NULL);
    batch->last_failed = NULL;
    return status;
}

enum farm_status batch_collect_first(struct farmer_batch *batch, size_t *indices, size_t count,
                                     double timeout, struct farm_error *err)
{
    batch->last_failed = NULL;
    forget_collected(batch);
    if (!count || count > batch->pending)
        return farm_fail(err, FARM_EINVAL, "cannot wait for %zu envs, with %zu sent", count,
                         batch->pending);
    enum farm_status status = wait_until(batch, enough_are_done, count, timeout, err);
    if (status != FARM_OK)
        return status;

    for (struct list *node = batch->done.next; batch->failed_count; node = node->next) {
        struct env *env = list_item(node, struct env, link);
        if (env->status != FARM_OK) {
            collect(batch, env);
            return report(batch, env, err);
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct env *env = list_item(batch->done.next, struct env, link);
        indices[i] = env->index;
        collect(batch, env);
    }
    return FARM_OK;
}

void batch_undo_collect(struct farmer_batch *batch)
{
    struct list *others = batch->done.next;

    for (struct list *node; (node = list_shift(&batch->collected));) {
        struct env *env = list_item(node, struct env, link);
        list_append(others, node);
        env->phase = PHASE_DONE;
        batch->pending++;
        batch->done_count++;
        batch->failed_count += env->status != FARM_OK;
    }
}

static enum farm_status check_stageable(const struct farmer_batch *batch, size_t index,
                                        struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    if (status != FARM_OK)
        return status;
    if (index >= batch->config.count)
        return farm_fail(err, FARM_EINVAL, "there is no env %zu in a batch of %zu", index,
                         batch->config.count);
    if (batch->envs[index].phase == PHASE_STAGED)
        return farm_fail(err, FARM_EINVAL, "env %zu is named twice", index);
    if (batch->envs[index].phase == PHASE_FREE)
        return FARM_OK;
    error_set(err, FARM_EBUSY, "the last %s has not been waited for; do that, or reset",
              op_name(batch->envs[index].op));
    if (!batch->config.single)
        error_prefix(err, "env %zu", index);
    return FARM_EBUSY;
}

struct buffer *batch_stage(struct farmer_batch *batch, size_t index, enum op op,
                           struct farm_error *err)
{
    forget_collected(batch);
    if (check_stageable(batch, index, err) != FARM_OK) {
        batch_unstage(batch);
        return NULL;
    }
    struct env *env = &batch->envs[index];
    env->phase = PHASE_STAGED;
    env->op = op;
    buffer_clear(&env->argument);
    list_append(&batch->staged, &env->link);
    return &env->argument;
}

void batch_unstage(struct farmer_batch *batch)
{
    for (struct list *node; (node = list_shift(&batch->staged));)
        list_item(node, struct env, link)->phase = PHASE_FREE;
}

static enum farm_status check_staged(const struct farmer_batch *batch, const struct env *env,
                                     struct farm_error *err)
{
    const struct batch_config *config = &batch->config;

    if (env->argument.failed)
        return farm_out_of_memory(err);
    if (env->broken && config->single)
        return farm_fail(err, FARM_ESTALE, "the lease has ended with a fault; acquire another");
    if (env->broken && env->op != OP_RESET)
        return farm_fail(err, FARM_ESTALE, "it has had a fault; a reset replaces it");
    if (env->op != OP_STEP)
        return FARM_OK;
    if (env->episode.over && config->autoreset == AUTORESET_DISABLED && !config->single)
        return farm_fail(err, FARM_EINVAL, "its episode has ended, and autoreset is off; reset it");
    if (space_check(batch->action_space, buffer_span(&env->argument), err) == FARM_OK)
        return FARM_OK;
    error_prefix(err, "the action was refused");
    return FARM_EINVAL;
}

/* What broke one env may have taken others that were idle, and one reset must do for them all. */
static bool is_mending(const struct farmer_batch *batch)
{
    if (batch->config.on_fault != ON_FAULT_RAISE)
        return false;
    list_each (node, &batch->staged) {
        if (list_item(node, struct env, link)->broken)
            return true;
    }
    return false;
}

static void set_to_work(struct farmer_batch *batch, enum batch_pace pace)
{
    mono_ms now = clock_now();
    bool mending = is_mending(batch);

    for (struct list *node; (node = list_shift(&batch->staged));) {
        struct env *env = list_item(node, struct env, link);
        env->phase = PHASE_WORKING;
        env->apart = pace == BATCH_FIRST_READY;
        env->mending = mending && env->op == OP_RESET;
        batch->pending++;
        env_proceed(batch, env, now);
    }
    transport_send(&batch->transport, now);
}

enum farm_status batch_submit(struct farmer_batch *batch, enum batch_pace pace,
                              struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    batch->last_failed = NULL;
    for (struct list *node = batch->staged.next; node != &batch->staged && status == FARM_OK;
         node = node->next) {
        const struct env *env = list_item(node, struct env, link);
        status = check_staged(batch, env, err);
        if (status != FARM_OK && !batch->config.single)
            error_prefix(err, "env %zu", env->index);
    }
    if (status == FARM_OK)
        set_to_work(batch, pace);
    else
        batch_unstage(batch);
    return status;
}

/* Each half of an env's part has room for a final observation too, and for an info. Pages that are
 * never written cost nothing. */
static void share_memory(struct farmer_batch *batch)
{
    size_t size = batch->observation_space->size;
    size_t part = 2 * (2 * size + SHARED_INFO_ROOM);
    uint64_t offset;

    if (!batch->farmer->private_farm || size < LEAST_SHARED_OBSERVATION)
        return;
    batch->shared =
        private_farm_share(batch->farmer->private_farm, part * batch->config.count, &offset);
    for (size_t i = 0; i < batch->config.count && batch->shared.size; i++) {
        batch->envs[i].episode.shared = (struct span){batch->shared.data + i * part, part};
        batch->envs[i].episode.shared_offset = offset + i * part;
    }
}

static enum farm_status build(struct farmer_batch *batch, struct farm_error *err)
{
    batch->envs = calloc(batch->config.count + batch->config.spares, sizeof *batch->envs);
    batch->provision = provision_new();
    if (!batch->envs || !batch->provision)
        return farm_out_of_memory(err);
    batch->env_count = batch->config.count + batch->config.spares;
    for (size_t i = 0; i < batch->env_count; i++) {
        env_init(&batch->envs[i], i, i >= batch->config.count);
        if (batch->config.on_fault == ON_FAULT_REPLAY)
            batch->envs[i].recorder.limit = batch->config.replay_limit;
    }
    for (size_t i = 0; i < batch->config.count; i++) {
        if (!batch_stage(batch, i, OP_INSPECT, err))
            return FARM_ESTALE;
    }
    list_watcher_refresh(batch->farmer->list_watcher);
    set_to_work(batch, BATCH_LOCK_STEP);
    enum farm_status status = wait_until(batch, is_built, 0, FARMER_FOREVER, err);
    return status == FARM_OK ? collect_done(batch, err) : status;
}

enum farm_status batch_open(struct farmer *farmer, const struct batch_request *request,
                            struct farmer_batch **out, struct buffer *details,
                            struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(farmer, err);
    struct farmer_batch *batch = status == FARM_OK ? calloc(1, sizeof *batch) : NULL;

    *out = NULL;
    if (!batch)
        return status == FARM_OK ? farm_out_of_memory(err) : status;
    farmer_retain(farmer);
    batch->farmer = farmer;
    batch->ticket = clock_wall_us();
    list_init(&batch->staged);
    list_init(&batch->done);
    list_init(&batch->collected);
    transport_init(&batch->transport, env_receive, batch);

    status = batch_config_read(request, &batch->config, err);
    if (status == FARM_OK)
        status = build(batch, err);
    if (status == FARM_OK) {
        share_memory(batch);
        batch->open = true;
        *out = batch;
        return FARM_OK;
    }
    if (details && batch->last_failed)
        buffer_assign(details, buffer_span(&batch->last_failed->value));
    farmer_batch_release(batch);
    return status;
}

void farmer_batch_release(struct farmer_batch *batch)
{
    /* In a forked child the locks may be held, and the descriptors' numbers used again. */
    if (!batch || farmer_is_inherited(batch->farmer))
        return;
    provision_free(batch->provision);
    for (size_t i = 0; i < batch->env_count; i++)
        env_free(batch, &batch->envs[i]);
    for (size_t i = 0; batch->move_targets && i < batch->config.count; i++)
        env_free(batch, &batch->move_targets[i]);
    farmer_wake_heartbeat(batch->farmer);
    transport_free(&batch->transport);
    c_results_free(batch->c_results);
    private_farm_unshare(batch->shared);
    watch_free(&batch->watch);
    space_free(batch->observation_space);
    space_free(batch->action_space);
    batch_config_free(&batch->config);
    free(batch->envs);
    free(batch->move_targets);
    farmer_drop(batch->farmer);
    free(batch);
}

size_t batch_pending(const struct farmer_batch *batch)
{
    return batch->pending;
}

struct span batch_description(const struct farmer_batch *batch, size_t index)
{
    return buffer_span(&batch->envs[index].description);
}

const struct transition *batch_transition(const struct farmer_batch *batch, size_t index)
{
    const struct episode *episode = &batch->envs[index].episode;
    return episode->begun ? &episode->transition : NULL;
}

struct span batch_value(const struct farmer_batch *batch, size_t index)
{
    return buffer_span(&batch->envs[index].value);
}

bool batch_failure(const struct farmer_batch *batch, size_t *index, struct span *details)
{
    if (!batch->last_failed)
        return false;
    *index = batch->last_failed->index;
    *details = buffer_span(&batch->last_failed->value);
    return true;
}

uint64_t farmer_batch_counter(const struct farmer_batch *batch, const char *name)
{
    static const char *const names[COUNT_KINDS] = {[COUNT_FAULTS] = "faults",
                                                   [COUNT_REPLAYS] = "replays",
                                                   [COUNT_FALLBACKS] = "fallbacks",
                                                   [COUNT_MOVES] = "moves"};

    for (int kind = 0; kind < COUNT_KINDS; kind++) {
        if (strcmp(name, names[kind]) == 0)
            return batch->counts[kind];
    }
    return 0;
}

size_t farmer_batch_count(const struct farmer_batch *batch)
{
    return batch->config.count;
}

const struct farmer_space *farmer_batch_observation_space(const struct farmer_batch *batch)
{
    return batch->observation_space;
}

const struct farmer_space *farmer_batch_action_space(const struct farmer_batch *batch)
{
    return batch->action_space;
}

const char *farmer_batch_farm(const struct farmer_batch *batch, size_t index)
{
    const struct lease *lease = index < batch->config.count ? &batch->envs[index].lease : NULL;
    return lease && lease->route ? lease->farm->name : "";
}
