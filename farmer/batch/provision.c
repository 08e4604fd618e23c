#include "farmer/batch/provision.h"

#include "farmer/batch/standby.h"
#include "farmer/lease/acquisition.h"
#include "farmer/lease/exclusion.h"
#include "farmer/net/context.h"

/* These two go by the real clock, so that they do not stretch for a trainer whose steps are rare.
 */
#define RESTOCK_PAUSE_MS 2000
#define EXCLUSION_MS 5000
/* A lone lease is released in the middle of a call when that has been given up on, and its slot is
 * wanted for the next episode. A batch's envs are often closed so, and must get to finish. */
#define LONE_RELEASE_GRACE_MS 500
#define NOTHING ((struct span){NULL, 0})

enum purpose { FOR_ENVS, FOR_SPARES, FOR_MOVES };

/* One acquisition, and whom it is for. */
struct attempt {
    struct acquisition *acquisition;
    enum purpose purpose;
    bool is_first;
    bool has_leases_aside; /* Its envs hold slots that they could give up, so it does not wait. */
    size_t count;
    struct batch_env **envs;
    struct span *codes;
    struct grant *grants;
    struct buffer options;
};

struct provision {
    struct farmer_batch *batch;
    struct task task;
    struct attempt attempt;
    size_t largest_worker; /* What "auto" came to. Replacements are packed alike. */

    struct list awaiting; /* Envs that need a lease, and are in no attempt yet. */
    /* An env that goes from one unfit farm to the next keeps its deadline. NEVER until it is set.
     */
    mono_ms deadline;
    bool has_begun;
    struct list exclusions;
    struct buffer first_details; /* Of the oldest exclusion. */

    struct subscription drain_changed;
    unsigned drain_version;
    mono_ms restock_at;
    size_t most_targets; /* In one attempt, after a larger one has found no room. Or 0. */
    size_t standbys_building;
};

static struct batch_env *env_at(struct list *node)
{
    return list_item(node, struct batch_env, link);
}

static void end_attempt(struct attempt *attempt)
{
    acquisition_free(attempt->acquisition);
    free((void *)attempt->envs);
    free(attempt->codes);
    free(attempt->grants);
    buffer_free(&attempt->options);
    *attempt = (struct attempt){0};
}

/* Whoever it was for will be served by a later one. */
static void cancel_attempt(struct provision *provision)
{
    struct attempt *attempt = &provision->attempt;
    struct list *first_awaiting = provision->awaiting.next;

    for (size_t i = 0; i < attempt->count && attempt->purpose == FOR_ENVS; i++)
        list_append(first_awaiting, &attempt->envs[i]->link);
    if (attempt->purpose != FOR_ENVS)
        provision->restock_at = 0;
    end_attempt(attempt);
}

static void use_standbys(struct provision *provision)
{
    const struct attempt *attempt = &provision->attempt;

    for (size_t i = 0; i < attempt->count && attempt->purpose == FOR_ENVS; i++) {
        if (standby_for(attempt->envs[i]))
            cancel_attempt(provision);
    }
    list_each (node, &provision->awaiting) {
        struct batch_env *standby = standby_for(env_at(node));
        if (!standby)
            continue;
        list_remove(node);
        provision->restock_at = 0;
        farmer_wake_heartbeat(provision->batch->farmer);
        standby_hand_over(standby, env_at(node));
    }
}

/* ---- The end of an attempt ---- */

static void note_no_room(struct provision *provision, const struct farm_error *err)
{
    const struct attempt *attempt = &provision->attempt;
    struct farmer_batch *batch = provision->batch;

    farmer_log(batch->farmer, batch->open ? FARMER_LOG_DEBUG : FARMER_LOG_WARNING,
               "no room for a spare env now: %s", err->message);
    /* Where there is no room for all that must move, there may be for some. */
    provision->most_targets = attempt->purpose == FOR_MOVES ? attempt->count / 2 : 0;
    provision->restock_at = provision->most_targets ? 0 : clock_now() + RESTOCK_PAUSE_MS;
}

