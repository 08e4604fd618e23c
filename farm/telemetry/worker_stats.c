#include "farm/telemetry/worker_stats.h"

#include "common/base/process.h"
#include "common/protocol/worker_channel.h"

#define AVERAGE_OVER 8 /* The moving average is over about this many messages. */
#define MEASURE_EVERY_MS 250
#define MEASURE_FOR_MS 10

/* Refreshes the origin, since a worker gets its slots after it starts, and a warm worker gets new
 * leases. */
static void update_origin(struct worker_stats *stats)
{
    const struct worker *worker = stats->worker;
    struct log_origin *origin = stats->origin;

    for (size_t i = 0; i < origin->env_count; i++) {
        const struct env_entry *env = &worker->envs[i];
        if (!env->lease)
            continue;
        origin->first_lease = env->lease->usage.serial - i;
        origin->slot = origin->slot == NO_SLOT ? env->slot : origin->slot;
        return;
    }
}

void worker_stats_open(struct worker_stats *stats, struct telemetry *telemetry, struct meter *meter,
                       const struct worker *worker, const char *env)
{
    *stats = (struct worker_stats){.telemetry = telemetry, .meter = meter, .worker = worker};
    stats->origin = log_origin_new(++telemetry->last_origin, env, worker->holder);
    stats->origin->env_count = worker->group->size;
    update_origin(stats);
    list_append(telemetry->workers.next, &stats->link);
}

void worker_stats_close(struct worker_stats *stats)
{
    list_remove(&stats->link);
    log_origin_unref(stats->origin);
}

void worker_stats_sent(struct worker_stats *stats, size_t items)
{
    struct trace *trace = &stats->telemetry->trace;
    uint64_t now_us = clock_us();

    if (!stats->began_us)
        stats->began_us = now_us;
    if (stats->origin->env_count == 1 || stats->origin->slot == NO_SLOT)
        update_origin(stats);
    if (!stats->queued_us)
        return;
    uint64_t mark = trace_add(trace, stats->origin, "queue", stats->queued_us, now_us);
    while (items--)
        trace_count(trace, mark);
}

mono_ms worker_stats_begin_read(struct worker_stats *stats)
{
    stats->read_us = clock_us();
    stats->answers = stats->steps = 0;
    return (mono_ms)(stats->read_us / 1000);
}

static struct subject subject_at(const struct worker_stats *stats, size_t env_index)
{
    if (env_index >= stats->origin->env_count)
        return NO_SUBJECT;
    return (struct subject){stats->origin->first_lease + env_index,
                            stats->worker->envs[env_index].slot};
}

static struct span traceback_in(struct span details)
{
    return wire_text(wire_get(details, "traceback"));
}

static void note_failure(struct worker_stats *stats, size_t env_index, uint64_t status,
                         struct span error)
{
    stats->reported_fault |= status == FARM_EFAULT;
    stats->meter->counters[COUNTER_RECYCLES] += status == STATUS_HANDOVER;
    if (status != FARM_EENV && status != FARM_EBUILD)
        return;
    stats->meter->counters[COUNTER_EXCEPTIONS]++;
    logbook_report(&stats->telemetry->errors, stats->origin, subject_at(stats, env_index),
                   (struct failure){status == FARM_EENV ? "exception" : "build",
                                    wire_text(wire_at(error, 1)), traceback_in(wire_at(error, 2))});
}

static void trace_answer(struct worker_stats *stats, enum op op)
{
    struct trace *trace = &stats->telemetry->trace;

    if (!stats->answers && stats->began_us)
        trace->answering =
            trace_add(trace, stats->origin, op_name(op), stats->began_us, stats->read_us);
    trace_count(trace, trace->answering);
}

void worker_stats_answer(struct worker_stats *stats, size_t env_index, uint64_t status, bool ended,
                         struct span payload)
{
    if (env_index >= stats->origin->env_count)
        return;
    const struct env_entry *entry = &stats->worker->envs[env_index];
    struct lease *lease = entry->running && !entry->making && !entry->forking ? entry->lease : NULL;
    enum op op = lease ? lease->op : entry->forking ? OP_FORK : OP_CLOSE;

