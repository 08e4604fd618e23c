/* When workers start, and when they have taken too long. */
#include "farm/core/internal.h"

/* A killed process can be stuck in the kernel. Its holder is not made to wait for it. */
#define DYING_TIMEOUT 2000

/* After a restart, more slots can be taken than the new capacity has. */
static size_t slots_open(const struct pool *pool)
{
    return pool->settings.capacity - size_min(pool->slots_taken, pool->settings.capacity);
}

static size_t slots_wanted(const struct worker *worker)
{
    size_t count = 0;
    for (size_t i = 0; i < worker->group->size; i++)
        count += worker->envs[i].lease && worker->envs[i].slot == NO_SLOT;
    return count;
}

static size_t slots_coming_back(const struct pool *pool, mono_ms now)
{
    size_t count = 0;
    for (int state = WORKER_CLOSING; state <= WORKER_DYING; state++) {
        list_each (node, &pool->workers[state]) {
            const struct worker *worker = list_item(node, struct worker, link);
            for (size_t i = 0; i < worker->group->size; i++)
                count +=
                    worker->envs[i].slot != NO_SLOT && now < worker->state_since + DYING_TIMEOUT;
        }
    }
    return count;
}

/* Closes warm workers, the longest unused first, until `wanted` slots are free or about to be. */
static void make_room(struct pool *pool, size_t wanted, mono_ms now)
{
    struct list *warm = &pool->workers[WORKER_WARM];
    if (!wanted || list_is_empty(warm))
        return;

    size_t room = slots_open(pool) + slots_coming_back(pool, now);
    for (; room < wanted && !list_is_empty(warm); room++)
        worker_enter(pool, list_item(warm->next, struct worker, link), WORKER_CLOSING, now);
}

/* A recycled worker's successor waits until the old worker is gone, since servers that the old env
 * started may still hold its ports. */
static bool has_room(const struct pool *pool, const struct worker *worker, size_t promised)
{
    size_t wanted = slots_wanted(worker);
    return !worker->group->leaving && (!wanted || promised + wanted <= slots_open(pool));
}

void schedule_starts(struct pool *pool, mono_ms now)
{
    size_t most = pool->settings.max_starts;
    size_t promised = 0; /* Slots for which workers further up the queue are waiting. */

    clones_drop_orphans(pool, now);
    list_each (node, &pool->workers[WORKER_QUEUED]) {
        struct worker *worker = list_item(node, struct worker, link);
        if (!has_room(pool, worker, promised)) {
            promised += slots_wanted(worker);
            worker->starved_since = clock_min(worker->starved_since, now);
            continue;
        }
        worker->starved_since = NEVER;
        struct worker *parent = worker_is_clone(worker) ? clone_idle_parent(pool, worker) : NULL;
        if ((parent || !worker_is_clone(worker)) && (!most || pool->building < most) &&
            now >= holder_next_start(worker->holder))
            worker_start(pool, worker, parent, now);
    }
    make_room(pool, promised, now);
    pool->queue_stale = false;
}

static void kill_overdue(struct pool *pool, struct worker *worker, enum op op, mono_ms now)
{
    struct buffer kill_reason = {0};

    buffer_printf(&kill_reason, "was killed, as it overran the %s deadline of %g s", op_name(op),
                  clock_to_seconds(worker->group->spec.limits[op]));
    worker->overdue = true;
    worker_kill(pool, worker, buffer_text(&kill_reason), now);
    buffer_free(&kill_reason);
}

/* The deadline counts from when the worker began its present item. If it has not begun one yet, it
 * counts from when the item was sent. */
static void check_active(struct pool *pool, struct worker *worker, mono_ms now)
{
    /* Reading the activity of every idle worker would be most of an idle farm's work. */
    if (!worker->pending_answers && !pool->effects.has_direct_step)
        return;
    struct activity activity = pool->effects.activity(pool->effects.context, worker);
    mono_ms began = activity.since + CLOCK_COARSE_LAG;
    bool direct_first = activity.has_direct_steps &&
                        (!worker->pending_answers || activity.direct_since < worker->busy_since);
    mono_ms busy_since = direct_first ? activity.direct_since : worker->busy_since;

    if (!direct_first && !worker->pending_answers)
        return;
    if (activity.idle || began < busy_since)
        activity.op = direct_first ? OP_STEP : worker->first_op;
    if (began < busy_since)
        began = busy_since;
    if (now > began + worker->group->spec.limits[activity.op])
        kill_overdue(pool, worker, activity.op, now);
}

/* The worker's leases were released, so a step that is still running gets only the close deadline,
 * or the grace that its holder asked for. Each env's close then gets that deadline afresh. */
static void check_closing(struct pool *pool, struct worker *worker, mono_ms now)
{
    struct activity activity = pool->effects.activity(pool->effects.context, worker);
    const struct lease_spec *spec = &worker->group->spec;
    bool is_in_call = !activity.idle && activity.op != OP_CLOSE;
    mono_ms began = worker->state_since;

    if (!is_in_call && activity.since + CLOCK_COARSE_LAG > began)
        began = activity.since + CLOCK_COARSE_LAG;
    if (is_in_call && spec->release_grace && now > began + spec->release_grace)
        worker_kill(pool, worker, "", now);
    else if (now > began + spec->limits[OP_CLOSE])
        kill_overdue(pool, worker, OP_CLOSE, now);
}

static void check_worker(struct pool *pool, struct worker *worker, mono_ms now)
{
    const mono_ms *limits = worker->group->spec.limits;
    const struct span no_output = {NULL, 0};

    switch (worker->state) {
    case WORKER_QUEUED:
        if (now - worker->starved_since <= limits[OP_MAKE] + limits[OP_CLOSE] + DYING_TIMEOUT)
            break;
        worker_fail_leases(pool, worker, "could not start, as an earlier one does not end",
                           no_output, now);
        worker_free(pool, worker);
        break;
    case WORKER_ACTIVE:
        check_active(pool, worker, now);
        break;
    case WORKER_CLOSING:
        check_closing(pool, worker, now);
        break;
    case WORKER_DYING:
        if (worker->leases && now > worker->state_since + DYING_TIMEOUT)
            worker_fail_leases(pool, worker, "stopped answering", no_output, now);
        break;
    case WORKER_WARM:
        break;
    }
}

void schedule_deadlines(struct pool *pool, mono_ms now)
{
    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        list_each (node, &pool->workers[state])
            check_worker(pool, list_item(node, struct worker, link), now);
    }
}