static void refuse_envs(struct provision *provision, struct farm_error *err)
{
    struct span details = NOTHING;

    if (provision->batch->open) {
        error_prefix(err, provision->attempt.envs[0]->core.operation.op == OP_RESTORE
                              ? "there is no slot to restore the snapshot in"
                              : "it was lost, and has no replacement");
    } else if (!list_is_empty(&provision->exclusions)) {
        const struct exclusion *first =
            list_item(provision->exclusions.next, struct exclusion, link);
        *err = first->why;
        error_prefix(err, "%s", first->farm->name);
        details = buffer_span(&provision->first_details);
    }
    for (size_t i = 0; i < provision->attempt.count; i++)
        env_refused(&provision->attempt.envs[i]->core, err, details);
}

/* There is no room for the new instances beside the old, so the old ones go first. */
static void make_room(struct provision *provision)
{
    for (size_t i = 0; i < provision->attempt.count; i++) {
        struct batch_env *env = provision->attempt.envs[i];
        lease_give_back(&env->aside);
        list_append(&provision->awaiting, &env->link);
    }
}

static void deal_grants(struct provision *provision)
{
    struct attempt *attempt = &provision->attempt;
    struct farmer *farmer = provision->batch->farmer;

    provision->restock_at = 0;
    for (size_t i = 0, together = 0; i < attempt->count; i++) {
        farmer->last_group += attempt->grants[i].new_worker;
        together = attempt->grants[i].new_worker ? 1 : together + 1;
        if (together > provision->largest_worker)
            provision->largest_worker = together;
        if (attempt->purpose != FOR_ENVS) {
            provision->standbys_building++;
            env_start(&attempt->envs[i]->core, OP_INSPECT, false, 0);
        }
        batch_env_adopt(attempt->envs[i], &attempt->grants[i], farmer->last_group);
    }
}

static void conclude(struct provision *provision, enum farm_status status, struct farm_error *err)
{
    if (status == FARM_OK)
        deal_grants(provision);
    else if (provision->attempt.has_leases_aside)
        make_room(provision);
    else if (provision->attempt.purpose == FOR_ENVS)
        refuse_envs(provision, err);
    else
        note_no_room(provision, err);
    if (!provision->attempt.is_first) /* The leases that were lost may have yet to be released. */
        farmer_wake_heartbeat(provision->batch->farmer);
    end_attempt(&provision->attempt);
    task_wake(&provision->task);
}

/* ---- The start of an attempt ---- */

static uint64_t packing_for(const struct provision *provision)
{
    uint64_t packing = provision->batch->config.packing;

    if (provision->attempt.purpose == FOR_SPARES)
        return 1;
    return packing == PACKING_AUTO ? provision->largest_worker : packing;
}

static bool may_wait(const struct attempt *attempt)
{
    return attempt->purpose == FOR_ENVS && !attempt->has_leases_aside;
}

/* Standbys never wait for room, and so never keep another trainer waiting. Nor does a constructor's
 * error wait to be shown. */
static void set_time_limit(struct provision *provision, struct acquisition_request *request,
                           mono_ms now)
{
    const struct farmer_batch *batch = provision->batch;

    request->deadline = now;
    if (!may_wait(&provision->attempt) || (!batch->open && !list_is_empty(&provision->exclusions)))
        return;
    request->timeout = batch->config.acquire_timeout;
    request->deadline = provision->deadline =
        clock_min(provision->deadline, now + request->timeout);
}

struct acquisition_request provision_terms(const struct farmer_batch *batch)
{
    const struct batch_config *config = &batch->config;

    return (struct acquisition_request){
        .env = config->env,
        .release_grace = config->single ? LONE_RELEASE_GRACE_MS : 0,
        .shared_data = config->shared_data.content.size ? &config->shared_data : NULL,
        .project = config->project};
}

