#include "farmer/batch/provision.h"

#include "common/base/clock.h"
#include "farmer/batch/standby.h"
#include "farmer/net/context.h"

#define RESTOCK_PAUSE_MS 2000

/* One acquisition, and whom it is for. */
struct run {
    struct acquisition *acquisition;
    bool for_standbys, for_moves;
    size_t count;
    struct env **envs;
    struct span *codes;
    struct grant *grants;
    struct buffer options;
};

struct provision {
    struct list awaiting_lease; /* Envs that wait for a lease, and are in no acquisition yet. */
    struct run run;
    size_t largest_worker;        /* What "auto" came to. Replacements are packed alike. */
    struct exclusion *exclusions; /* Oldest first. */
    struct buffer first_details;
    unsigned drain_version;
    size_t most_targets; /* In one acquisition, after a larger has found no room. Or 0. */
    mono_ms restock_at;
    size_t standbys_building;
};

struct provision *provision_new(void)
{
    struct provision *provision = calloc(1, sizeof *provision);
    if (provision)
        list_init(&provision->awaiting_lease);
    return provision;
}

static void end_run(struct run *run)
{
    acquisition_free(run->acquisition);
    free((void *)run->envs);
    free(run->codes);
    free(run->grants);
    buffer_free(&run->options);
    *run = (struct run){0};
}

void provision_free(struct provision *provision)
{
    if (!provision)
        return;
    end_run(&provision->run);
    for (struct exclusion *next; provision->exclusions; provision->exclusions = next) {
        next = provision->exclusions->next;
        free(provision->exclusions);
    }
    buffer_free(&provision->first_details);
    free(provision);
}

void provision_request(struct farmer_batch *batch, struct env *env)
{
    if (!env->standby) {
        list_append(&batch->provision->awaiting_lease, &env->link);
        return;
    }
    env->phase = PHASE_FREE;
    provision_standby_done(batch, env);
}

void provision_exclude(struct farmer_batch *batch, const struct remote_farm *farm,
                       const struct farm_error *why, struct span details)
{
    struct exclusion **end = &batch->provision->exclusions;

    if (!*end)
        buffer_assign(&batch->provision->first_details, details);
    while (*end && (*end)->farm != farm)
        end = &(*end)->next;
    if (*end || !(*end = calloc(1, sizeof **end)))
        return;
    (*end)->farm = farm;
    (*end)->why = *why;
    farmer_log(batch->farmer, batch->open ? FARMER_LOG_WARNING : FARMER_LOG_INFO,
               "%s is passed over: %s", farm->name, why->message);
}

void provision_review_standbys(struct farmer_batch *batch)
{
    batch->provision->restock_at = 0;
}

void provision_standby_done(struct farmer_batch *batch, struct env *standby)
{
    struct provision *provision = batch->provision;

    provision->standbys_building--;
    if (standby->inspected) {
        provision->restock_at = provision->restock_at == NEVER ? 0 : provision->restock_at;
        return;
    }
    if (standby->status != FARM_OK)
        farmer_log(batch->farmer, FARMER_LOG_WARNING, "a spare env could not be built: %s",
                   buffer_text(&standby->message));
    env_dismiss_standby(batch, standby);
    provision->restock_at = clock_now() + RESTOCK_PAUSE_MS;
}

bool provision_is_stocking(const struct farmer_batch *batch)
{
    const struct provision *provision = batch->provision;
    return provision->standbys_building || provision->run.for_standbys ||
           (batch->config.spares && !provision->restock_at);
}

static struct env *ready_spare(const struct farmer_batch *batch)
{
    for (size_t i = batch->config.count; i < batch->env_count; i++) {
        struct env *spare = &batch->envs[i];
        if (env_is_ready_standby(spare))
            return spare;
    }
    return NULL;
}

static void put_back(struct provision *provision)
{
    struct list *first_needy = provision->awaiting_lease.next;
    for (size_t i = 0; i < provision->run.count && !provision->run.for_standbys; i++)
        list_append(first_needy, &provision->run.envs[i]->link);
    if (provision->run.for_standbys)
        provision->restock_at = 0;
    end_run(&provision->run);
}