    if (stats->telemetry->trace.recording)
        trace_answer(stats, entry->making ? OP_MAKE : op);
    stats->answers++;
    if (lease)
        lease->usage.last = (mono_ms)(stats->read_us / 1000);
    if (status != FARM_OK) {
        note_failure(stats, env_index, status, payload);
    } else if (op == OP_STEP) {
        stats->steps++;
        stats->meter->counters[COUNTER_EPISODES] += ended;
        lease->usage.steps++;
        lease->usage.episodes += ended;
    }
}

void worker_stats_time_steps(struct worker_stats *stats, size_t steps, uint64_t took_us,
                             uint64_t now_us)
{
    if (!steps)
        return;
    meter_add_steps(stats->meter, steps, took_us, now_us);
    if (!took_us)
        return;
    double each = (double)took_us / (1e6 * (double)steps);
    double *average = &stats->step_seconds;
    *average = *average > 0 ? *average + (each - *average) / AVERAGE_OVER : each;
}

void worker_stats_count_direct(struct worker_stats *stats, size_t env_index, size_t steps,
                               size_t episodes)
{
    struct lease *lease = stats->worker->envs[env_index].lease;

    stats->meter->counters[COUNTER_EPISODES] += episodes;
    if (!lease || !steps)
        return;
    lease->usage.last = clock_now();
    lease->usage.steps += steps;
    lease->usage.episodes += episodes;
}

void worker_stats_end_read(struct worker_stats *stats)
{
    /* Steps that came with other work are counted, but not timed. */
    bool timed = stats->steps == stats->answers && stats->began_us;

    stats->telemetry->trace.answering = 0;
    worker_stats_time_steps(stats, stats->steps, timed ? stats->read_us - stats->began_us : 0,
                            stats->read_us);
    if (stats->answers)
        stats->began_us = stats->worker->pending_answers ? stats->read_us : 0;
}

void worker_stats_printed(void *context, struct span bytes)
{
    struct worker_stats *stats = context;
    logbook_print(&stats->telemetry->logs, stats->origin, bytes);
}

void worker_stats_ended(struct worker_stats *stats, const char *exit_reason, struct span printed)
{
    const struct worker *worker = stats->worker;
    uint64_t *counters = stats->meter->counters;
    bool lost = worker->leases || stats->had_leases;
    struct span traceback = traceback_in(blob_span(worker->details));
    const char *kind = stats->reported_fault ? "fault" : "crash";
    struct buffer message = {0};

    if (!lost && !worker->kill_reason[0])
        return;
    counters[COUNTER_RESTARTS] += lost;
    counters[COUNTER_FAULTS] += lost;
    counters[COUNTER_TIMEOUTS] += lost && worker->overdue;
    update_origin(stats);
    size_t blamed_env = worker->state == WORKER_DYING ? worker->blamed_env : SIZE_MAX;
    buffer_printf(&message, "the worker %s",
                  worker->kill_reason[0] ? worker->kill_reason : exit_reason);
    logbook_report(&stats->telemetry->errors, stats->origin,
                   subject_at(stats, worker->group->size == 1 ? 0 : blamed_env),
                   (struct failure){worker->overdue ? "timeout" : kind, buffer_span(&message),
                                    traceback.size ? traceback : printed});
    buffer_free(&message);
}

/* Walking each worker's descendants would stall a large farm, so they take turns. */
static void measure_some(struct telemetry *telemetry, mono_ms now)
{
    telemetry->measured_at = now;
    while (!list_is_empty(&telemetry->workers) && clock_now() < now + MEASURE_FOR_MS) {
        struct worker_stats *stats = list_item(telemetry->workers.next, struct worker_stats, link);
        pid_t pid = stats->origin->pid;
        if (stats->measured_at == now)
            return;
        stats->measured_at = now;
        stats->memory = pid ? process_memory(pid) + process_descendant_memory(pid) : 0;
        list_remove(&stats->link);
        list_append(&telemetry->workers, &stats->link);
    }
}

uint64_t worker_stats_measure_memory(struct telemetry *telemetry, size_t *count)
{
    mono_ms now = clock_now();
    uint64_t total = 0;

    if (now >= telemetry->measured_at + MEASURE_EVERY_MS)
        measure_some(telemetry, now);
    *count = 0;
    list_each (node, &telemetry->workers) {
        struct worker_stats *stats = list_item(node, struct worker_stats, link);
        if (!stats->memory && stats->origin->pid)
            stats->memory = process_memory(stats->origin->pid);
        total += stats->memory;
        ++*count;
    }
    return total;
}
