/* Joins each env's state machine to its lease, to the provision and to the batch's counters. */
#include "common/base/text.h"
#include "farmer/batch/provision.h"
#include "farmer/batch/standby.h"
#include "farmer/net/context.h"

static struct batch_env *batch_env_of(struct env *core)
{
    return list_item(core, struct batch_env, core);
}

void batch_env_init(struct batch_env *env, struct farmer_batch *batch, size_t index, bool standby)
{
    *env = (struct batch_env){.batch = batch, .index = index};
    env_init(&env->core, standby ? &batch->standby_policy : &batch->policy);
    list_init(&env->link);
}

void batch_env_free(struct batch_env *env)
{
    lease_give_back(&env->lease);
    lease_give_back(&env->aside);
    env_free(&env->core);
    space_free(env->shard.observations);
    space_free(env->shard.actions);
}

/* An episode's length in seconds goes by the real clock, which does not pause with the loop's. */
static void receive(struct lease *lease, const struct item_outcome *item, mono_ms now)
{
    struct batch_env *env = list_item(lease, struct batch_env, lease);
    struct remote_farm *farm = lease->farm;
    struct env_outcome outcome = {item->status, item->payload, item->delivered, farm->name};

    env_receive(&env->core, &outcome, now + farm->farmer->loop.paused);
}

void batch_env_adopt(struct batch_env *env, const struct grant *grant, uint64_t worker)
{
    if (lease_adopt(&env->lease, grant, worker, receive))
        env_leased(&env->core, clock_now());
    else
        env_refused(&env->core, &(struct farm_error){FARM_ENOMEM, "out of memory"},
                    (struct span){NULL, 0});
}

static void request_lease(struct env *core)
{
    if (!core->policy->standby) /* A standby is started only when a lease is at hand. */
        provision_request(batch_env_of(core));
}

/* The farm is told with the request for a replacement, so that the slot goes to no other trainer in
 * between, or else when the env finishes. */
static void release_lease(struct env *core)
{
    lease_give_back(&batch_env_of(core)->lease);
}

static void exclude_farm(struct env *core, const struct farm_error *why, struct span details)
{
    provision_exclude(batch_env_of(core), why, details);
}

static mono_ms deadline_of(const struct batch_config *config, enum op op)
{
    mono_ms deadline = op == OP_STEP      ? config->step_timeout
                       : op == OP_INSPECT ? config->construct_timeout
                                          : config->reset_timeout;
    return deadline ? deadline : NEVER;
}

static void send_item(struct env *core, enum op op, struct span argument)
{
    struct batch_env *env = batch_env_of(core);
    /* The other envs' results must not wait for a standby to be built. */
    bool alone = env->pace == BATCH_FIRST_READY || core->policy->standby;
    struct item item = {
        .op = op,
        .argument = argument,
        .group = alone ? env->lease.worker : env->batch->group,
        .deadline = deadline_of(&env->batch->config, op),
        .operations = op == OP_RESTORE ? env_replayed_operations(core) : 0,
    };

    lease_send(&env->lease, &item);
}

static enum farm_status check_description(struct env *core, struct span description,
                                          struct farm_error *err)
{
    struct batch_env *env = batch_env_of(core);
    enum farm_status status = space_check_description(env, description, err);

    if (status == FARM_OK)
        provision_note_built(env);
    return status;
}

static bool has_target(struct env *core)
{
    return standby_target_of(batch_env_of(core)) != NULL;
}

static struct batch_env *target_slot(const struct batch_env *env)
{
    return &env->batch->move_targets[env->index];
}

static void swap_with_target(struct env *core)
{
    struct batch_env *env = batch_env_of(core);

    lease_swap(&env->lease, &target_slot(env)->lease);
    /* The other farm may be of another release, whose host takes other verbs. */
    buffer_swap(&core->description, &target_slot(env)->core.description);
}

static void release_target(struct env *core)
{
    struct batch_env *env = batch_env_of(core);

    standby_dismiss(target_slot(env));
    provision_review_standbys(env->batch);
}

static void set_lease_aside(struct env *core)
{
    struct batch_env *env = batch_env_of(core);
    lease_swap(&env->lease, &env->aside);
}

static bool take_lease_back(struct env *core)
{
    struct batch_env *env = batch_env_of(core);

    lease_swap(&env->lease, &env->aside);
    farmer_wake_heartbeat(env->batch->farmer);
    return env->lease.route != NULL;
}

static void release_lease_aside(struct env *core)
{
    struct batch_env *env = batch_env_of(core);

    lease_give_back(&env->aside);
    farmer_wake_heartbeat(env->batch->farmer);
}

