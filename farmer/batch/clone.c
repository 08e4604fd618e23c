#include "farmer/batch/clone.h"

#include <math.h>

#include "common/msgpack/writer.h"
#include "farmer/batch/provision.h"
#include "farmer/core/copy.h"
#include "farmer/lease/acquisition.h"
#include "farmer/net/blocking.h"

/* The first two are the way by fork. The next two are the way by snapshot, if that has failed. */
enum stage {
    STAGE_LEASING_FORKS,
    STAGE_FORKING,
    STAGE_LEASING_ANYWHERE,
    STAGE_RESTORING,
    STAGE_DONE
};

struct clone {
    struct cloning *cloning;
    struct lease fork; /* Until all the forks have answered, and each is given its batch. */
    struct farmer_batch *batch;
};

struct cloning {
    struct farmer_batch *parent;
    struct task task;
    enum stage stage;
    mono_ms timeout, deadline;
    uint64_t ticket;

    struct acquisition *acquisition;
    struct list no_exclusions;
    struct buffer options;
    struct span *codes;
    struct grant *grants;

    size_t unanswered;
    struct buffer restore;     /* The argument of each clone's OP_RESTORE. */
    struct farm_error no_fork; /* Its status is FARM_OK until there is a reason not to fork. */
    struct farm_error outcome;
    size_t count;
    struct clone clones[];
};

static struct batch_env *parent_env(const struct cloning *cloning)
{
    return cloning->parent->envs;
}

static void end_acquisition(struct cloning *cloning)
{
    acquisition_free(cloning->acquisition);
    cloning->acquisition = NULL;
}

static void give_back_forks(struct cloning *cloning)
{
    end_acquisition(cloning);
    for (size_t i = 0; i < cloning->count; i++)
        lease_give_back(&cloning->clones[i].fork);
    farmer_wake_heartbeat(cloning->parent->farmer);
}

/* `failure` is NULL for a success. */
static void conclude(struct cloning *cloning, const struct farm_error *failure)
{
    if (failure) {
        cloning->outcome = *failure;
        give_back_forks(cloning);
    }
    cloning->stage = STAGE_DONE;
    batch_wake_observer(cloning->parent);
}

static void run_out_of_memory(struct cloning *cloning)
{
    conclude(cloning, &(struct farm_error){FARM_ENOMEM, "out of memory"});
}

/* Fills in what both ways ask for, and starts asking. */
static void start_acquisition(struct cloning *cloning, struct acquisition_request *request,
                              bool waits, mono_ms now)
{
    request->count = cloning->count;
    request->ticket = cloning->ticket;
    request->timeout = waits ? cloning->timeout : 0;
    request->deadline = waits ? cloning->deadline : now;
    request->options = buffer_span(&cloning->options);
    request->exclusions = &cloning->no_exclusions;
    if (!cloning->options.failed)
        cloning->acquisition = acquisition_new(cloning->parent->farmer, request, &cloning->task);
    if (!cloning->acquisition)
        run_out_of_memory(cloning);
    task_wake(&cloning->task);
}

static bool make_batches(struct cloning *cloning)
{
    for (size_t i = 0; i < cloning->count; i++) {
        if (!batch_make_like(cloning->parent, &cloning->clones[i].batch))
            return false;
    }
    return true;
}

/* ---- By snapshot ---- */

static void fail_both_ways(struct cloning *cloning, struct farm_error *err)
{
    const char *why = cloning->no_fork.message;

    /* The lines after the first tell of the farms, and would be said twice. */
    error_prefix(err, "cannot clone the env by a fork (%.*s), or by a snapshot",
                 (int)strcspn(why, "\n"), why);
    conclude(cloning, err);
}

static bool lacks_room(const struct farm_error *err)
{
    return err->status == FARM_EFULL || err->status == FARM_ENOFIT;
}

static bool is_private(const struct cloning *cloning)
{
    return cloning->parent->farmer->private_farm != NULL;
}

/* A snapshot would find no other farm to go to. */
static void refuse_on_full_private_farm(struct cloning *cloning)
{
    struct farm_error err;

    error_set(&err, cloning->no_fork.status,
              "cannot clone the env: %s\nClose other envs, or give the local farmer more capacity",
              cloning->no_fork.message);
    conclude(cloning, &err);
}

static void refuse_without_snapshots(struct cloning *cloning)
{
    const struct farm_error *why = &cloning->no_fork;
    struct farm_error err;

    error_set(&err, why->status == FARM_EBUILD ? FARM_EINVAL : why->status,
              "cannot clone the env by a fork: %s\nAcquire it with snapshots=True, so that it can "
              "be cloned by a snapshot%s",
              why->message, lacks_room(why) ? " on another farm" : "");
    conclude(cloning, &err);
}

