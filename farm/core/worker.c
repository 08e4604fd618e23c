/* A worker's record: its state, its seats, and the answers that it owes. */
#include "common/msgpack/writer.h"
#include "common/protocol/worker_channel.h"
#include "farm/core/internal.h"

#define NO_ARGUMENT ((struct span){NULL, 0})

static bool is_leaving(const struct worker *worker)
{
    return worker->state == WORKER_CLOSING || worker->state == WORKER_DYING;
}

struct worker *worker_new(struct pool *pool, struct crew *crew, struct holder *holder, mono_ms now)
{
    struct worker *worker = must_allocate(1, sizeof *worker + crew->size * sizeof(struct seat));

    worker->state = WORKER_QUEUED;
    worker->state_since = now;
    worker->starved_since = NEVER;
    worker->holder = holder;
    worker->crew = crew;
    crew->owners++;
    crew->newest = worker;
    for (size_t i = 0; i < crew->size; i++)
        worker->seats[i].slot = NO_SLOT;
    list_append(&pool->workers[WORKER_QUEUED], &worker->link);
    pool->queue_stale = true;
    return worker;
}

void worker_free(struct pool *pool, struct worker *worker)
{
    INVARIANT(!worker->leases && (worker->state == WORKER_QUEUED || is_leaving(worker)));
    for (size_t i = 0; i < worker->crew->size; i++)
        slot_give_back(pool, &worker->seats[i].slot);
    worker->crew->leaving -= is_leaving(worker);
    if (worker->crew->newest == worker)
        worker->crew->newest = NULL;
    crew_drop(worker->crew);
    blob_drop(worker->details);
    list_remove(&worker->link);
    free(worker);
    pool->queue_stale = true;
}

static bool may_enter(enum worker_state from, enum worker_state to)
{
    switch (to) {
    case WORKER_ACTIVE:
        return from == WORKER_QUEUED || from == WORKER_WARM;
    case WORKER_WARM:
        return from == WORKER_ACTIVE;
    case WORKER_CLOSING:
        return from == WORKER_ACTIVE || from == WORKER_WARM;
    case WORKER_DYING:
        return from != WORKER_QUEUED && from != WORKER_DYING;
    case WORKER_QUEUED:
        break;
    }
    return false;
}

void worker_enter(struct pool *pool, struct worker *worker, enum worker_state state, mono_ms now)
{
    bool was_leaving = is_leaving(worker);

    INVARIANT(may_enter(worker->state, state));
    worker->state = state;
    worker->state_since = now;
    list_remove(&worker->link);
    list_append(&pool->workers[state], &worker->link);
    pool->queue_stale = true;
    if (is_leaving(worker) && !was_leaving) {
        worker->crew->leaving++;
        worker->holder = NULL;
        pool->building -= worker->making > 0;
    }
    if (state == WORKER_CLOSING)
        pool->effects.finish(pool->effects.context, worker);
    if (state == WORKER_DYING)
        pool->effects.kill(pool->effects.context, worker);
}

void worker_condemn(struct pool *pool, struct worker *worker, const char *verdict, mono_ms now)
{
    if (worker->state == WORKER_DYING)
        return;
    span_copy_text(span_of_text(verdict), worker->verdict, sizeof worker->verdict);
    struct activity activity = pool->effects.activity(pool->effects.context, worker);
    worker->culprit = worker->owed && !activity.idle ? activity.seat : SIZE_MAX;
    worker_enter(pool, worker, WORKER_DYING, now);
}

void worker_close_warm(struct pool *pool, struct worker *worker, mono_ms now)
{
    INVARIANT(worker->state == WORKER_WARM);
    worker_enter(pool, worker, WORKER_CLOSING, now);
}

void worker_seat(struct worker *worker, size_t seat, struct lease *lease)
{
    INVARIANT(!worker->seats[seat].lease && !lease->worker);
    worker->seats[seat].lease = lease;
    worker->leases++;
    lease->worker = worker;
    lease->seat = seat;
}

struct lease *worker_unseat(struct worker *worker, size_t seat)
{
    struct lease *lease = worker->seats[seat].lease;
    worker->seats[seat].lease = NULL;
    worker->leases--;
    lease->worker = NULL;
    return lease;
}

static void send_item(struct pool *pool, struct worker *worker, size_t seat, enum op op,
                      struct span argument, mono_ms now)
{
    if (worker->owed++ == 0) {
        worker->busy_since = now;
        worker->first_op = op;
    }
    pool->effects.send(pool->effects.context, worker, seat, op, argument);
}

void worker_dispatch(struct pool *pool, struct lease *lease, enum op op, struct span argument,
                     mono_ms now)
{
    struct worker *worker = lease->worker;

    if (worker->state == WORKER_ACTIVE) {
        lease->dispatched = true;
        worker->seats[lease->seat].running = true;
        send_item(pool, worker, lease->seat, op, argument, now);
    } else if (worker->state == WORKER_QUEUED) {
        lease->deferred_op = op;
        blob_set(&lease->deferred, argument);
    }
}

static void build_env(struct pool *pool, struct worker *worker, size_t seat, mono_ms now)
{
    const struct terms *terms = &worker->crew->terms;
    const struct blob *code = worker->crew->codes[seat];
    struct buffer order = {0};

    pack_array(&order, MAKE_FIELD_COUNT);
    pack_uint(&order, worker->seats[seat].slot);
    pack_raw(&order, terms->options);
    if (code)
        pack_bin(&order, code->data, code->size);
    else
        pack_nil(&order);
    pack_uint(&order, terms->recycle_episodes);
    pack_uint(&order, terms->recycle_steps);
    pack_uint(&order, terms->recycle_memory);
    pack_uint(&order, pool->settings.max_message);
    pack_bool(&order, worker->crew->size == 1);

    worker->seats[seat].making = true;
    pool->building += worker->making++ == 0;
    send_item(pool, worker, seat, OP_MAKE, buffer_span(&order), now);
    buffer_free(&order);
}

