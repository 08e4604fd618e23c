#include "farmer/batch/provision.h"

#include "common/base/clock.h"
#include "farmer/batch/standby.h"
#include "farmer/net/context.h"

#define RESTOCK_PAUSE_MS 2000

/* One acquisition, and whom it is for. */
struct run {
    struct acquisition *acquisition;
    bool for_standbys, for_understudies;
    size_t count;
    struct member **members;
    struct span *codes;
    struct grant *grants;
    struct buffer options;
};

struct supply {
    struct list needy; /* Envs that wait for a lease, and are in no acquisition yet. */
    struct run run;
    size_t largest_worker; /* What "auto" came to. Replacements are packed alike. */
    struct shun *shunned;  /* Oldest first. */
    struct buffer first_details;
    unsigned drain_version;
    size_t most_understudies; /* In one acquisition, after a larger has found no room. Or 0. */
    mono_ms restock_at;
    size_t standbys_building;
};

struct supply *supply_new(void)
{
    struct supply *supply = calloc(1, sizeof *supply);
    if (supply)
        list_init(&supply->needy);
    return supply;
}

static void end_run(struct run *run)
{
    acquisition_free(run->acquisition);
    free((void *)run->members);
    free(run->codes);
    free(run->grants);
    buffer_free(&run->options);
    *run = (struct run){0};
}

void supply_free(struct supply *supply)
{
    if (!supply)
        return;
    end_run(&supply->run);
    for (struct shun *next; supply->shunned; supply->shunned = next) {
        next = supply->shunned->next;
        free(supply->shunned);
    }
    buffer_free(&supply->first_details);
    free(supply);
}

void supply_request(struct farmer_batch *batch, struct member *member)
{
    if (!member->standby) {
        list_append(&batch->supply->needy, &member->link);
        return;
    }
    member->phase = PHASE_FREE;
    supply_standby_done(batch, member);
}

void supply_shun(struct farmer_batch *batch, const struct site *site, const struct farm_error *why,
                 struct span details)
{
    struct shun **end = &batch->supply->shunned;

    if (!*end)
        buffer_assign(&batch->supply->first_details, details);
    while (*end && (*end)->site != site)
        end = &(*end)->next;
    if (*end || !(*end = calloc(1, sizeof **end)))
        return;
    (*end)->site = site;
    (*end)->why = *why;
    farmer_log(batch->farmer, batch->open ? FARMER_LOG_WARNING : FARMER_LOG_INFO,
               "%s is passed over: %s", site->name, why->message);
}

void supply_review_standbys(struct farmer_batch *batch)
{
    batch->supply->restock_at = 0;
}

void supply_standby_done(struct farmer_batch *batch, struct member *standby)
{
    struct supply *supply = batch->supply;

    supply->standbys_building--;
    if (standby->inspected) {
        supply->restock_at = supply->restock_at == NEVER ? 0 : supply->restock_at;
        return;
    }
    if (standby->status != FARM_OK)
        farmer_log(batch->farmer, FARMER_LOG_WARNING, "a spare env could not be built: %s",
                   buffer_text(&standby->message));
    member_dismiss_standby(batch, standby);
    supply->restock_at = clock_now() + RESTOCK_PAUSE_MS;
}

bool supply_is_stocking(const struct farmer_batch *batch)
{
    const struct supply *supply = batch->supply;
    return supply->standbys_building || supply->run.for_standbys ||
           (batch->order.spares && !supply->restock_at);
}

static struct member *ready_spare(const struct farmer_batch *batch)
{
    for (size_t i = batch->order.count; i < batch->member_count; i++) {
        struct member *spare = &batch->members[i];
        if (member_is_ready_standby(spare))
            return spare;
    }
    return NULL;
}

static void put_back(struct supply *supply)
{
    struct list *first_needy = supply->needy.next;
    for (size_t i = 0; i < supply->run.count && !supply->run.for_standbys; i++)
        list_append(first_needy, &supply->run.members[i]->link);
    if (supply->run.for_standbys)
        supply->restock_at = 0;
    end_run(&supply->run);
}

static struct member *standby_for(const struct farmer_batch *batch, const struct member *member)
{
    struct member *understudy = moving_understudy(batch, member);
    return understudy ? understudy : ready_spare(batch);
}

static void use_standbys(struct farmer_batch *batch, mono_ms now)
{
    struct supply *supply = batch->supply;
    const struct run *run = &supply->run;

    for (size_t i = 0; i < run->count && !run->for_standbys; i++) {
        if (standby_for(batch, run->members[i]))
            put_back(supply);
    }
    list_each (node, &supply->needy) {
        struct member *member = list_item(node, struct member, link);
        struct member *standby = standby_for(batch, member);
        if (!standby)
            continue;
        list_remove(node);
        courier_move(&standby->tenancy, &member->tenancy);
        standby->inspected = false;
        supply->restock_at = 0;
        member_proceed(batch, member, now);
    }
}

static void fail_run(struct farmer_batch *batch, struct farm_error *err, mono_ms now)
{
    struct supply *supply = batch->supply;
    struct span details = {NULL, 0};

    if (supply->run.for_standbys) {
        farmer_log(batch->farmer, batch->open ? FARMER_LOG_DEBUG : FARMER_LOG_WARNING,
                   "no room for a spare env now: %s", err->message);
        /* Where there is no room for all that must move, there may be for some. */
        supply->most_understudies = supply->run.for_understudies ? supply->run.count / 2 : 0;
        supply->restock_at = supply->most_understudies ? 0 : now + RESTOCK_PAUSE_MS;
        return;
    }
    if (batch->open) {
        error_prefix(err, "it was lost, and has no replacement");
    } else if (supply->shunned) {
        *err = supply->shunned->why;
        error_prefix(err, "%s", supply->shunned->site->name);
        details = buffer_span(&supply->first_details);
    }
    for (size_t i = 0; i < supply->run.count; i++)
        member_fail(batch, supply->run.members[i], err, details);
}