static bool start_acquisition(struct provision *provision, mono_ms now)
{
    struct farmer_batch *batch = provision->batch;
    const struct batch_config *config = &batch->config;
    struct attempt *attempt = &provision->attempt;

    attempt->grants = calloc(attempt->count, sizeof *attempt->grants);
    attempt->codes = calloc(attempt->count, sizeof *attempt->codes);
    batch_config_pack_options(config, packing_for(provision), &attempt->options);
    if (!attempt->grants || !attempt->codes || attempt->options.failed)
        return false;
    for (size_t i = 0; config->codes && i < attempt->count; i++)
        attempt->codes[i] = config->codes[size_min(attempt->envs[i]->index, config->count - 1)];

    struct acquisition_request request = provision_terms(batch);
    request.count = attempt->count;
    request.ticket = may_wait(attempt) ? batch->ticket : clock_wall_us();
    request.is_new = !provision->has_begun;
    request.options = buffer_span(&attempt->options);
    request.codes = config->codes ? attempt->codes : NULL;
    request.exclusions = &provision->exclusions;
    set_time_limit(provision, &request, now);
    attempt->is_first = request.is_new;
    provision->has_begun = true;
    attempt->acquisition = acquisition_new(batch->farmer, &request, &provision->task);
    return attempt->acquisition != NULL;
}

static void choose_standbys(struct provision *provision)
{
    struct attempt *attempt = &provision->attempt;
    size_t most = provision->most_targets ? provision->most_targets : SIZE_MAX;

    provision->restock_at = NEVER;
    attempt->purpose = FOR_MOVES;
    attempt->count = standby_review_targets(provision->batch, attempt->envs, most);
    if (attempt->count)
        return;
    provision->most_targets = 0;
    attempt->purpose = FOR_SPARES;
    attempt->count = standby_review_spares(provision->batch, attempt->envs);
}

static void begin_attempt(struct provision *provision, mono_ms now)
{
    struct attempt *attempt = &provision->attempt;
    struct farm_error err;

    attempt->envs = (struct batch_env **)calloc(provision->batch->env_count, sizeof(void *));
    if (!attempt->envs) {
        error_set(&err, FARM_ENOMEM, "out of memory");
        for (struct list *node; (node = list_shift(&provision->awaiting));)
            env_refused(&env_at(node)->core, &err, NOTHING);
        provision->restock_at = clock_now() + RESTOCK_PAUSE_MS;
        return;
    }
    for (struct list *node; (node = list_shift(&provision->awaiting));) {
        attempt->envs[attempt->count++] = env_at(node);
        attempt->has_leases_aside |= env_at(node)->aside.route != NULL;
    }
    if (!attempt->count)
        choose_standbys(provision);
    if (!attempt->count)
        end_attempt(attempt);
    else if (!start_acquisition(provision, now))
        conclude(provision, farm_out_of_memory(&err), &err);
}

static bool wants_standbys(struct provision *provision)
{
    unsigned drain_version = provision->batch->farmer->drain_version;

    if (provision->drain_version != drain_version)
        provision->restock_at = 0;
    provision->drain_version = drain_version;
    return provision->batch->pending && clock_now() >= provision->restock_at;
}

static void run(struct task *task, mono_ms now)
{
    struct provision *provision = list_item(task, struct provision, task);
    struct attempt *attempt = &provision->attempt;
    struct farmer_batch *batch = provision->batch;
    struct farm_error err;

    if (batch->config.spares || batch->move_targets)
        use_standbys(provision);
    bool has_awaiting = !list_is_empty(&provision->awaiting);
    if (has_awaiting && attempt->purpose != FOR_ENVS)
        cancel_attempt(provision);
    if (!attempt->acquisition && (has_awaiting || wants_standbys(provision)))
        begin_attempt(provision, now);

    enum farm_status status =
        attempt->acquisition ? acquisition_advance(attempt->acquisition, now, attempt->grants, &err)
                             : FARM_EBUSY;
    if (status != FARM_EBUSY)
        conclude(provision, status, &err);
    if (provision->restock_at < NEVER && provision->restock_at > now + task->loop->paused &&
        batch->pending)
        task_wake_at(task, provision->restock_at - task->loop->paused);
    if (!batch->open)
        batch_wake_observer(batch);
}

/* ---- What the batch tells it ---- */

struct provision *provision_new(struct farmer_batch *batch)
{
    struct provision *provision = calloc(1, sizeof *provision);
    struct farmer *farmer = batch->farmer;