void worker_start(struct pool *pool, struct worker *worker, mono_ms now)
{
    worker_enter(pool, worker, WORKER_ACTIVE, now);
    worker->started_at = now;
    pool->effects.start(pool->effects.context, worker);
    for (size_t i = 0; i < worker->crew->size; i++) {
        struct seat *seat = &worker->seats[i];
        if (seat->lease && seat->slot == NO_SLOT)
            seat->slot = slot_take(pool);
        if (seat->lease)
            build_env(pool, worker, i, now);
    }
    for (size_t i = 0; i < worker->crew->size; i++) {
        struct lease *lease = worker->seats[i].lease;
        if (!lease || !lease->deferred)
            continue;
        worker_dispatch(pool, lease, lease->deferred_op, blob_span(lease->deferred), now);
        blob_drop(lease->deferred);
        lease->deferred = NULL;
    }
}

/* The seat's env no longer exists. The last slots are clean only when the worker is gone. */
static void vacate(struct pool *pool, struct worker *worker, size_t index, mono_ms now)
{
    if (worker->leases)
        slot_give_back(pool, &worker->seats[index].slot);
    else if (worker->state == WORKER_QUEUED)
        worker_free(pool, worker);
    else
        worker_enter(pool, worker, WORKER_CLOSING, now);
}

void worker_dismiss(struct pool *pool, struct lease *lease, mono_ms now)
{
    struct worker *worker = lease->worker;
    size_t seat = lease->seat;

    worker_unseat(worker, seat);
    if (worker->state == WORKER_DYING)
        return;
    if (worker->state == WORKER_QUEUED) {
        vacate(pool, worker, seat, now);
    } else if (worker->leases) {
        worker->seats[seat].closing = true;
        send_item(pool, worker, seat, OP_CLOSE, NO_ARGUMENT, now);
    } else {
        bool stays_warm = worker->crew->terms.reuse && !worker->owed;
        worker_enter(pool, worker, stays_warm ? WORKER_WARM : WORKER_CLOSING, now);
    }
}

/* Moves a lease, with its slot and its unfinished item, from a retiring worker to the successor. */
static void hand_over(struct pool *pool, struct worker *worker, size_t seat, struct span handover,
                      mono_ms now)
{
    struct worker *next = worker->crew->newest;
    struct lease *lease = worker_unseat(worker, seat);

    worker->retiring = true;
    if (!next || next->retiring || is_leaving(next))
        next = worker_new(pool, worker->crew, lease->holder, now);
    worker_seat(next, seat, lease);
    next->seats[seat].slot = worker->seats[seat].slot;
    worker->seats[seat].slot = NO_SLOT;
    if (next->state == WORKER_ACTIVE)
        build_env(pool, next, seat, now);
    worker_dispatch(pool, lease, OP_RESUME, handover, now);
    vacate(pool, worker, seat, now);
}

static void report_fault(struct pool *pool, struct worker *worker, size_t seat, struct span error,
                         mono_ms now)
{
    struct span message = wire_text(wire_at(error, 1));
    struct span details = wire_at(error, 2);
    struct buffer verdict = {0};

    buffer_printf(&verdict, "was stopped, as the env reported a fault: ");
    buffer_append(&verdict, message.data, message.size);
    if (details.size)
        blob_set(&worker->details, details);
    worker_condemn(pool, worker, buffer_text(&verdict), now);
    worker->culprit = seat;
    buffer_free(&verdict);
}

static void finish_building(struct pool *pool, struct worker *worker, size_t index, bool built,
                            struct span error, mono_ms now)
{
    struct seat *seat = &worker->seats[index];

    seat->making = false;
    if (--worker->making == 0) {
        pool->building--;
        pool->queue_stale = true;
    }
    if (built) {
        worker->holder->start_failures = 0;
    } else if (seat->lease) {
        holder_note_start_failure(worker->holder, worker, now);
        lease_fail(pool, worker_unseat(worker, index), FARM_EBUILD, error, now);
        vacate(pool, worker, index, now);
    }
}

static bool is_owed(const struct worker *worker, size_t index, uint64_t status, struct span payload)
{
    if (index >= worker->crew->size)
        return false;
    const struct seat *seat = &worker->seats[index];
    if (status == STATUS_HANDOVER)
        return !seat->making && seat->running;
    return (seat->making || seat->running || seat->closing) && status < STATUS_COUNT &&
           (status == FARM_OK || wire_text(wire_at(payload, 0)).size);
}

void worker_answered(struct pool *pool, struct worker *worker, size_t index, uint64_t status,
                     bool ended, struct span payload, mono_ms now)
{
    if (is_leaving(worker))
        return;
    if (!is_owed(worker, index, status, payload)) {
        worker_condemn(pool, worker, "was stopped, as it sent an answer that makes no sense", now);
        return;
    }
    struct seat *seat = &worker->seats[index];
    worker->owed--;

    if (status == FARM_EFAULT) {
        report_fault(pool, worker, index, payload, now);
    } else if (seat->making) {
        finish_building(pool, worker, index, status == FARM_OK, payload, now);
    } else if (seat->running) {
        seat->running = false;
        if (seat->lease && status == STATUS_HANDOVER)
            hand_over(pool, worker, index, payload, now);
        else if (seat->lease)
            lease_complete(pool, seat->lease, (enum farm_status)status, ended, payload);
    } else {
        seat->closing = false;
        vacate(pool, worker, index, now);
    }
}
