/* The core's record of a worker: its state, its envs, and the answers that it has yet to send. */
#include "common/msgpack/writer.h"
#include "common/protocol/worker_channel.h"
#include "farm/core/internal.h"

#define NO_ARGUMENT ((struct span){NULL, 0})

static bool is_leaving(const struct worker *worker)
{
    return worker->state == WORKER_CLOSING || worker->state == WORKER_DYING;
}

struct worker *worker_new(struct pool *pool, struct worker_group *group, struct holder *holder,
                          mono_ms now)
{
    struct worker *worker =
        must_allocate(1, sizeof *worker + group->size * sizeof(struct env_entry));

    worker->state = WORKER_QUEUED;
    worker->state_since = now;
    worker->starved_since = NEVER;
    worker->blamed_env = SIZE_MAX;
    worker->holder = holder;
    worker->group = group;
    group->refs++;
    group->newest = worker;
    for (size_t i = 0; i < group->size; i++)
        worker->envs[i].slot = NO_SLOT;
    list_append(&pool->workers[WORKER_QUEUED], &worker->link);
    pool->queue_stale = true;
    return worker;
}

void worker_free(struct pool *pool, struct worker *worker)
{
    INVARIANT(!worker->leases && (worker->state == WORKER_QUEUED || is_leaving(worker)));
    for (size_t i = 0; i < worker->group->size; i++)
        slot_release(pool, &worker->envs[i].slot);
    worker->group->leaving -= is_leaving(worker);
    if (worker->group->newest == worker)
        worker->group->newest = NULL;
    worker_group_unref(worker->group);
    blob_unref(worker->details);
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
        worker->group->leaving++;
        worker->holder = NULL;
        pool->building -= worker->making > 0;
    }
    if (state == WORKER_CLOSING)
        pool->effects.finish(pool->effects.context, worker);
    if (state == WORKER_DYING)
        pool->effects.kill(pool->effects.context, worker);
}

void worker_kill(struct pool *pool, struct worker *worker, const char *kill_reason, mono_ms now)
{
    if (worker->state == WORKER_DYING)
        return;
    span_copy_text(span_of_text(kill_reason), worker->kill_reason, sizeof worker->kill_reason);
    struct activity activity = pool->effects.activity(pool->effects.context, worker);
    bool is_busy = worker->pending_answers || activity.has_direct_steps;
    worker->blamed_env = is_busy && !activity.idle ? activity.env_index : SIZE_MAX;
    worker_enter(pool, worker, WORKER_DYING, now);
}

void worker_close_warm(struct pool *pool, struct worker *worker, mono_ms now)
{
    INVARIANT(worker->state == WORKER_WARM);
    worker_enter(pool, worker, WORKER_CLOSING, now);
}

void worker_attach_lease(struct worker *worker, size_t env_index, struct lease *lease)
{
    INVARIANT(!worker->envs[env_index].lease && !lease->worker);
    worker->envs[env_index].lease = lease;
    worker->leases++;
    lease->worker = worker;
    lease->env_index = env_index;
}

struct lease *worker_detach_lease(struct worker *worker, size_t env_index)
{
    struct lease *lease = worker->envs[env_index].lease;
    worker->envs[env_index].lease = NULL;
    worker->leases--;
    lease->worker = NULL;
    return lease;
}

static void expect_answer(struct worker *worker, enum op op, mono_ms now)
{
    if (worker->pending_answers++ == 0) {
        worker->busy_since = now;
        worker->first_op = op;
    }
}

static void send_item(struct pool *pool, struct worker *worker, size_t env_index, enum op op,
                      struct span argument, mono_ms now)
{
    expect_answer(worker, op, now);
    pool->effects.send(pool->effects.context, worker, env_index, op, argument);
}

void worker_dispatch(struct pool *pool, struct lease *lease, enum op op, struct span argument,
                     mono_ms now)
{
    struct worker *worker = lease->worker;

    if (worker->state == WORKER_ACTIVE) {
        lease->dispatched = true;
        worker->envs[lease->env_index].running = true;
        send_item(pool, worker, lease->env_index, op, argument, now);
    } else if (worker->state == WORKER_QUEUED) {
        lease->deferred_op = op;
        blob_set(&lease->deferred, argument);
    }
}

static void build_env(struct pool *pool, struct worker *worker, size_t env_index, mono_ms now)
{
    const struct lease_spec *spec = &worker->group->spec;
    const struct blob *code = worker->group->codes[env_index];
    struct buffer request = {0};

    pack_array(&request, MAKE_FIELD_COUNT);
    pack_uint(&request, worker->envs[env_index].slot);
    pack_raw(&request, spec->options);
    if (code && !worker_is_clone(worker))
        pack_bin(&request, code->data, code->size);
    else
        pack_nil(&request);
    pack_uint(&request, spec->recycle_episodes);
    pack_uint(&request, spec->recycle_steps);
    pack_uint(&request, spec->recycle_memory);
    pack_uint(&request, pool->settings.max_message);
    pack_bool(&request, worker->group->size == 1);

    worker->envs[env_index].making = true;
    pool->building += worker->making++ == 0;
    send_item(pool, worker, env_index, OP_MAKE, buffer_span(&request), now);
    buffer_free(&request);
}

