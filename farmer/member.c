#include "farmer/member.h"

#include "farmer/state.h"
#include "farmer/supply.h"

/* Replacements in a row, without a completed step, after which the next fault is raised. */
#define MOST_STRIKES 3
#define NOTHING ((struct span){NULL, 0})

static void finish(struct farmer_batch *batch, struct member *member, enum farm_status status)
{
    member->status = status;
    if (member_is_spare(batch, member)) {
        member->phase = PHASE_FREE;
        supply_spare_done(batch, member);
        return;
    }
    member->phase = PHASE_DONE;
    list_append(&batch->done, &member->link);
    batch->done_count++;
    batch->failed_count += status != FARM_OK;
}

void member_fail(struct farmer_batch *batch, struct member *member, const struct farm_error *err,
                 struct span details)
{
    buffer_assign(&member->message, span_of_text(err->message));
    buffer_assign(&member->value, details);
    finish(batch, member, err->status);
}

static void finish_with_transition(struct farmer_batch *batch, struct member *member)
{
    member->needs_prime = member->broken = member->owes_truncation = false;
    member->unpublished = true;
    finish(batch, member, FARM_OK);
}

static void run_errand(struct farmer_batch *batch, struct member *member, enum errand errand)
{
    struct buffer *argument = &member->errand_argument;
    enum op op = OP_RESET;

    member->errand = errand;
    buffer_clear(argument);
    if (errand == ERRAND_OPERATION && member->op == OP_STEP && member->episode.shared.size) {
        op = OP_STEP;
        placed_pack(argument, episode_next_place(&member->episode), buffer_span(&member->argument));
    } else if (errand == ERRAND_OPERATION) {
        op = member->op;
        argument = &member->argument;
    } else if (errand == ERRAND_INSPECT) {
        op = OP_INSPECT;
    } else if (errand == ERRAND_RESTORE) {
        op = OP_RESTORE;
        episode_pack_restore(&member->episode, argument);
    } else {
        episode_pack_reset(&member->episode, argument);
    }
    /* The other envs' results must not wait for a spare to be built. */
    courier_queue(&batch->courier, &member->tenancy, op, buffer_span(argument),
                  member->apart || member_is_spare(batch, member));
}

static bool truncate_episode(struct farmer_batch *batch, struct member *member, struct span next,
                             mono_ms now)
{
    struct span key = wire_text(wire_get(buffer_span(&member->description), "episode_key"));

    if (!episode_truncate(&member->episode, buffer_span(&member->fault), key, next, now))
        return false;
    member->needs_restart = !next.size;
    finish_with_transition(batch, member);
    member->needs_prime = !next.size;
    return true;
}

static void proceed_with_step(struct farmer_batch *batch, struct member *member, mono_ms now)
{
    struct farm_error err;

    if (!member->owes_truncation) {
        run_errand(batch, member, member->needs_restart ? ERRAND_RESTART : ERRAND_OPERATION);
    } else if (batch->order.autoreset == AUTORESET_SAME_STEP) {
        run_errand(batch, member, ERRAND_TRUNCATE);
    } else if (!truncate_episode(batch, member, NOTHING, now)) {
        error_set(&err, FARM_ENOMEM, "out of memory");
        member_fail(batch, member, &err, NOTHING);
    }
}

void member_proceed(struct farmer_batch *batch, struct member *member, mono_ms now)
{
    if (!member->tenancy.route)
        supply_request(batch, member);
    else if (!member->inspected)
        run_errand(batch, member, ERRAND_INSPECT);
    else if (member->needs_restore)
        run_errand(batch, member, ERRAND_RESTORE);
    else if (member->op == OP_STEP)
        proceed_with_step(batch, member, now);
    else if (member->op == OP_INSPECT)
        finish(batch, member, FARM_OK);
    else if (member->op == OP_CALL && member->needs_prime)
        run_errand(batch, member, ERRAND_PRIME);
    else
        run_errand(batch, member, ERRAND_OPERATION);
}

static void lose_lease(struct farmer_batch *batch, struct member *member)
{
    const struct episode *episode = &member->episode;

    courier_release(&batch->courier, &member->tenancy);
    farmer_wake_keeper(batch->farmer);
    member->inspected = false;
    member->needs_restore = episode->start.size || episode->call_count;
    member->needs_prime = member->needs_restart = episode->begun;
}

/* The farm cannot serve this batch, but another may. */
static void try_elsewhere(struct farmer_batch *batch, struct member *member,
                          const struct farm_error *err, struct span details, mono_ms now)
{
    supply_shun(batch, member->tenancy.site, err, details);
    lose_lease(batch, member);
    member_proceed(batch, member, now);
}

/* Envs that share a worker fail together, and one warning does for them all. */
static void warn_of_replacement(struct farmer_batch *batch, const struct member *member,
                                const char *cause, mono_ms now)
{
    bool warned = batch->warned_at == now && batch->warned_worker == member->tenancy.worker;

    batch->warned_at = now;
    batch->warned_worker = member->tenancy.worker;
    farmer_log(batch->farmer, warned ? FARMER_LOG_INFO : FARMER_LOG_WARNING,
               "env %zu is being replaced%s: %s", member_index(batch, member),
               batch->order.packing == 1 ? "" : ", as are those that share its worker", cause);
}

