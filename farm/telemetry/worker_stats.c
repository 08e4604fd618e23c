#include "farm/telemetry/worker_stats.h"

#include "common/base/process.h"
#include "common/protocol/worker_channel.h"

#define AVERAGE_OVER 8 /* Messages. */
#define MEASURE_EVERY_MS 250
#define MEASURE_FOR_MS 10

/* Slots are dealt after the start, and a warm worker gets new leases. */
static void update_author(struct observer *observer)
{
    const struct worker *worker = observer->worker;
    struct author *author = observer->author;

    for (size_t i = 0; i < author->seats; i++) {
        const struct seat *seat = &worker->seats[i];
        if (!seat->lease)
            continue;
        author->first_lease = seat->lease->usage.serial - i;
        author->slot = author->slot == NO_SLOT ? seat->slot : author->slot;
        return;
    }
}

void observer_open(struct observer *observer, struct admin *admin, struct meter *meter,
                   const struct worker *worker, const char *env)
{
    *observer = (struct observer){.admin = admin, .meter = meter, .worker = worker};
    observer->author = author_new(++admin->last_author, env, worker->holder);
    observer->author->seats = worker->crew->size;
    update_author(observer);
    list_append(admin->observers.next, &observer->link);
}

void observer_close(struct observer *observer)
{
    list_remove(&observer->link);
    author_drop(observer->author);
}

void observer_sent(struct observer *observer, size_t items)
{
    struct trace *trace = &observer->admin->trace;
    uint64_t now_us = clock_us();

    if (!observer->began_us)
        observer->began_us = now_us;
    if (observer->author->seats == 1 || observer->author->slot == NO_SLOT)
        update_author(observer);
    if (!observer->queued_us)
        return;
    uint64_t mark = trace_add(trace, observer->author, "queue", observer->queued_us, now_us);
    while (items--)
        trace_count(trace, mark);
}

mono_ms observer_reading(struct observer *observer)
{
    observer->read_us = clock_us();
    observer->answers = observer->steps = 0;
    return (mono_ms)(observer->read_us / 1000);
}

static struct subject subject_at(const struct observer *observer, size_t seat)
{
    if (seat >= observer->author->seats)
        return NO_SUBJECT;
    return (struct subject){observer->author->first_lease + seat,
                            observer->worker->seats[seat].slot};
}

static struct span traceback_in(struct span details)
{
    return wire_text(wire_get(details, "traceback"));
}

static void note_failure(struct observer *observer, size_t seat, uint64_t status, struct span error)
{
    observer->reported_fault |= status == FARM_EFAULT;
    observer->meter->counters[COUNTER_RECYCLES] += status == STATUS_HANDOVER;
    if (status != FARM_EENV && status != FARM_EBUILD)
        return;
    observer->meter->counters[COUNTER_EXCEPTIONS]++;
    logbook_report(&observer->admin->errors, observer->author, subject_at(observer, seat),
                   (struct failure){status == FARM_EENV ? "exception" : "build",
                                    wire_text(wire_at(error, 1)), traceback_in(wire_at(error, 2))});
}

static void trace_answer(struct observer *observer, enum op op)
{
    struct trace *trace = &observer->admin->trace;

    if (!observer->answers && observer->began_us)
        trace->answering =
            trace_add(trace, observer->author, op_name(op), observer->began_us, observer->read_us);
    trace_count(trace, trace->answering);
}

void observer_answer(struct observer *observer, size_t seat, uint64_t status, bool ended,
                     struct span payload)
{
    if (seat >= observer->author->seats)
        return;
    const struct seat *place = &observer->worker->seats[seat];
    struct lease *lease = place->running && !place->making ? place->lease : NULL;
    enum op op = lease ? lease->op : OP_CLOSE;

    if (observer->admin->trace.recording)
        trace_answer(observer, place->making ? OP_MAKE : op);
    observer->answers++;
    if (lease)
        lease->usage.last = (mono_ms)(observer->read_us / 1000);
    if (status != FARM_OK) {
        note_failure(observer, seat, status, payload);
    } else if (op == OP_STEP) {
        observer->steps++;
        observer->meter->counters[COUNTER_EPISODES] += ended;
        lease->usage.steps++;
        lease->usage.episodes += ended;
    }
}

/* Steps that came with other work are counted, but not timed. */
static void time_steps(struct observer *observer)
{
    bool timed = observer->steps == observer->answers && observer->began_us;
    uint64_t took_us = timed ? observer->read_us - observer->began_us : 0;

    meter_add_steps(observer->meter, observer->steps, took_us, observer->read_us);
    if (!took_us)
        return;
    double each = (double)took_us / (1e6 * (double)observer->steps);
    double *average = &observer->step_seconds;
    *average = *average > 0 ? *average + (each - *average) / AVERAGE_OVER : each;
}

void observer_read(struct observer *observer)
{
    observer->admin->trace.answering = 0;
    if (observer->steps)
        time_steps(observer);
    if (observer->answers)
        observer->began_us = observer->worker->owed ? observer->read_us : 0;
}

void observer_printed(void *context, struct span bytes)
{
    struct observer *observer = context;
    logbook_print(&observer->admin->logs, observer->author, bytes);
}

void observer_ended(struct observer *observer, const char *fate, struct span printed)
{
    const struct worker *worker = observer->worker;
    uint64_t *counters = observer->meter->counters;
    bool lost = worker->leases || observer->had_leases;
    struct span traceback = traceback_in(blob_span(worker->details));
    const char *kind = observer->reported_fault ? "fault" : "crash";
    struct buffer message = {0};

    if (!lost && !worker->verdict[0])
        return;
    counters[COUNTER_RESTARTS] += lost;
    counters[COUNTER_FAULTS] += lost;
    counters[COUNTER_TIMEOUTS] += lost && worker->overdue;
    update_author(observer);
    size_t culprit = worker->state == WORKER_DYING ? worker->culprit : SIZE_MAX;
    buffer_printf(&message, "the worker %s", worker->verdict[0] ? worker->verdict : fate);
    logbook_report(&observer->admin->errors, observer->author,
                   subject_at(observer, worker->crew->size == 1 ? 0 : culprit),
                   (struct failure){worker->overdue ? "timeout" : kind, buffer_span(&message),
                                    traceback.size ? traceback : printed});
    buffer_free(&message);
}

/* Walking each worker's descendants would stall a large farm, so they take turns. */
static void measure_some(struct admin *admin, mono_ms now)
{
    admin->measured_at = now;
    while (!list_is_empty(&admin->observers) && clock_now() < now + MEASURE_FOR_MS) {
        struct observer *observer = list_item(admin->observers.next, struct observer, link);
        pid_t pid = observer->author->pid;
        if (observer->measured_at == now)
            return;
        observer->measured_at = now;
        observer->memory = pid ? process_memory(pid) + process_descendant_memory(pid) : 0;
        list_remove(&observer->link);
        list_append(&admin->observers, &observer->link);
    }
}

uint64_t observers_measure(struct admin *admin, size_t *count)
{
    mono_ms now = clock_now();
    uint64_t total = 0;

    if (now >= admin->measured_at + MEASURE_EVERY_MS)
        measure_some(admin, now);
    *count = 0;
    list_each (node, &admin->observers) {
        struct observer *observer = list_item(node, struct observer, link);
        if (!observer->memory && observer->author->pid)
            observer->memory = process_memory(observer->author->pid);
        total += observer->memory;
        ++*count;
    }
    return total;
}