void worker_start(struct pool *pool, struct worker *worker, struct worker *parent, mono_ms now)
{
    worker_enter(pool, worker, WORKER_ACTIVE, now);
    worker->started_at = now;
    if (pool->effects.start(pool->effects.context, worker, parent) && parent) {
        parent->envs[0].forking = true;
        expect_answer(parent, OP_FORK, now);
    }
    for (size_t i = 0; i < worker->group->size; i++) {
        struct env_entry *env = &worker->envs[i];
        if (env->lease && env->slot == NO_SLOT)
            env->slot = slot_take(pool);
        if (env->lease)
            build_env(pool, worker, i, now);
    }
    for (size_t i = 0; i < worker->group->size; i++) {
        struct lease *lease = worker->envs[i].lease;
        if (!lease || !lease->deferred)
            continue;
        worker_dispatch(pool, lease, lease->deferred_op, blob_span(lease->deferred), now);
        blob_unref(lease->deferred);
        lease->deferred = NULL;
    }
}

/* Frees the slot of an env that no longer exists. If that was the worker's last lease, its slots
 * stay taken until the worker itself is gone. */
static void env_is_gone(struct pool *pool, struct worker *worker, size_t index, mono_ms now)
{
    if (worker->leases)
        slot_release(pool, &worker->envs[index].slot);
    else if (worker->state == WORKER_QUEUED)
        worker_free(pool, worker);
    else
        worker_enter(pool, worker, WORKER_CLOSING, now);
}

void worker_release_lease(struct pool *pool, struct lease *lease, mono_ms now)
{
    struct worker *worker = lease->worker;
    size_t env_index = lease->env_index;

    worker_detach_lease(worker, env_index);
    if (worker->state == WORKER_DYING)
        return;
    if (worker->state == WORKER_QUEUED) {
        env_is_gone(pool, worker, env_index, now);
    } else if (worker->leases) {
        worker->envs[env_index].closing = true;
        send_item(pool, worker, env_index, OP_CLOSE, NO_ARGUMENT, now);
    } else {
        bool stays_warm = worker->group->spec.reuse && !worker->pending_answers;
        worker_enter(pool, worker, stays_warm ? WORKER_WARM : WORKER_CLOSING, now);
    }
}

/* Moves a lease, with its slot and its unfinished item, from a retiring worker to the successor. */
static void hand_over(struct pool *pool, struct worker *worker, size_t env_index,
                      struct span handover, mono_ms now)
{
    struct worker *next = worker->group->newest;
    struct lease *lease = worker_detach_lease(worker, env_index);

    worker->retiring = true;
    if (!next || next->retiring || is_leaving(next))
        next = worker_new(pool, worker->group, lease->holder, now);
    worker_attach_lease(next, env_index, lease);
    next->envs[env_index].slot = worker->envs[env_index].slot;
    worker->envs[env_index].slot = NO_SLOT;
    if (next->state == WORKER_ACTIVE)
        build_env(pool, next, env_index, now);
    worker_dispatch(pool, lease, OP_RESUME, handover, now);
    env_is_gone(pool, worker, env_index, now);
}

static void report_fault(struct pool *pool, struct worker *worker, size_t env_index,
                         struct span error, mono_ms now)
{
    struct span message = wire_text(wire_at(error, 1));
    struct span details = wire_at(error, 2);
    struct buffer kill_reason = {0};

    buffer_printf(&kill_reason, "was stopped, as the env reported a fault: ");
    buffer_append(&kill_reason, message.data, message.size);
    if (details.size)
        blob_set(&worker->details, details);
    worker_kill(pool, worker, buffer_text(&kill_reason), now);
    worker->blamed_env = env_index;
    buffer_free(&kill_reason);
}

static void finish_building(struct pool *pool, struct worker *worker, size_t index, bool built,
                            struct span error, mono_ms now)
{
    struct env_entry *env = &worker->envs[index];

    env->making = false;
    if (--worker->making == 0) {
        pool->building--;
        pool->queue_stale = true;
    }
    if (built) {
        worker->holder->start_failures = 0;
    } else if (env->lease) {
        if (!worker_is_clone(worker)) /* A fork that is refused has cost nothing. */
            holder_note_start_failure(worker->holder, worker, now);
        lease_fail(pool, worker_detach_lease(worker, index), FARM_EBUILD, error, now);
        env_is_gone(pool, worker, index, now);
    }
}

static bool is_expected_answer(const struct worker *worker, size_t index, uint64_t status,
                               struct span payload)
{
    if (index >= worker->group->size)
        return false;
    const struct env_entry *env = &worker->envs[index];
    if (env->forking)
        return status == FARM_OK;
    if (status == STATUS_HANDOVER)
        return !env->making && env->running;
    return (env->making || env->running || env->closing) && status < STATUS_COUNT &&
           (status == FARM_OK || wire_text(wire_at(payload, 0)).size);
}

void worker_answered(struct pool *pool, struct worker *worker, size_t index, uint64_t status,
                     bool ended, struct span payload, mono_ms now)
{
    if (is_leaving(worker))
        return;
    if (!is_expected_answer(worker, index, status, payload)) {
        worker_kill(pool, worker, "was stopped, as it sent an answer that makes no sense", now);
        return;
    }
    struct env_entry *env = &worker->envs[index];
    worker->pending_answers--;

    if (status == FARM_EFAULT) {
        report_fault(pool, worker, index, payload, now);
    } else if (env->making) {
        finish_building(pool, worker, index, status == FARM_OK, payload, now);
    } else if (env->forking) {
        env->forking = false;
        pool->queue_stale = true; /* Another clone may be waiting for it. */
    } else if (env->running) {
        env->running = false;
        if (env->lease && status == STATUS_HANDOVER)
            hand_over(pool, worker, index, payload, now);
        else if (env->lease)
            lease_complete(pool, env->lease, (enum farm_status)status, ended, payload);
    } else {
        env->closing = false;
        env_is_gone(pool, worker, index, now);
    }
}