static void deal_grants(struct farmer_batch *batch, mono_ms now)
{
    struct supply *supply = batch->supply;
    struct run *run = &supply->run;
    struct farm_error err;

    supply->restock_at = 0;
    for (size_t i = 0, together = 0; i < run->count; i++) {
        struct member *member = run->members[i];
        together = run->grants[i].new_worker ? 1 : together + 1;
        if (together > supply->largest_worker)
            supply->largest_worker = together;
        if (run->for_standbys) {
            member->phase = PHASE_WORKING;
            member->op = OP_INSPECT;
            member->status = FARM_OK;
            supply->standbys_building++;
        }
        if (courier_adopt(&batch->courier, &member->tenancy, &run->grants[i])) {
            member_proceed(batch, member, now);
        } else {
            error_set(&err, FARM_ENOMEM, "out of memory");
            member_fail(batch, member, &err, (struct span){NULL, 0});
        }
    }
}

static uint64_t packing_for(const struct farmer_batch *batch)
{
    if (batch->supply->run.for_standbys && !batch->supply->run.for_understudies)
        return 1;
    return batch->order.packing == PACKING_AUTO ? batch->supply->largest_worker
                                                : batch->order.packing;
}

/* Spares never wait for room, and so never keep another trainer waiting. Nor does a constructor's
 * error wait to be shown. */
static bool start_run(struct farmer_batch *batch)
{
    struct supply *supply = batch->supply;
    struct run *run = &supply->run;
    const struct order *order = &batch->order;
    bool waits = !run->for_standbys && (batch->open || !supply->shunned);

    run->grants = calloc(run->count, sizeof *run->grants);
    run->codes = calloc(run->count, sizeof *run->codes);
    order_pack_options(order, packing_for(batch), &run->options);
    if (!run->grants || !run->codes || run->options.failed)
        return false;
    for (size_t i = 0; order->codes && i < run->count; i++)
        run->codes[i] = order->codes[size_min(run->members[i]->index, order->count - 1)];

    struct demand demand = {.env = order->env,
                            .count = run->count,
                            .ticket = run->for_standbys ? clock_wall_us() : batch->ticket,
                            .timeout = waits ? order->acquire_timeout : 0,
                            .options = buffer_span(&run->options),
                            .codes = order->codes ? run->codes : NULL,
                            .shunned = supply->shunned};
    run->acquisition = acquisition_new(batch->farmer, &demand);
    return run->acquisition != NULL;
}

static void choose_standbys(struct farmer_batch *batch)
{
    struct supply *supply = batch->supply;
    struct run *run = &supply->run;

    supply->restock_at = NEVER;
    run->count = moving_review(batch, run->members,
                               supply->most_understudies ? supply->most_understudies : SIZE_MAX);
    run->for_understudies = run->count > 0;
    for (size_t i = batch->order.count; i < batch->member_count && !run->for_understudies; i++) {
        struct member *spare = &batch->members[i];
        if (!member_is_ready_standby(spare))
            member_dismiss_standby(batch, spare);
        if (!spare->tenancy.route)
            run->members[run->count++] = spare;
    }
    run->for_standbys = run->count > 0;
    if (!run->for_understudies)
        supply->most_understudies = 0;
}

static void begin_next_run(struct farmer_batch *batch, mono_ms now)
{
    struct supply *supply = batch->supply;
    struct run *run = &supply->run;
    struct farm_error err;

    run->members = (struct member **)calloc(batch->member_count, sizeof(struct member *));
    error_set(&err, FARM_ENOMEM, "out of memory");
    if (!run->members) {
        for (struct list *node; (node = list_shift(&supply->needy));)
            member_fail(batch, list_item(node, struct member, link), &err, (struct span){NULL, 0});
        supply->restock_at = now + RESTOCK_PAUSE_MS;
        return;
    }
    for (struct list *node; (node = list_shift(&supply->needy));)
        run->members[run->count++] = list_item(node, struct member, link);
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
    const struct supply *supply = batch->supply;
    return !list_is_empty(&supply->needy) || now >= supply->restock_at;
}

void supply_excuse(struct farmer_batch *batch, mono_ms length)
{
    if (batch->supply->run.acquisition)
        acquisition_extend(batch->supply->run.acquisition, length);
}

void supply_watch(struct farmer_batch *batch, struct watch *watch)
{
    struct supply *supply = batch->supply;

    if (supply->run.acquisition)
        acquisition_watch(supply->run.acquisition, watch);
    if (!list_is_empty(&supply->needy) && (!supply->run.acquisition || supply->run.for_standbys))
        watch_until(watch, 0);
    if (!supply->run.acquisition)
        watch_until(watch, supply->restock_at);
}

void supply_advance(struct farmer_batch *batch, const struct watch *watch, mono_ms now)
{
    struct supply *supply = batch->supply;
    struct run *run = &supply->run;
    struct farm_error err;

    if (supply->drain_version != batch->farmer->drain_version && !run->acquisition) {
        supply->drain_version = batch->farmer->drain_version;
        supply->restock_at = 0;
    }
    if (batch->order.spares || batch->understudies)
        use_standbys(batch, now);
    if (run->for_standbys && !list_is_empty(&supply->needy))
        put_back(supply);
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