static struct env *standby_for(const struct farmer_batch *batch, const struct env *env)
{
    struct env *move_target = moving_move_target(batch, env);
    return move_target ? move_target : ready_spare(batch);
}

static void use_standbys(struct farmer_batch *batch, mono_ms now)
{
    struct provision *provision = batch->provision;
    const struct run *run = &provision->run;

    for (size_t i = 0; i < run->count && !run->for_standbys; i++) {
        if (standby_for(batch, run->envs[i]))
            put_back(provision);
    }
    list_each (node, &provision->awaiting_lease) {
        struct env *env = list_item(node, struct env, link);
        struct env *standby = standby_for(batch, env);
        if (!standby)
            continue;
        list_remove(node);
        transport_move(&standby->lease, &env->lease);
        standby->inspected = false;
        provision->restock_at = 0;
        env_proceed(batch, env, now);
    }
}

static void fail_run(struct farmer_batch *batch, struct farm_error *err, mono_ms now)
{
    struct provision *provision = batch->provision;
    struct span details = {NULL, 0};

    if (provision->run.for_standbys) {
        farmer_log(batch->farmer, batch->open ? FARMER_LOG_DEBUG : FARMER_LOG_WARNING,
                   "no room for a spare env now: %s", err->message);
        /* Where there is no room for all that must move, there may be for some. */
        provision->most_targets = provision->run.for_moves ? provision->run.count / 2 : 0;
        provision->restock_at = provision->most_targets ? 0 : now + RESTOCK_PAUSE_MS;
        return;
    }
    if (batch->open) {
        error_prefix(err, "it was lost, and has no replacement");
    } else if (provision->exclusions) {
        *err = provision->exclusions->why;
        error_prefix(err, "%s", provision->exclusions->farm->name);
        details = buffer_span(&provision->first_details);
    }
    for (size_t i = 0; i < provision->run.count; i++)
        env_fail(batch, provision->run.envs[i], err, details);
}

static void deal_grants(struct farmer_batch *batch, mono_ms now)
{
    struct provision *provision = batch->provision;
    struct run *run = &provision->run;
    struct farm_error err;

    provision->restock_at = 0;
    for (size_t i = 0, together = 0; i < run->count; i++) {
        struct env *env = run->envs[i];
        together = run->grants[i].new_worker ? 1 : together + 1;
        if (together > provision->largest_worker)
            provision->largest_worker = together;
        if (run->for_standbys) {
            env->phase = PHASE_WORKING;
            env->op = OP_INSPECT;
            env->status = FARM_OK;
            provision->standbys_building++;
        }
        if (transport_adopt(&batch->transport, &env->lease, &run->grants[i])) {
            env_proceed(batch, env, now);
        } else {
            error_set(&err, FARM_ENOMEM, "out of memory");
            env_fail(batch, env, &err, (struct span){NULL, 0});
        }
    }
}

static uint64_t packing_for(const struct farmer_batch *batch)
{
    if (batch->provision->run.for_standbys && !batch->provision->run.for_moves)
        return 1;
    return batch->config.packing == PACKING_AUTO ? batch->provision->largest_worker
                                                 : batch->config.packing;
}

/* Spares never wait for room, and so never keep another trainer waiting. Nor does a constructor's
 * error wait to be shown. */
static bool start_run(struct farmer_batch *batch)
{
    struct provision *provision = batch->provision;
    struct run *run = &provision->run;
    const struct batch_config *config = &batch->config;
    bool waits = !run->for_standbys && (batch->open || !provision->exclusions);

    run->grants = calloc(run->count, sizeof *run->grants);
    run->codes = calloc(run->count, sizeof *run->codes);
    batch_config_pack_options(config, packing_for(batch), &run->options);
    if (!run->grants || !run->codes || run->options.failed)
        return false;
    for (size_t i = 0; config->codes && i < run->count; i++)
        run->codes[i] = config->codes[size_min(run->envs[i]->index, config->count - 1)];

    struct request request = {.env = config->env,
                              .count = run->count,
                              .ticket = run->for_standbys ? clock_wall_us() : batch->ticket,
                              .timeout = waits ? config->acquire_timeout : 0,
                              .options = buffer_span(&run->options),
                              .codes = config->codes ? run->codes : NULL,
                              .exclusions = provision->exclusions};
    run->acquisition = acquisition_new(batch->farmer, &request);
    return run->acquisition != NULL;
}

