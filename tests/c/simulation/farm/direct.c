/* Steps that go straight from a trainer to a worker. The core sees them only in a worker's
 * activity, and when the trainer fetches an answer that the worker has held back. */
#include "common/protocol/worker_channel.h"
#include "tests/c/simulation/farm/world.h"

bool process_has_direct_steps(const struct process *process)
{
    for (size_t i = 0; i < process->queued; i++) {
        if (process->queue[i].is_direct)
            return true;
    }
    return false;
}

static bool has_task(const struct process *process, size_t env_index)
{
    for (size_t i = 0; i < process->queued; i++) {
        if (process->queue[i].env_index == env_index)
            return true;
    }
    return false;
}

/* Time passes on both sides of it, since the core cannot order two events of one millisecond. */
static void post(struct process *process, size_t env_index)
{
    world.now++;
    if (!process_has_direct_steps(process))
        process->direct_since = world.now;
    event_counts[SAW_mixed] += process->queued && !process->queue->is_direct;
    process->envs[env_index].in_flight = true;
    process_enqueue(process,
                    (struct task){.env_index = env_index, .op = OP_STEP, .is_direct = true});
    world.now++;
}

bool tenure_step_directly(struct tenure *tenure)
{
    struct process *process = tenure->home;

    if (!process || tenure->running || process->worker->group->spec.reuse)
        return false;
    size_t env_index = lease_of(tenure)->env_index;
    if (process->envs[env_index].in_flight) {
        if (process->killed || !has_task(process, env_index))
            tenure_submit(tenure, 0, OP_STEP);
        return true;
    }
    if (process->killed || has_task(process, env_index) || roll(2))
        return false;
    post(process, env_index);
    return true;
}

void env_finish_direct_step(struct env *env)
{
    static const uint64_t troubles[] = {FARM_EENV, FARM_EFAULT, STATUS_HANDOVER};

    env->held = roll(1000) < 2 * world.trouble ? troubles[roll(3)] : FARM_OK;
    env->in_flight = env->held != FARM_OK;
    event_counts[SAW_direct]++;
}

void tenure_expect_fault(struct tenure *tenure, const struct process *process, size_t env_index)
{
    tenure->was_in_flight = process->envs[env_index].in_flight;
    tenure->was_culprit = process->culprit == env_index;
}

void audit_fault(const struct tenure *tenure)
{
    static const char doubt[] = "the step may have run";
    struct span error = blob_span(lease_of(tenure)->failure.payload);
    bool is_blamed = wire_is_true(wire_at(error, 3));

    PROMISE(!is_blamed || tenure->was_culprit, "only the env that was running is blamed");
    if (!tenure->was_in_flight)
        return;
    PROMISE(is_blamed == tenure->was_culprit, "a direct step that ends its worker is blamed");
    PROMISE(error.data && memmem(error.data, error.size, doubt, sizeof doubt - 1),
            "a direct step without an outcome may have run");
    event_counts[is_blamed ? SAW_direct_blame : SAW_direct_bystander]++;
}