static enum farm_status take_snapshot(struct cloning *cloning, struct farm_error *err)
{
    struct buffer snapshot = {0};
    enum farm_status status = batch_snapshot(cloning->parent, 0, &snapshot, err);

    pack_array(&cloning->restore, 2);
    pack_bin(&cloning->restore, snapshot.data, snapshot.size);
    pack_nil(&cloning->restore);
    buffer_free(&snapshot);
    return status == FARM_OK && cloning->restore.failed ? farm_out_of_memory(err) : status;
}

static void lease_anywhere(struct cloning *cloning, mono_ms now)
{
    const struct batch_config *config = &cloning->parent->config;
    struct acquisition_request request = provision_terms(cloning->parent);

    cloning->stage = STAGE_LEASING_ANYWHERE;
    for (size_t i = 0; config->codes && i < cloning->count; i++)
        cloning->codes[i] = config->codes[0];
    request.codes = config->codes ? cloning->codes : NULL;
    buffer_clear(&cloning->options);
    batch_config_pack_options(config, 1, &cloning->options);
    start_acquisition(cloning, &request, true, now);
}

static void fall_back(struct cloning *cloning, mono_ms now)
{
    struct farm_error err;

    give_back_forks(cloning);
    if (is_private(cloning) && lacks_room(&cloning->no_fork)) {
        refuse_on_full_private_farm(cloning);
    } else if (!cloning->parent->config.snapshots) {
        refuse_without_snapshots(cloning);
    } else if (take_snapshot(cloning, &err) != FARM_OK) {
        fail_both_ways(cloning, &err);
    } else {
        farmer_log(cloning->parent->farmer, FARMER_LOG_INFO, "cloning by a snapshot, as %s",
                   cloning->no_fork.message);
        lease_anywhere(cloning, now);
    }
}

/* The env asks for a lease when it starts, and is given the grant before its batch can seek one. */
static void start_restoring(struct cloning *cloning, struct farmer_batch *batch,
                            const struct grant *grant)
{
    struct batch_env *env = batch->envs;

    batch->observer = &cloning->task;
    env_start(&env->core, OP_RESTORE, false, clock_now());
    list_remove(&env->link);
    batch_env_adopt(env, grant, ++batch->farmer->last_group);
}

static void restore_clones(struct cloning *cloning)
{
    bool made = make_batches(cloning);

    for (size_t i = 0; made && i < cloning->count; i++) {
        struct buffer *argument = &cloning->clones[i].batch->envs->core.operation.argument;
        buffer_assign(argument, buffer_span(&cloning->restore));
        made = !argument->failed;
    }
    cloning->stage = STAGE_RESTORING;
    for (size_t i = 0; i < cloning->count; i++) {
        const struct grant *grant = &cloning->grants[i];
        if (made)
            start_restoring(cloning, cloning->clones[i].batch, grant);
        else
            remote_farm_release(grant->farm, grant->epoch, &grant->id);
    }
    if (!made)
        run_out_of_memory(cloning);
}

static void await_restores(struct cloning *cloning)
{
    bool all_done = true;
    struct farm_error err;

    for (size_t i = 0; i < cloning->count; i++) {
        struct env *core = &cloning->clones[i].batch->envs->core;
        all_done &= core->state == ENV_IDLE;
        if (core->state != ENV_IDLE || core->status == FARM_OK)
            continue;
        error_set(&err, core->status, "%s", buffer_text(&core->message));
        fail_both_ways(cloning, &err);
        return;
    }
    if (all_done)
        conclude(cloning, NULL);
}

/* ---- By fork ---- */

static enum farm_status check_farm_forks(struct remote_farm *farm, struct farm_error *err)
{
    farmer_lock(farm->farmer);
    struct farm_facts facts = farm->facts;
    farmer_unlock(farm->farmer);

    if (!facts.knows_clones)
        return farm_fail(err, FARM_EINVAL, "its farm, %s, is of a release that cannot fork an env",
                         farm->name);
    if (!facts.makes_clones)
        return farm_fail(err, FARM_EINVAL, "it is confined, and a fork would share its files");
    return FARM_OK;
}

/* The worker has the last word, but these need no asking. */
static enum farm_status check_can_fork(const struct batch_env *env, struct farm_error *err)
{
    struct remote_farm *farm = env->lease.farm;

    if (env->batch->farmer->inline_worker)
        return farm_fail(err, FARM_EINVAL, "it runs inline, in the trainer's own process");
    if (env->core.instance != INSTANCE_CURRENT)
        return farm_fail(err, FARM_ESTALE, "its worker was lost, and has yet to be replaced");
    if (env->lease.epoch != farm->epoch)
        return farm_fail(err, FARM_ESTALE, "its farm, %s, was lost", farm->name);
    if (!remote_farm_is_listed(farm))
        return farm_fail(err, FARM_EFULL, "its farm, %s, is no longer listed", farm->name);
    return check_farm_forks(farm, err);
}

