#include "farmer/core/env.h"

#include "common/msgpack/writer.h"
#include "farmer/batch/provision.h"
#include "farmer/batch/standby.h"
#include "farmer/core/recovery.h"
#include "farmer/net/context.h"

#define NOTHING ((struct span){NULL, 0})

void member_init(struct member *member, size_t index, bool standby)
{
    list_init(&member->link);
    member->index = index;
    member->standby = standby;
}

bool member_is_ready_standby(const struct member *standby)
{
    const struct tenancy *tenancy = &standby->tenancy;
    return standby->inspected && tenancy->epoch == tenancy->site->epoch && !tenancy->site->draining;
}

void member_dismiss_standby(struct farmer_batch *batch, struct member *standby)
{
    if (standby->phase != PHASE_FREE || !standby->tenancy.route)
        return;
    standby->inspected = false;
    courier_release(&batch->courier, &standby->tenancy);
    farmer_wake_keeper(batch->farmer);
}

static void finish(struct farmer_batch *batch, struct member *member, enum farm_status status)
{
    member->status = status;
    member->errand = ERRAND_OPERATION;
    member->replays = member->blames = 0;
    if (member->standby) {
        member->phase = PHASE_FREE;
        supply_standby_done(batch, member);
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
    buffer_assign(&member->value, wire_is_nil(details) ? NOTHING : details);
    finish(batch, member, err->status);
}

static void finish_with_transition(struct farmer_batch *batch, struct member *member)
{
    member->needs_prime = member->broken = member->owes_truncation = false;
    member->unpublished = true;
    finish(batch, member, FARM_OK);
}

/* Appends the errand's argument, and returns its op. The caller's own needs this only to be placed.
 */
static enum op pack_errand(const struct member *member, struct buffer *argument)
{
    switch (member->errand) {
    case ERRAND_OPERATION:
        placed_pack(argument, episode_next_place(&member->episode), buffer_span(&member->argument));
        return OP_STEP;
    case ERRAND_INSPECT:
        return OP_INSPECT;
    case ERRAND_RESTORE:
        episode_pack_restore(&member->episode, argument);
        return OP_RESTORE;
    case ERRAND_REPLAY:
    case ERRAND_MOVE:
        journal_pack(&member->journal, argument);
        return OP_RESTORE;
    case ERRAND_DEPART:
        pack_array(argument, 2);
        pack_text(argument, op_name(member->op));
        pack_raw(argument, buffer_span(&member->argument));
        return OP_DEPART;
    case ERRAND_RESUME:
        return OP_RESUME;
    case ERRAND_PRIME:
    case ERRAND_RESTART:
    case ERRAND_TRUNCATE:
        break;
    }
    episode_pack_reset(&member->episode, argument);
    return OP_RESET;
}

static void fail_for_memory(struct farmer_batch *batch, struct member *member)
{
    struct farm_error err;

    error_set(&err, FARM_ENOMEM, "out of memory");
    recovery_take_failure(batch, member, &err, NOTHING, clock_now());
}

static void run_errand(struct farmer_batch *batch, struct member *member, enum errand errand)
{
    bool placed = member->op == OP_STEP && member->episode.shared.size;
    struct buffer *argument = &member->argument;
    enum op op = member->op;

    member->errand = errand;
    if (errand != ERRAND_OPERATION || placed) {
        argument = &member->errand_argument;
        if (errand != ERRAND_RESUME)
            buffer_clear(argument);
        op = pack_errand(member, argument);
    }
    if (argument->failed) {
        fail_for_memory(batch, member);
        return;
    }
    if (errand == ERRAND_REPLAY || errand == ERRAND_MOVE)
        courier_expect_replay(&batch->courier, member->journal.count);
    /* The other envs' results must not wait for a standby to be built. */
    courier_queue(&batch->courier, &member->tenancy, op, buffer_span(argument),
                  member->apart || member->standby);
}

/* A step or a reset, on an env that is where its episode left off. */
static void run_operation(struct farmer_batch *batch, struct member *member)
{
    struct member *understudy = batch->understudies ? moving_understudy(batch, member) : NULL;

    if (!understudy || member->needs_restart) {
        run_errand(batch, member, ERRAND_OPERATION);
    } else if (member->op == OP_STEP && !member->episode.over && !member->stays_for_episode &&
               journal_is_whole(&member->journal)) {
        moving_begin(member, understudy);
        run_errand(batch, member, ERRAND_MOVE);
    } else {
        run_errand(batch, member, ERRAND_DEPART);
    }
}

static bool truncate_episode(struct farmer_batch *batch, struct member *member, struct span next,
                             mono_ms now)
{
    struct span key = wire_text(wire_get(buffer_span(&member->description), "episode_key"));

    if (!episode_truncate(&member->episode, buffer_span(&member->fault), key, next, now))
        return false;
    if (next.size)
        journal_note_reset(&member->journal, member->tenancy.argument, &member->episode.transition);
    member->needs_restart = !next.size;
    finish_with_transition(batch, member);
    member->needs_prime = !next.size;
    return true;
}

/* Without autoreset, a step past the end of a lost episode is told of the fault again. */
static void proceed_with_step(struct farmer_batch *batch, struct member *member, mono_ms now)
{
    struct farm_error err;

    if (!member->owes_truncation && !member->needs_restart) {
        run_operation(batch, member);
    } else if (!member->owes_truncation && batch->order.autoreset != AUTORESET_DISABLED) {
        run_errand(batch, member, ERRAND_RESTART);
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
    else if (member->needs_resume)
        run_errand(batch, member, ERRAND_RESUME);
    else if (member->needs_replay)
        run_errand(batch, member, ERRAND_REPLAY);
    else if (member->needs_restore)
        run_errand(batch, member, ERRAND_RESTORE);
    else if (member->op == OP_STEP)
        proceed_with_step(batch, member, now);
    else if (member->op == OP_RESET)
        run_operation(batch, member);
    else if (member->op == OP_INSPECT)
        finish(batch, member, FARM_OK);
    else if (member->needs_prime)
        run_errand(batch, member, ERRAND_PRIME);
    else
        run_errand(batch, member, ERRAND_OPERATION);
}

static bool take_reset(struct farmer_batch *batch, struct member *member, struct span argument,
                       struct span payload, mono_ms now)
{
    if (!episode_take_reset(&member->episode, payload, argument, now))
        return false;
    journal_note_reset(&member->journal, argument, &member->episode.transition);
    member->needs_restart = false;
    finish_with_transition(batch, member);
    return true;
}

/* False if the payload is not what the operation gives. */
static bool take_result(struct farmer_batch *batch, struct member *member, struct span payload,
                        mono_ms now)
{
    struct span argument = buffer_span(&member->argument);
    bool autoreset = member->episode.over;

    if (member->op == OP_RESET)
        return take_reset(batch, member, argument, payload, now);
    if (member->op == OP_CALL) {
        episode_note_call(&member->episode, argument);
        journal_note_other(&member->journal, OP_CALL, argument);
        buffer_assign(&member->value, payload);
        finish(batch, member, FARM_OK);
        return true;
    }
    if (!episode_take_step(&member->episode, payload, now))
        return false;
    journal_note_step(&member->journal, argument, &member->episode.transition);
    member->strikes = autoreset ? member->strikes : 0;
    finish_with_transition(batch, member);
    return true;
}

/* The old env has come to a reset and left it undone. If the understudy has been lost meanwhile,
 * or fails at it, the old env does it after all. */
static void take_handover(struct farmer_batch *batch, struct member *member, struct span handover,
                          mono_ms now)
{
    struct member *understudy = moving_understudy(batch, member);

    buffer_assign(&member->errand_argument, handover);
    member->needs_resume = true;
    if (understudy)
        moving_begin(member, understudy);
    member_proceed(batch, member, now);
}

static enum farm_status take_success(struct farmer_batch *batch, struct member *member,
                                     struct span payload, mono_ms now, struct farm_error *err)
{
    bool sound = true;

    switch (member->errand) {
    case ERRAND_DEPART:
        if (wire_get(payload, "handover").size) {
            take_handover(batch, member, wire_get(payload, "handover"), now);
            break;
        }
        /* fall through */
    case ERRAND_RESUME:
    case ERRAND_OPERATION:
        if (member->on_trial)
            moving_complete(batch, member);
        member->needs_resume = false;
        sound = take_result(batch, member, payload, now);
        break;
    case ERRAND_REPLAY:
    case ERRAND_MOVE:
        recovery_verify_replay(batch, member, payload, now);
        break;
    case ERRAND_RESTART:
        sound = take_reset(batch, member, member->tenancy.argument, payload, now);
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
        recovery_take_failure(context, member, &err, payload, now);
    } else if (take_success(context, member, payload, now, &err) != FARM_OK) {
        recovery_take_failure(context, member, &err, NOTHING, now);
    }
}

void member_free(struct farmer_batch *batch, struct member *member)
{
    courier_release(&batch->courier, &member->tenancy);
    episode_free(&member->episode);
    journal_free(&member->journal);
    buffer_free(&member->argument);
    buffer_free(&member->errand_argument);
    buffer_free(&member->message);
    buffer_free(&member->value);
    buffer_free(&member->description);
    buffer_free(&member->fault);
}
