#include "common/msgpack/writer.h"
#include "common/protocol/worker_channel.h"
#include "tests/c/simulation/farm/world.h"

#define NOTHING ((struct span){NULL, 0})
#define FIRST_START_DELAY_MS 100
#define LONGEST_START_DELAY_MS 10000

static bool is_leaving(const struct process *process)
{
    return process->finished || process->killed;
}

static bool owes(const struct process *process, size_t env_index, bool only_construction)
{
    for (size_t i = 0; i < process->queued; i++) {
        const struct task *task = &process->queue[i];
        if (!task->is_direct && (env_index == SIZE_MAX || task->env_index == env_index) &&
            (!only_construction || task->op == OP_MAKE))
            return true;
    }
    return false;
}

/* The live lease whose env sits there, or NULL. */
static struct tenure *occupant(const struct process *process, size_t env_index)
{
    struct tenure *tenure = tenure_by_serial(process->envs[env_index].tenure);
    return tenure && tenure->home == process ? tenure : NULL;
}

static void check_pace(const struct tenant *tenant)
{
    if (!tenant->start_failures)
        return;
    mono_ms delay = (mono_ms)FIRST_START_DELAY_MS << size_min(tenant->start_failures - 1, 20);
    PROMISE(world.now >= tenant->start_failed_at + clock_min(delay, LONGEST_START_DELAY_MS),
            "starts that fail are tried again at a slowing pace");
    event_counts[SAW_paced]++;
}

static bool start(void *context, struct worker *worker, struct worker *parent)
{
    struct process *fresh = NULL;
    size_t building = 0;
    (void)context;

    EACH (process, process, world.processes) {
        if (!process->worker)
            fresh = fresh ? fresh : process;
        else if (!is_leaving(process))
            building += owes(process, SIZE_MAX, true);
        else
            PROMISE(process->worker->group != worker->group,
                    "a successor starts when the worker before it is gone");
    }
    PROMISE(!world.settings.max_starts || building < world.settings.max_starts,
            "no more workers start at once than the limit");
    PROMISE(fresh, "workers do not pile up");
    check_pace(tenant_of(worker->holder));
    *fresh = (struct process){.worker = worker, .started_at = world.now};
    worker->process = fresh;
    return process_fork(fresh, parent ? parent->process : NULL);
}

static void place_env(struct process *process, size_t env_index, size_t slot)
{
    const struct lease *lease = process->worker->envs[env_index].lease;

    PROMISE(slot < world.settings.capacity, "an env has a slot");
    EACH (process, other, world.processes) {
        for (size_t i = 0; other->worker && i < MOST_SLOTS; i++)
            PROMISE(!other->envs[i].live || other->envs[i].slot != slot,
                    "a slot has at most one live env");
    }
    EACH (tenure, tenure, world.tenures) {
        if (!tenure->tenant || strcmp(tenure->id.text, lease->id.text) != 0)
            continue;
        PROMISE(!tenure->home && !process->envs[env_index].live, "a lease has one env");
        tenure->home = process;
        process->kind = tenure->kind;
        process->envs[env_index] = (struct env){
            .live = true, .slot = slot, .tenure = tenure->serial, .tenant = tenure->tenant->serial};
    }
    PROMISE(process->envs[env_index].live, "an env is built only for a lease");
}

static void mark(struct process *process, enum op op, size_t env_index, bool idle)
{
    process->began_at = process->marked_at = world.now;
    process->activity = (struct activity){.since = world.now - (mono_ms)roll(CLOCK_COARSE_LAG + 1),
                                          .op = op,
                                          .env_index = env_index,
                                          .idle = idle};
}

static void begin_task(struct process *process)
{
    const struct task *task = process->queue;
    struct tenure *tenure = occupant(process, task->env_index);

    process->begun = true;
    mark(process, task->op, task->env_index, false);
    if (!tenure || task->is_direct || task->op == OP_MAKE || task->op == OP_CLOSE ||
        task->op == OP_FORK)
        return;
    PROMISE(!tenure->begun || tenure->handed_over, "an item runs at most once");
    PROMISE(tenure->running && task->tag == tenure->tag, "an item runs on its own lease's env");
    PROMISE(task->op == (tenure->handed_over ? OP_RESUME : tenure->op), "an item keeps its kind");
    tenure->begun = true;
    tenure->handed_over = false;
}

void process_enqueue(struct process *process, struct task task)
{
    PROMISE(process->queued < QUEUE_SIZE, "a lease has one item in flight");
    process->queue[process->queued++] = task;
    if (process->queued > 1)
        return;
    process->began_at = world.now;
    if (!process->hung)
        begin_task(process);
}