/* Where a snapshot would do, it is better to look at the other farms than to wait for this one. */
static void lease_forks(struct cloning *cloning, mono_ms now)
{
    const struct batch_config *config = &cloning->parent->config;
    const struct lease *lease = &parent_env(cloning)->lease;
    struct acquisition_request request = provision_terms(cloning->parent);

    request.only_farm = lease->farm;
    request.shared_data = NULL;
    request.project = NULL;
    pack_map(&cloning->options, 1);
    pack_field_text(&cloning->options, lease_options[OPTION_PARENT].name, lease->id.text);
    start_acquisition(cloning, &request, !config->snapshots || is_private(cloning), now);
}

static void receive_answer(struct lease *lease, const struct item_outcome *outcome, mono_ms now)
{
    struct cloning *cloning = list_item(lease, struct clone, fork)->cloning;
    (void)now;

    if (outcome->status != FARM_OK && cloning->no_fork.status == FARM_OK)
        rpc_read_error(outcome->payload, &cloning->no_fork);
    cloning->unanswered--;
    task_wake(&cloning->task);
}

/* A fork is not given to an env before it has answered, because an env that fails to be built takes
 * a new instance, which would be no clone. */
static void inspect_forks(struct cloning *cloning)
{
    struct farmer *farmer = cloning->parent->farmer;
    struct item item = {.op = OP_INSPECT, .group = ++farmer->last_group, .deadline = NEVER};
    bool adopted = true;

    cloning->stage = STAGE_FORKING;
    cloning->unanswered = cloning->count;
    for (size_t i = 0; i < cloning->count; i++) {
        struct lease *fork = &cloning->clones[i].fork;
        if (lease_adopt(fork, &cloning->grants[i], ++farmer->last_group, receive_answer))
            lease_send(fork, &item);
        else
            adopted = false;
    }
    if (!adopted)
        run_out_of_memory(cloning);
}

static bool adopt_forks(struct cloning *cloning)
{
    const struct batch_env *parent = parent_env(cloning);
    bool whole = make_batches(cloning);

    for (size_t i = 0; whole && i < cloning->count; i++) {
        struct clone *clone = &cloning->clones[i];
        struct batch_env *env = clone->batch->envs;
        lease_swap(&env->lease, &clone->fork);
        env->lease.receive = parent->lease.receive;
        whole = env_copy(&env->core, &parent->core);
    }
    return whole;
}

static void await_forks(struct cloning *cloning, mono_ms now)
{
    if (cloning->no_fork.status != FARM_OK)
        fall_back(cloning, now);
    else if (cloning->unanswered)
        return;
    else if (adopt_forks(cloning))
        conclude(cloning, NULL);
    else
        run_out_of_memory(cloning);
}

/* ---- Its life ---- */

static void await_grants(struct cloning *cloning, mono_ms now)
{
    bool forks = cloning->stage == STAGE_LEASING_FORKS;
    struct farm_error err;
    enum farm_status status = acquisition_advance(cloning->acquisition, now, cloning->grants, &err);

    if (status == FARM_OK) {
        (forks ? inspect_forks : restore_clones)(cloning);
        end_acquisition(cloning);
    } else if (status != FARM_EBUSY && forks) {
        cloning->no_fork = err;
        fall_back(cloning, now);
    } else if (status != FARM_EBUSY) {
        fail_both_ways(cloning, &err);
    }
}

static void run(struct task *task, mono_ms now)
{
    struct cloning *cloning = list_item(task, struct cloning, task);

    switch (cloning->stage) {
    case STAGE_LEASING_FORKS:
    case STAGE_LEASING_ANYWHERE:
        await_grants(cloning, now);
        break;
    case STAGE_FORKING:
        await_forks(cloning, now);
        break;
    case STAGE_RESTORING:
        await_restores(cloning);
        break;
    case STAGE_DONE:
        break;
    }
}

static enum farm_status check_request(const struct farmer_batch *parent, size_t count,
                                      double timeout, struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(parent->farmer, err);

    INVARIANT(parent->config.single && !parent->cloning);
    if (status != FARM_OK)
        return status;
    if (count < 1 || count > MAX_BATCH)
        return farm_fail(err, FARM_EINVAL, "the number of clones must be from 1 to %d", MAX_BATCH);
    if (isnan(timeout))
        return farm_fail(err, FARM_EINVAL, "the timeout is not a number");
    if (parent->envs->phase != PHASE_FREE)
        return farm_fail(err, FARM_EBUSY, "the last %s must be waited for before a clone",
                         op_name(parent->envs->staged_op));
    return env_check_operation(&parent->envs->core, OP_CALL, err);
}

