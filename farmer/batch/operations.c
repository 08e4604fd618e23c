/* The way of an operation through a batch: it is staged, submitted and collected. */
#include "farmer/batch/operations.h"

#include "farmer/batch/clone.h"
#include "farmer/batch/provision.h"
#include "farmer/batch/snapshots.h"
#include "farmer/batch/stats.h"
#include "farmer/net/blocking.h"

static struct batch_env *env_at(struct list *node)
{
    return list_item(node, struct batch_env, link);
}

static void forget_collected(struct farmer_batch *batch)
{
    while (list_shift(&batch->collected))
        continue;
}

/* ---- Staging ---- */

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
              op_name(batch->envs[index].staged_op));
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
    struct batch_env *env = &batch->envs[index];
    env->phase = PHASE_STAGED;
    env->staged_op = op;
    buffer_clear(&env->core.operation.argument);
    list_append(&batch->staged, &env->link);
    return &env->core.operation.argument;
}

void batch_unstage(struct farmer_batch *batch)
{
    for (struct list *node; (node = list_shift(&batch->staged));)
        env_at(node)->phase = PHASE_FREE;
}

/* ---- Submitting ---- */

static enum farm_status check_staged(const struct batch_env *env, struct farm_error *err)
{
    const struct buffer *argument = &env->core.operation.argument;
    const struct farmer_space *actions =
        env->shard.rows ? env->shard.actions : env->batch->action_space;

    if (argument->failed)
        return farm_out_of_memory(err);
    if (env->staged_op == OP_RESTORE)
        return snapshot_check_staged(env, err);
    enum farm_status status = env_check_operation(&env->core, env->staged_op, err);
    if (status != FARM_OK || env->staged_op != OP_STEP ||
        env->batch->config.values[OPTION_CHECK_ACTIONS].size ||
        space_check(actions, buffer_span(argument), err) == FARM_OK)
        return status;
    error_prefix(err, "the action was refused");
    return FARM_EINVAL;
}

/* What broke one env may have taken others that were idle, and one reset must do for them all. */
static bool is_repair(const struct farmer_batch *batch)
{
    if (batch->config.on_fault != ON_FAULT_RAISE)
        return false;
    list_each (node, &batch->staged) {
        if (env_at(node)->core.fate == EPISODE_BROKEN)
            return true;
    }
    return false;
}

void batch_start_staged(struct farmer_batch *batch, enum batch_pace pace)
{
    mono_ms now = clock_now();
    bool repairs = is_repair(batch);

    batch_stats_enter(batch);
    for (struct list *node; (node = list_shift(&batch->staged));) {
        struct batch_env *env = env_at(node);
        env->phase = PHASE_PENDING;
        env->pace = pace;
        env->counted = false;
        batch->pending++;
        if (env->staged_op == OP_RESTORE)
            snapshot_prepare_restore(env);
        env_start(&env->core, env->staged_op, repairs && env->staged_op == OP_RESET, now);
    }
    provision_resume(batch);
    loop_run(&batch->farmer->loop);
    batch_stats_leave(batch);
}

enum farm_status batch_submit(struct farmer_batch *batch, enum batch_pace pace,
                              struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    batch->last_failed = NULL;
    for (struct list *node = batch->staged.next; node != &batch->staged && status == FARM_OK;
         node = node->next) {
        status = check_staged(env_at(node), err);
        if (status != FARM_OK && !batch->config.single)
            error_prefix(err, "env %zu", env_at(node)->index);
    }
    if (status != FARM_OK) {
        batch_unstage(batch);
        return status;
    }
    atomic_store_explicit(&batch->farmer->interrupted, false, memory_order_relaxed);
    loop_lock(&batch->farmer->loop);
    batch_start_staged(batch, pace);
    loop_unlock(&batch->farmer->loop);
    return FARM_OK;
}

/* ---- Collecting ---- */

/* Of an env whose operation is pending. */
static bool is_done(const struct batch_env *env)
{
    return env->core.state == ENV_IDLE;
}

/* An env stays done until it is collected, so a whole wait passes over the list only once. */
static bool are_chosen_done(struct batch_goal *goal)
{
    while (goal->known_done < goal->count &&
           is_done(&goal->batch->envs[goal->chosen[goal->known_done]]))
        goal->known_done++;
    return goal->known_done == goal->count;
}