static void send_task(void *context, struct worker *worker, size_t env_index, enum op op,
                      struct span argument)
{
    struct process *process = worker->process;
    (void)context;

    PROMISE(!is_leaving(process), "a worker that is leaving is given nothing");
    if (op == OP_MAKE)
        place_env(process, env_index, wire_uint(wire_at(argument, MAKE_SLOT), NO_SLOT));
    PROMISE((op == OP_CLOSE) == !occupant(process, env_index),
            "only an env without a lease is closed");
    process_enqueue(process, (struct task){env_index, op, wire_uint(argument, 0), false});
}

static void finish(void *context, struct worker *worker)
{
    struct process *process = worker->process;
    (void)context;

    EACH (tenure, tenure, world.tenures)
        PROMISE(tenure->home != process, "a worker with a lease is not sent away");
    process->finished = true;
    process->finished_at = world.now;
}

/* `lag` is how much later than the truth the core may think that an item began. */
static bool is_overdue(const struct process *process, mono_ms lag)
{
    if (!process->finished)
        return process->queued &&
               world.now > process->began_at + lag + limit_of(process->kind, process->queue->op);

    mono_ms since = process->finished_at;
    bool closing = process->activity.op == OP_CLOSE || process->activity.idle;
    if (closing && process->marked_at + lag > since)
        since = process->marked_at + lag;
    return world.now > since + limit_of(process->kind, OP_CLOSE);
}

static size_t running_env(const struct process *process)
{
    return process->begun ? process->queue->env_index : SIZE_MAX;
}

static void kill_process(void *context, struct worker *worker)
{
    struct process *process = worker->process;
    (void)context;

    PROMISE(process->guilty || (world.ticking && is_overdue(process, 0)),
            "a worker is killed only for a fault, or after its deadline");
    event_counts[SAW_deadline] += !process->guilty;
    if (!process->guilty && !process->finished && process->queue->is_direct)
        event_counts[process->begun ? SAW_direct_deadline : SAW_never_begun]++;
    process->culprit = running_env(process);
    process->killed = true;
    process->killed_at = world.now;
    process->hung = roll(8) == 0; /* Stuck in the kernel. */
}

static bool has_direct_step(void *context, const struct worker *worker, size_t env_index)
{
    (void)context;
    return ((const struct process *)worker->process)->envs[env_index].in_flight;
}

static struct activity read_activity(void *context, const struct worker *worker)
{
    const struct process *process = worker->process;
    struct activity activity = process->activity;
    (void)context;

    activity.has_direct_steps = process_has_direct_steps(process);
    activity.direct_since = activity.has_direct_steps ? process->direct_since : NEVER;
    return activity;
}

void workers_provide(struct pool_effects *effects)
{
    effects->start = start;
    effects->send = send_task;
    effects->finish = finish;
    effects->kill = kill_process;
    effects->activity = read_activity;
    effects->has_direct_step = has_direct_step;
}

static void fail_occupants(const struct process *process)
{
    for (size_t env_index = 0; env_index < MOST_SLOTS; env_index++) {
        struct tenure *tenure = occupant(process, env_index);
        if (!tenure)
            continue;
        if (owes(process, env_index, true))
            tenant_note_start_failure(tenure->tenant, process);
        tenure_expect_fault(tenure, process, env_index);
        tenure_fail(tenure, FARM_EFAULT);
    }
}

void process_end(struct process *process)
{
    event_counts[SAW_crash] += !is_leaving(process);
    process->guilty = true;
    if (!process->killed)
        process->culprit = running_env(process);
    fail_occupants(process);
    worker_gone(world.pool, process->worker, "ended", NOTHING, world.now);
    *process = (struct process){0};
}

static void answer(struct process *process, size_t env_index, uint64_t status, uint64_t tag)
{
    struct buffer payload = {0};

    if (status == FARM_OK || status == STATUS_HANDOVER)
        pack_uint(&payload, tag);
    else
        rpc_pack_error(&payload, FARM_EENV, "on purpose", NOTHING);
    worker_answered(world.pool, process->worker, env_index, status, tag % 2, buffer_span(&payload),
                    world.now);
    buffer_free(&payload);
    if (status == FARM_EFAULT)
        process->culprit = env_index;
}

static void talk_nonsense(struct process *process)
{
    size_t env_index = roll(MOST_SLOTS + 1);
    size_t choice = roll(3);

    if (!owes(process, env_index, false))
        answer(process, env_index, FARM_OK, 0);
    else if (choice == 0 && owes(process, env_index, true))
        answer(process, env_index, STATUS_HANDOVER, 0);
    else if (choice == 1)
        answer(process, env_index, STATUS_COUNT + roll(50), 0);
    else
        worker_answered(world.pool, process->worker, env_index, FARM_EENV, false, NOTHING,
                        world.now);
    event_counts[SAW_nonsense]++;
}