static void cloning_free(struct cloning *cloning)
{
    buffer_free(&cloning->options);
    buffer_free(&cloning->restore);
    free(cloning->codes);
    free(cloning->grants);
    free(cloning);
}

static struct cloning *cloning_new(struct farmer_batch *parent, size_t count, double timeout)
{
    struct cloning *cloning = calloc(1, sizeof *cloning + count * sizeof(struct clone));

    if (!cloning)
        return NULL;
    cloning->parent = parent;
    cloning->count = count;
    cloning->timeout = clock_from_seconds(timeout);
    cloning->ticket = clock_wall_us();
    cloning->codes = calloc(count, sizeof *cloning->codes);
    cloning->grants = calloc(count, sizeof *cloning->grants);
    list_init(&cloning->no_exclusions);
    for (size_t i = 0; i < count; i++)
        cloning->clones[i].cloning = cloning;
    if (cloning->codes && cloning->grants)
        return cloning;
    cloning_free(cloning);
    return NULL;
}

enum farm_status batch_begin_clone(struct farmer_batch *parent, size_t count, double timeout,
                                   struct farm_error *err)
{
    struct loop *loop = &parent->farmer->loop;
    enum farm_status status = check_request(parent, count, timeout, err);
    struct cloning *cloning = status == FARM_OK ? cloning_new(parent, count, timeout) : NULL;

    if (!cloning)
        return status == FARM_OK ? farm_out_of_memory(err) : status;
    loop_lock(loop);
    mono_ms now = loop_now(loop);
    parent->cloning = cloning;
    cloning->deadline = now + cloning->timeout;
    task_init(&cloning->task, loop, run);
    if (check_can_fork(parent->envs, &cloning->no_fork) == FARM_OK)
        lease_forks(cloning, now);
    else
        fall_back(cloning, now);
    loop_run(loop);
    loop_unlock(loop);
    return FARM_OK;
}

bool batch_clone_is_done(const struct farmer_batch *parent)
{
    return parent->cloning->stage == STAGE_DONE;
}

static bool is_done(void *parent)
{
    return batch_clone_is_done(parent);
}

static enum farm_status await_done(struct farmer_batch *parent, struct farm_error *err)
{
    struct task *observer = parent->observer;
    struct loop_wait wait;

    loop_wait_begin(&wait, &parent->farmer->loop, is_done, parent);
    parent->observer = &wait.task;
    enum farm_status status = farmer_block(parent->farmer, &wait, NEVER, err);
    parent->observer = observer;
    loop_wait_end(&wait);
    return status;
}

/* The restore was no operation of the batch's owner, so there is nothing for it to collect. */
static struct farmer_batch *hand_over(struct clone *clone)
{
    struct farmer_batch *batch = clone->batch;

    clone->batch = NULL;
    batch->observer = NULL;
    batch->done_count = 0;
    list_remove(&batch->envs->link);
    return batch;
}

enum farm_status batch_collect_clone(struct farmer_batch *parent, struct farmer_batch **clones,
                                     struct farm_error *err)
{
    struct cloning *cloning = parent->cloning;
    enum farm_status status = farmer_check_usable(parent->farmer, err);

    if (status == FARM_OK) {
        loop_lock(&parent->farmer->loop);
        status = await_done(parent, err);
        if (status == FARM_OK && cloning->outcome.status != FARM_OK)
            status = farm_fail(err, cloning->outcome.status, "%s", cloning->outcome.message);
        for (size_t i = 0; status == FARM_OK && i < cloning->count; i++)
            clones[i] = hand_over(&cloning->clones[i]);
        loop_unlock(&parent->farmer->loop);
    }
    batch_cancel_clone(parent);
    return status;
}

void batch_cancel_clone(struct farmer_batch *parent)
{
    struct cloning *cloning = parent->cloning;

    if (!cloning || farmer_is_inherited(parent->farmer))
        return;
    loop_lock(&parent->farmer->loop);
    if (cloning->stage != STAGE_DONE)
        give_back_forks(cloning);
    for (size_t i = 0; i < cloning->count; i++) {
        if (cloning->clones[i].batch)
            cloning->clones[i].batch->observer = NULL;
    }
    task_stop(&cloning->task);
    parent->cloning = NULL;
    loop_run(&parent->farmer->loop);
    loop_unlock(&parent->farmer->loop);

    for (size_t i = 0; i < cloning->count; i++)
        farmer_batch_release(cloning->clones[i].batch);
    cloning_free(cloning);
}