static void take_fault(struct farmer_batch *batch, struct member *member, struct farm_error *err,
                       struct span details, mono_ms now)
{
    bool building = !member->inspected;
    bool raises = batch->order.on_fault == ON_FAULT_RAISE && !building && !member->mending;

    if (building)
        site_judge(member->tenancy.site, SITE_FAILED);
    error_prefix(err, "%s", member->tenancy.site->name);
    lose_lease(batch, member);
    if (!member->owes_truncation && member->episode.begun && !member->episode.over) {
        member->owes_truncation = true;
        buffer_assign(&member->fault, span_of_text(err->message));
    }

    if (member_is_spare(batch, member) || raises) {
        member->broken = true;
        member_fail(batch, member, err, details);
    } else if (++member->strikes > MOST_STRIKES) {
        member->strikes = 0;
        member->broken |= member->mending;
        error_prefix(err, "%d replacements in a row have failed without a step; the last",
                     MOST_STRIKES);
        member_fail(batch, member, err, details);
    } else {
        warn_of_replacement(batch, member, err->message, now);
        member_proceed(batch, member, now);
    }
}

static bool ends_the_lease(enum farm_status status)
{
    return status == FARM_EFAULT || status == FARM_ELOST || status == FARM_ESTALE ||
           status == FARM_EBUILD || status == FARM_EPROTOCOL;
}

static void take_failure(struct farmer_batch *batch, struct member *member, struct farm_error *err,
                         struct span details, mono_ms now)
{
    bool unfit = member->errand == ERRAND_INSPECT &&
                 (err->status == FARM_EPROTOCOL || (err->status == FARM_ECONFIG && batch->open));

    if (unfit || (err->status == FARM_EBUILD && !batch->open)) {
        try_elsewhere(batch, member, err, details, now);
    } else if (ends_the_lease(err->status)) {
        take_fault(batch, member, err, details, now);
    } else {
        if (member->errand == ERRAND_INSPECT)
            error_prefix(err, "%s", member->tenancy.site->name);
        if (member->errand == ERRAND_RESTORE) {
            error_prefix(err, "its replacement could not take over its state");
            member->needs_restore = false;
        }
        member_fail(batch, member, err, details);
    }
}

static bool take_reset(struct farmer_batch *batch, struct member *member, struct span payload,
                       mono_ms now)
{
    if (!episode_take_reset(&member->episode, payload, member->tenancy.argument, now))
        return false;
    member->needs_restart = false;
    finish_with_transition(batch, member);
    return true;
}

/* False if the payload is not what the operation gives. */
static bool take_result(struct farmer_batch *batch, struct member *member, struct span payload,
                        mono_ms now)
{
    bool autoreset = member->episode.over;

    if (member->op == OP_RESET)
        return take_reset(batch, member, payload, now);
    if (member->op == OP_CALL) {
        episode_note_call(&member->episode, buffer_span(&member->argument));
        buffer_assign(&member->value, payload);
        finish(batch, member, FARM_OK);
        return true;
    }
    if (!episode_take_step(&member->episode, payload, now))
        return false;
    member->strikes = autoreset ? member->strikes : 0;
    finish_with_transition(batch, member);
    return true;
}

static enum farm_status take_success(struct farmer_batch *batch, struct member *member,
                                     struct span payload, mono_ms now, struct farm_error *err)
{
    bool sound = true;

    switch (member->errand) {
    case ERRAND_OPERATION:
        sound = take_result(batch, member, payload, now);
        break;
    case ERRAND_RESTART:
        sound = take_reset(batch, member, payload, now);
        break;
    case ERRAND_TRUNCATE:
        sound = truncate_episode(batch, member, payload, now);
        break;
    case ERRAND_INSPECT:
        if (inspection_take(batch, member, payload, err) != FARM_OK)
            return err->status;
        member_proceed(batch, member, now);
        break;
    case ERRAND_RESTORE:
        member->needs_restore = false;
        member_proceed(batch, member, now);
        break;
    case ERRAND_PRIME:
        member->needs_prime = false;
        member_proceed(batch, member, now);
        break;
    }
    return sound ? FARM_OK : farm_fail(err, FARM_EPROTOCOL, "its result makes no sense");
}

void member_receive(void *context, struct tenancy *tenancy, enum farm_status status,
                    struct span payload, mono_ms now)
{
    struct member *member = list_item(tenancy, struct member, tenancy);
    struct farm_error err;

    if (status != FARM_OK) {
        rpc_read_error(payload, &err);
        take_failure(context, member, &err, wire_at(payload, 2), now);
    } else if (take_success(context, member, payload, now, &err) != FARM_OK) {
        take_failure(context, member, &err, NOTHING, now);
    }
}

void member_free(struct farmer_batch *batch, struct member *member)
{
    courier_release(&batch->courier, &member->tenancy);
    episode_free(&member->episode);
    buffer_free(&member->argument);
    buffer_free(&member->errand_argument);
    buffer_free(&member->message);
    buffer_free(&member->value);
    buffer_free(&member->description);
    buffer_free(&member->fault);
}