static void misbehave(struct process *process)
{
    size_t choice = roll(6);

    if (choice == 0) {
        process_end(process);
    } else if (choice <= 2) {
        process->hung = true;
    } else if (choice == 3) {
        process->retiring = true;
    } else {
        process->guilty = true;
        if (choice == 4 && process->queued && !process->queue->is_direct) {
            answer(process, process->queue->env_index, FARM_EFAULT, 0);
            event_counts[SAW_fault]++;
        } else {
            talk_nonsense(process);
        }
        PROMISE(is_leaving(process), "a worker that reports a fault or talks nonsense is stopped");
    }
}

static uint64_t construct(struct process *process, size_t env_index)
{
    struct tenure *tenure = occupant(process, env_index);

    if (roll(1000) >= 2 * world.trouble) {
        if (!is_leaving(process))
            tenant_of(process->worker->holder)->start_failures = 0;
        return FARM_OK;
    }
    process->envs[env_index].live = false;
    if (tenure) {
        if (!process->is_clone)
            tenant_note_start_failure(tenure->tenant, process);
        tenure_fail(tenure, FARM_EBUILD);
        event_counts[process->is_clone ? SAW_clone_refused : SAW_build_failure]++;
    }
    return FARM_EBUILD;
}

static uint64_t run_item(struct process *process, const struct task *task)
{
    struct tenure *tenure = occupant(process, task->env_index);
    struct env *env = &process->envs[task->env_index];

    if (!env->live)
        return FARM_EINVAL;
    uint64_t held = env->held;
    event_counts[SAW_fetched] += held != FARM_OK;
    if (held == FARM_EFAULT) {
        process->guilty = true;
        return held;
    }
    env->held = FARM_OK;
    env->in_flight = false;
    process->retiring |= world.trouble && roll(12) == 0;
    if (held == STATUS_HANDOVER || (process->retiring && task->op == OP_RESET)) {
        env->live = false;
        if (tenure) {
            tenure->home = NULL;
            tenure->handed_over = true;
            event_counts[process->worker->group->size > 1 ? SAW_packed_handover : SAW_handover]++;
        }
        return STATUS_HANDOVER;
    }
    enum farm_status status = held || roll(1000) < world.trouble ? FARM_EENV : FARM_OK;
    if (tenure)
        tenure_complete(tenure, status);
    return status;
}

static void finish_task(struct process *process)
{
    struct task task = process->queue[0];
    uint64_t status = FARM_OK;

    if (task.is_direct)
        env_finish_direct_step(&process->envs[task.env_index]);
    else if (task.op == OP_MAKE)
        status = construct(process, task.env_index);
    else if (task.op == OP_CLOSE)
        process->envs[task.env_index].live = false;
    else if (task.op != OP_FORK)
        status = run_item(process, &task);
    memmove(process->queue, process->queue + 1, --process->queued * sizeof task);
    process->begun = false;
    if (process->queued)
        begin_task(process);
    else
        mark(process, task.op, task.env_index, true);
    if (!task.is_direct)
        answer(process, task.env_index, status, task.tag);
}

void process_work(struct process *process)
{
    if (process->hung)
        process->hung = world.trouble && roll(100);
    else if (process->killed || (process->finished && !process->queued))
        process_end(process);
    else if (roll(1000) < world.trouble)
        misbehave(process);
    else if (process->begun)
        finish_task(process);
    else if (process->queued)
        begin_task(process);
}

void processes_before_tick(void)
{
    EACH (process, process, world.processes) {
        if (process->killed && world.now > process->killed_at + DYING_PATIENCE_MS) {
            event_counts[SAW_stuck]++;
            fail_occupants(process);
        }
    }
}

void processes_after_tick(void)
{
    EACH (process, process, world.processes) {
        PROMISE(!process->worker || process->killed || !is_overdue(process, CLOCK_COARSE_LAG),
                "a worker that overruns its deadline is killed");
    }
}

void processes_restart(void)
{
    EACH (process, process, world.processes) {
        if (!process->worker)
            continue;
        if (!process->killed)
            process->culprit = SIZE_MAX;
        process->guilty |= process->queued || process->finished;
        fail_occupants(process);
    }
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && !tenure->failure)
            tenure_fail(tenure, FARM_EFAULT);
    }
    EACH (tenant, tenant, world.tenants)
        tenant->start_failures = 0;
    pool_restart(world.pool, world.settings.capacity, "was restarted", world.now);
    EACH (process, process, world.processes)
        PROMISE(!process->queued || process->killed, "a restart kills a worker that is busy");
    event_counts[SAW_restart]++;
}