/* Envs that share a worker fail together, and one warning does for them all. */
static void warn_of_fault(const struct batch_env *env, const char *remedy, const char *cause)
{
    struct farmer_batch *batch = env->batch;
    bool warned = batch->warned_worker == env->lease.worker;

    batch->warned_worker = env->lease.worker;
    farmer_log(batch->farmer, warned ? FARMER_LOG_INFO : FARMER_LOG_WARNING,
               "env %zu is being %s%s: %s", env->index, remedy,
               batch->config.packing == 1 ? "" : ", as are those that share its worker", cause);
}

/* Envs of one name are warned of once. A peer that makes names up cannot fill the log. */
static void warn_of_state_left(struct farmer_batch *batch, const char *warning)
{
    uint64_t name = span_hash((struct span){(const uint8_t *)warning, strcspn(warning, ":")}, 0);
    struct buffer safe = {0};

    for (size_t i = 0; i < batch->warned_count; i++) {
        if (batch->warned_names[i] == name)
            return;
    }
    if (batch->warned_count == MOST_WARNED_NAMES)
        return;
    batch->warned_names[batch->warned_count++] = name;
    text_append_safe(&safe, span_of_text(warning));
    farmer_log(batch->farmer, FARMER_LOG_WARNING, "%s", buffer_text(&safe));
    buffer_free(&safe);
}

static void log_report(const struct batch_env *env, enum env_report report, const char *cause)
{
    struct farmer *farmer = env->batch->farmer;

    if (report == ENV_REPORT_REPLAYING || report == ENV_REPORT_REPLACING)
        warn_of_fault(env, report == ENV_REPORT_REPLAYING ? "replayed" : "replaced", cause);
    else if (report == ENV_REPORT_REPLAYED)
        farmer_log(farmer, FARMER_LOG_INFO, "env %zu has replayed %zu items on %s", env->index,
                   recorder_replay_length(&env->core.recorder), env->lease.farm->name);
    else if (report == ENV_REPORT_REPLAY_FAILED)
        farmer_log(farmer, FARMER_LOG_WARNING, "env %zu: %s", env->index, cause);
    else if (report == ENV_REPORT_STATE_LEFT)
        warn_of_state_left(env->batch, cause);
    else if (report == ENV_REPORT_MOVED)
        farmer_log(farmer, FARMER_LOG_INFO, "env %zu has moved from %s to %s", env->index,
                   target_slot(env)->lease.farm->name, env->lease.farm->name);
    else if (report == ENV_REPORT_MOVE_POSTPONED || report == ENV_REPORT_MOVE_FAILED)
        farmer_log(farmer, FARMER_LOG_WARNING, "env %zu will leave %s %s: %s", env->index,
                   env->lease.farm->name,
                   report == ENV_REPORT_MOVE_FAILED ? "at another try"
                                                    : "at its episode's end, and not by replay",
                   cause);
}

static void take_report(struct env *core, enum env_report report, const char *cause)
{
    struct batch_env *env = batch_env_of(core);
    _Atomic uint64_t *counters = env->batch->counters;

    if (report == ENV_REPORT_BUILD_FAULT)
        remote_farm_judge(env->lease.farm, REMOTE_FARM_FAILED);
    if (core->policy->standby)
        return;
    counters[COUNTER_FAULTS] += report == ENV_REPORT_FAULT || report == ENV_REPORT_BUILD_FAULT;
    counters[COUNTER_REPLAYS] += report == ENV_REPORT_REPLAYED;
    counters[COUNTER_FALLBACKS] +=
        report == ENV_REPORT_REPLAY_IMPOSSIBLE || report == ENV_REPORT_REPLAY_FAILED;
    counters[COUNTER_MOVES] += report == ENV_REPORT_MOVED;
    log_report(env, report, cause);
}

static void finish(struct env *core)
{
    struct batch_env *env = batch_env_of(core);
    struct farmer_batch *batch = env->batch;

    if (!env->lease.route)
        farmer_wake_heartbeat(batch->farmer);
    if (core->policy->standby) {
        provision_standby_done(env);
    } else {
        list_append(&batch->done, &env->link);
        batch->done_count++;
        batch->failed_count += core->status != FARM_OK;
    }
    batch_wake_observer(batch);
}

const struct env_effects batch_effects = {
    .request_lease = request_lease,
    .release_lease = release_lease,
    .exclude_farm = exclude_farm,
    .send = send_item,
    .check_description = check_description,
    .has_target = has_target,
    .swap_with_target = swap_with_target,
    .release_target = release_target,
    .set_lease_aside = set_lease_aside,
    .take_lease_back = take_lease_back,
    .release_lease_aside = release_lease_aside,
    .report = take_report,
    .finish = finish,
};