    if (!provision)
        return NULL;
    provision->batch = batch;
    provision->deadline = NEVER;
    task_init(&provision->task, &farmer->loop, run);
    list_init(&provision->awaiting);
    list_init(&provision->exclusions);
    if (batch_config_keeps_records(&batch->config))
        notice_subscribe(&farmer->drain_changed, &provision->drain_changed, &provision->task);
    return provision;
}

void provision_free(struct provision *provision)
{
    if (!provision)
        return;
    end_attempt(&provision->attempt);
    exclusions_remove(&provision->exclusions, NULL);
    notice_unsubscribe(&provision->drain_changed);
    task_stop(&provision->task);
    buffer_free(&provision->first_details);
    free(provision);
}

/* An env that has just been lost gets the whole acquire timeout, and may try every farm again. */
void provision_request(struct batch_env *env)
{
    struct provision *provision = env->batch->provision;

    if (!env->left_unfit_farm) {
        provision->deadline = NEVER;
        if (env->batch->open)
            exclusions_shorten(&provision->exclusions, 0);
    }
    env->left_unfit_farm = false;
    list_append(&provision->awaiting, &env->link);
    task_wake(&provision->task);
}

/* Once the acquire timeout has passed, an unfit farm stays excluded until the env has found another
 * or failed. Otherwise two farms that are slow to build could keep it going to and fro for ever. */
void provision_exclude(struct batch_env *env, const struct farm_error *why, struct span details)
{
    struct farmer_batch *batch = env->batch;
    struct provision *provision = batch->provision;
    mono_ms now = loop_now(&batch->farmer->loop);
    bool is_last_try = !batch_env_is_standby(env) && (!batch->open || now >= provision->deadline);

    env->left_unfit_farm = true;
    remote_farm_judge(env->lease.farm, REMOTE_FARM_FAILED);
    if (list_is_empty(&provision->exclusions))
        buffer_assign(&provision->first_details, details);
    if (exclusions_add(&provision->exclusions, env->lease.farm, why,
                       is_last_try ? NEVER : clock_now() + EXCLUSION_MS))
        farmer_log(batch->farmer, batch->open ? FARMER_LOG_WARNING : FARMER_LOG_INFO,
                   "%s is passed over: %s", env->lease.farm->name, why->message);
}

void provision_note_built(const struct batch_env *env)
{
    struct farmer_batch *batch = env->batch;
    struct list *exclusions = &batch->provision->exclusions;

    if (!batch->open || list_is_empty(exclusions))
        return;
    exclusions_remove(exclusions, env->lease.farm);
    exclusions_shorten(exclusions, clock_now() + EXCLUSION_MS);
}

void provision_note_open(struct farmer_batch *batch)
{
    exclusions_remove(&batch->provision->exclusions, NULL);
}

void provision_review_standbys(struct farmer_batch *batch)
{
    batch->provision->restock_at = 0;
    task_wake(&batch->provision->task);
}

void provision_standby_done(struct batch_env *standby)
{
    struct provision *provision = standby->batch->provision;
    struct farmer *farmer = standby->batch->farmer;

    provision->standbys_building--;
    task_wake(&provision->task);
    if (standby->core.status == FARM_OK) {
        provision->restock_at = provision->restock_at == NEVER ? 0 : provision->restock_at;
        return;
    }
    if (!standby->left_unfit_farm) /* That has been warned of. */
        farmer_log(farmer, FARMER_LOG_WARNING, "a spare env could not be built: %s",
                   buffer_text(&standby->core.message));
    standby->left_unfit_farm = false;
    standby_dismiss(standby);
    provision->restock_at = clock_now() + RESTOCK_PAUSE_MS;
}

void provision_resume(struct farmer_batch *batch)
{
    struct provision *provision = batch->provision;

    if (provision->restock_at < NEVER || provision->drain_version != batch->farmer->drain_version)
        task_wake(&provision->task);
}

bool provision_is_stocking(const struct farmer_batch *batch)
{
    const struct provision *provision = batch->provision;
    return provision->standbys_building || provision->attempt.purpose != FOR_ENVS ||
           (batch->config.spares && !provision->restock_at);
}