static void choose_standbys(struct farmer_batch *batch)
{
    struct provision *provision = batch->provision;
    struct run *run = &provision->run;

    provision->restock_at = NEVER;
    run->count = moving_review(batch, run->envs,
                               provision->most_targets ? provision->most_targets : SIZE_MAX);
    run->for_moves = run->count > 0;
    for (size_t i = batch->config.count; i < batch->env_count && !run->for_moves; i++) {
        struct env *spare = &batch->envs[i];
        if (!env_is_ready_standby(spare))
            env_dismiss_standby(batch, spare);
        if (!spare->lease.route)
            run->envs[run->count++] = spare;
    }
    run->for_standbys = run->count > 0;
    if (!run->for_moves)
        provision->most_targets = 0;
}

static void begin_next_run(struct farmer_batch *batch, mono_ms now)
{
    struct provision *provision = batch->provision;
    struct run *run = &provision->run;
    struct farm_error err;

    run->envs = (struct env **)calloc(batch->env_count, sizeof(struct env *));
    error_set(&err, FARM_ENOMEM, "out of memory");
    if (!run->envs) {
        for (struct list *node; (node = list_shift(&provision->awaiting_lease));)
            env_fail(batch, list_item(node, struct env, link), &err, (struct span){NULL, 0});
        provision->restock_at = now + RESTOCK_PAUSE_MS;
        return;
    }
    for (struct list *node; (node = list_shift(&provision->awaiting_lease));)
        run->envs[run->count++] = list_item(node, struct env, link);
    if (!run->count)
        choose_standbys(batch);
    if (run->count && start_run(batch))
        return;
    if (run->count)
        fail_run(batch, &err, now);
    end_run(run);
}

static bool wants_run(const struct farmer_batch *batch, mono_ms now)
{
    const struct provision *provision = batch->provision;
    return !list_is_empty(&provision->awaiting_lease) || now >= provision->restock_at;
}

void provision_excuse(struct farmer_batch *batch, mono_ms length)
{
    if (batch->provision->run.acquisition)
        acquisition_extend(batch->provision->run.acquisition, length);
}

void provision_watch(struct farmer_batch *batch, struct poll_set *watch)
{
    struct provision *provision = batch->provision;

    if (provision->run.acquisition)
        acquisition_watch(provision->run.acquisition, watch);
    if (!list_is_empty(&provision->awaiting_lease) &&
        (!provision->run.acquisition || provision->run.for_standbys))
        watch_until(watch, 0);
    if (!provision->run.acquisition)
        watch_until(watch, provision->restock_at);
}

void provision_advance(struct farmer_batch *batch, const struct poll_set *watch, mono_ms now)
{
    struct provision *provision = batch->provision;
    struct run *run = &provision->run;
    struct farm_error err;

    if (provision->drain_version != batch->farmer->drain_version && !run->acquisition) {
        provision->drain_version = batch->farmer->drain_version;
        provision->restock_at = 0;
    }
    if (batch->config.spares || batch->move_targets)
        use_standbys(batch, now);
    if (run->for_standbys && !list_is_empty(&provision->awaiting_lease))
        put_back(provision);
    if (!run->acquisition && wants_run(batch, now))
        begin_next_run(batch, now);
    if (!run->acquisition)
        return;

    enum farm_status status = acquisition_advance(run->acquisition, watch, now, run->grants, &err);
    if (status == FARM_EBUSY)
        return;
    if (status == FARM_OK)
        deal_grants(batch, now);
    else
        fail_run(batch, &err, now);
    end_run(run);
}