static size_t count_unanswered(const struct batch_goal *goal)
{
    size_t count = 0;

    if (goal->kind != GOAL_CHOSEN)
        return goal->batch->pending - goal->batch->done_count;
    for (size_t i = 0; i < goal->count; i++)
        count += !is_done(&goal->batch->envs[goal->chosen[i]]);
    return count;
}

static bool is_reached(void *context)
{
    struct batch_goal *goal = context;
    const struct farmer_batch *batch = goal->batch;

    if (goal->kind == GOAL_CHOSEN)
        return are_chosen_done(goal);
    if (goal->kind != GOAL_ALL && batch->failed_count)
        return true;
    if (goal->kind == GOAL_FIRST)
        return batch->done_count >= goal->count;
    return batch->done_count == batch->pending &&
           (goal->kind == GOAL_ALL || !provision_is_stocking(batch));
}

bool batch_can_collect(struct farmer_batch *batch)
{
    struct batch_goal goal = {.batch = batch, .kind = batch->open ? GOAL_ALL : GOAL_BUILT};
    return batch->cloning ? batch_clone_is_done(batch) : is_reached(&goal);
}

bool batch_is_ready(struct farmer_batch *batch)
{
    if (farmer_check_usable(batch->farmer, NULL) != FARM_OK)
        return true;
    loop_lock(&batch->farmer->loop);
    bool is_ready = batch_can_collect(batch);
    loop_unlock(&batch->farmer->loop);
    return is_ready;
}

static enum farm_status await_goal(struct batch_goal *goal, double timeout, struct farm_error *err)
{
    struct farmer_batch *batch = goal->batch;
    struct task *observer = batch->observer;
    struct loop_wait wait;

    if (is_reached(goal))
        return FARM_OK;
    loop_wait_begin(&wait, &batch->farmer->loop, is_reached, goal);
    batch->observer = &wait.task;
    enum farm_status status =
        farmer_block(batch->farmer, &wait, clock_now() + clock_from_seconds(timeout), err);
    batch->observer = observer;
    loop_wait_end(&wait);
    if (status == FARM_ETIMEOUT)
        error_set(err, status, "%zu of the envs have not answered within %g s",
                  count_unanswered(goal), timeout);
    return status;
}

static void take(struct batch_env *env)
{
    struct farmer_batch *batch = env->batch;

    list_remove(&env->link);
    list_append(&batch->collected, &env->link);
    env->phase = PHASE_FREE;
    batch->pending--;
    batch->done_count--;
    batch->failed_count -= env->core.status != FARM_OK;
}

static enum farm_status report(struct batch_env *env, struct farm_error *err)
{
    struct farmer_batch *batch = env->batch;

    batch->last_failed = env;
    error_set(err, env->core.status, "%s", buffer_text(&env->core.message));
    if (!batch->config.single && (batch->open || (batch->config.codes && env->core.value.size)))
        error_prefix(err, "env %zu", env->index);
    return env->core.status;
}

/* Takes all that are done, and reports the failure with the lowest index. */
static enum farm_status take_all(struct farmer_batch *batch, struct farm_error *err)
{
    struct batch_env *failed = NULL;

    list_each (node, &batch->done) {
        struct batch_env *env = env_at(node);
        if (env->core.status != FARM_OK && (!failed || env < failed))
            failed = env;
        take(env);
    }
    return failed ? report(failed, err) : FARM_OK;
}

static enum farm_status take_first(const struct batch_goal *goal, struct farm_error *err)
{
    struct farmer_batch *batch = goal->batch;

    for (struct list *node = batch->done.next; batch->failed_count; node = node->next) {
        if (env_at(node)->core.status != FARM_OK) {
            take(env_at(node));
            return report(env_at(node), err);
        }
    }
    for (size_t i = 0; i < goal->count; i++) {
        goal->indices[i] = env_at(batch->done.next)->index;
        take(env_at(batch->done.next));
    }
    return FARM_OK;
}

static enum farm_status take_chosen(const struct batch_goal *goal, struct farm_error *err)
{
    struct farmer_batch *batch = goal->batch;

    for (size_t i = 0; batch->failed_count && i < goal->count; i++) {
        struct batch_env *env = &batch->envs[goal->chosen[i]];
        if (env->core.status != FARM_OK) {
            take(env);
            return report(env, err);
        }
    }
    for (size_t i = 0; i < goal->count; i++)
        take(&batch->envs[goal->chosen[i]]);
    return FARM_OK;
}

static enum farm_status take_goal(const struct batch_goal *goal, struct farm_error *err)
{
    if (goal->kind == GOAL_CHOSEN)
        return take_chosen(goal, err);
    return goal->kind == GOAL_FIRST ? take_first(goal, err) : take_all(goal->batch, err);
}

enum farm_status batch_collect(struct batch_goal *goal, double timeout, struct farm_error *err)
{
    struct farmer_batch *batch = goal->batch;
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    forget_collected(batch);
    batch->last_failed = NULL;
    if (status != FARM_OK)
        return status;
    loop_lock(&batch->farmer->loop);
    batch_stats_enter(batch);
    status = await_goal(goal, timeout, err);
    if (status == FARM_OK)
        status = take_goal(goal, err);
    batch_stats_count_collected(batch, goal->kind == GOAL_FIRST && batch->pending);
    batch_stats_leave(batch);
    loop_unlock(&batch->farmer->loop);
    return status;
}

enum farm_status batch_collect_all(struct farmer_batch *batch, double timeout,
                                   struct farm_error *err)
{
    return batch_collect(&(struct batch_goal){.batch = batch, .kind = GOAL_ALL}, timeout, err);
}

enum farm_status batch_drain(struct farmer_batch *batch, struct farm_error *err)
{
    enum farm_status status = batch_collect_all(batch, FARMER_FOREVER, err);

    status = batch->last_failed ? FARM_OK : status;
    batch->last_failed = NULL;
    return status;
}

enum farm_status batch_collect_first(struct farmer_batch *batch, size_t *indices, size_t count,
                                     double timeout, struct farm_error *err)
{
    struct batch_goal goal = {.batch = batch, .kind = GOAL_FIRST, .count = count};

    goal.indices = indices;
    if (count && count <= batch->pending)
        return batch_collect(&goal, timeout, err);
    forget_collected(batch);
    batch->last_failed = NULL;
    return farm_fail(err, FARM_EINVAL, "cannot wait for %zu envs, with %zu sent", count,
                     batch->pending);
}

static enum farm_status name_chosen(struct farmer_batch *batch, size_t index,
                                    struct farm_error *err)
{
    if (index >= batch->config.count)
        return farm_fail(err, FARM_EINVAL, "there is no env %zu in a batch of %zu", index,
                         batch->config.count);
    if (batch->envs[index].named)
        return farm_fail(err, FARM_EINVAL, "env %zu is named twice", index);
    if (batch->envs[index].phase != PHASE_PENDING)
        return farm_fail(err, FARM_EINVAL,
                         "env %zu has no step to wait for: none was sent, or it has been received",
                         index);
    batch->envs[index].named = true;
    return FARM_OK;
}

static enum farm_status check_chosen(struct farmer_batch *batch, const size_t *indices,
                                     size_t count, struct farm_error *err)
{
    size_t named = 0;

    if (!count)
        return farm_fail(err, FARM_EINVAL, "the list of envs to wait for is empty");
    while (named < count && name_chosen(batch, indices[named], err) == FARM_OK)
        named++;
    for (size_t i = 0; i < named; i++)
        batch->envs[indices[i]].named = false;
    return named == count ? FARM_OK : FARM_EINVAL;
}

enum farm_status batch_collect_chosen(struct farmer_batch *batch, const size_t *indices,
                                      size_t count, double timeout, struct farm_error *err)
{
    struct batch_goal goal = {
        .batch = batch, .kind = GOAL_CHOSEN, .count = count, .chosen = indices};

    if (check_chosen(batch, indices, count, err) == FARM_OK)
        return batch_collect(&goal, timeout, err);
    forget_collected(batch);
    batch->last_failed = NULL;
    return FARM_EINVAL;
}

void batch_undo_collect(struct farmer_batch *batch)
{
    if (farmer_is_inherited(batch->farmer))
        return;
    loop_lock(&batch->farmer->loop);
    struct list *others = batch->done.next;
    for (struct list *node; (node = list_shift(&batch->collected));) {
        list_append(others, node);
        env_at(node)->phase = PHASE_PENDING;
        batch->pending++;
        batch->done_count++;
        batch->failed_count += env_at(node)->core.status != FARM_OK;
    }
    loop_unlock(&batch->farmer->loop);
}

size_t batch_pending(const struct farmer_batch *batch)
{
    return batch->pending;
}

bool batch_failure(const struct farmer_batch *batch, size_t *index, struct span *details)
{
    if (!batch->last_failed)
        return false;
    *index = batch->last_failed->index;
    *details = buffer_span(&batch->last_failed->core.value);
    return true;
}
