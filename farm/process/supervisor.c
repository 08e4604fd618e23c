#include "farm/process/supervisor.h"

#include <errno.h>
#include <sys/socket.h>

#include "common/base/log.h"
#include "common/msgpack/writer.h"
#include "farm/process/limits.h"
#include "farm/process/orphans.h"
#include "farm/process/template_exec.h"
#include "farm/process/worker_process.h"

#define LAST_LINES 12
#define LIMIT_WARNING_PAUSE_MS 60000

struct supervisor {
    struct server *server;
    struct list processes;
    size_t process_count;
    struct list dirty;
    size_t *gpu_loads; /* How many envs each GPU has. */
    struct orphans orphans;
    struct trainer_bell bell;
    mono_ms next_limit_warning;
};

struct supervisor *supervisor_new(struct server *server)
{
    struct supervisor *supervisor = must_allocate(1, sizeof *supervisor);
    supervisor->server = server;
    list_init(&supervisor->processes);
    list_init(&supervisor->dirty);
    supervisor->gpu_loads = must_allocate(server->config->gpus.count, sizeof(size_t));
    if (server->config->private_farm)
        trainer_bell_open(&supervisor->bell, server->config->cpus);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    trainer_bell_close(&supervisor->bell);
    free(supervisor->gpu_loads);
    free(supervisor);
}

static void mark_dirty(struct worker_process *process)
{
    if (list_is_empty(&process->dirty_link))
        list_append(&process->server->supervisor->dirty, &process->dirty_link);
}

static void count_as_gone(struct worker_process *process)
{
    process->gone = true;
    list_remove(&process->waiting_link);
    mark_dirty(process);
}

static void take_answers(struct worker_process *process, struct span message, mono_ms now)
{
    struct reader answers = reader_of(message);

    for (size_t left = read_array(&answers); left && process->worker->state != WORKER_DYING;
         left--) {
        bool whole = read_array(&answers) == 4;
        size_t env_index = read_uint(&answers);
        uint64_t status = read_uint(&answers);
        bool ended = read_bool(&answers);
        struct span payload = read_value(&answers);
        env_index = whole && !answers.failed ? env_index : SIZE_MAX;
        worker_stats_answer(&process->stats, env_index, status, ended, payload);
        worker_answered(process->server->pool, process->worker, env_index, status, ended, payload,
                        now);
    }
}

static enum farm_status take_message(struct worker_process *process, struct span message,
                                     mono_ms now, struct farm_error *err)
{
    struct reader reader = reader_of(message);
    struct wire_token first =
        read_array(&reader) == 1 ? read_token(&reader) : (struct wire_token){0};

    if (first.type != WIRE_UINT) {
        take_answers(process, message, now);
        return FARM_OK;
    }
    struct span answers = {outbox_of(process->progress), size_min(first.natural, OUTBOX_SIZE)};
    struct scanner scanner = {0};
    size_t size;
    enum farm_status status = scanner_scan(&scanner, answers, answers.size, &size, err);
    if (status != FARM_OK)
        return status;
    if (!size || size != first.natural)
        return farm_fail(err, FARM_EPROTOCOL, "its outbox does not hold what it said");
    take_answers(process, answers, now);
    process->progress->outbox_is_full = false;
    return FARM_OK;
}

static void read_channel(struct worker_process *process)
{
    struct worker *worker = process->worker;
    mono_ms now = worker_stats_begin_read(&process->stats);
    struct farm_error err;
    struct span message;

    enum farm_status status = stream_fill(&process->channel, &err);
    while (status == FARM_OK &&
           (status = stream_next(&process->channel, &message, &err)) == FARM_OK && message.size)
        status = take_message(process, message, now, &err);
    worker_stats_end_read(&process->stats);
    if (status == FARM_OK)
        return;

    loop_event_watch(process->readable, false);
    if (status != FARM_ELOST) {
        error_prefix(&err, "was stopped, as it sent what makes no sense");
        worker_kill(process->server->pool, worker, err.message, now);
    } else if (worker->state != WORKER_CLOSING) {
        worker_kill(process->server->pool, worker, "", now);
    }
}

static void on_channel(evutil_socket_t fd, short what, void *context)
{
    struct worker_process *process = context;
    (void)fd;

    if (what & EV_WRITE)
        mark_dirty(process);
    else
        read_channel(process);
    server_settle(process->server);
}

static void fail_to_start(struct worker_process *process, const char *cause)
{
    buffer_printf(&process->exit_reason, "could not be started: %s", cause);
    count_as_gone(process);
}

static void fail_with_errno(struct worker_process *process, int cause)
{
    fail_to_start(process, error_text(cause));
    process->met_limit = limits_explain(&process->exit_reason, cause);
}

static void on_guard(evutil_socket_t fd, short what, void *context)
{
    struct worker_process *process = context;
    bool first = !process->reported;
    (void)what;

    /* The guardian sends the worker's pid and then its wait status. Once both are in, every process
     * but the guardian has ended. */
    ssize_t got = recv(fd, (char *)process->reports + process->reported,
                       sizeof process->reports - process->reported, 0);
    if (got < 0 && errno == EAGAIN)
        return;
    process->reported += got > 0 ? (size_t)got : 0;
    if (process->reports[0] < 0) { /* There is no worker, and this is the fork's errno. */
        fail_with_errno(process, -process->reports[0]);
        process->reports[0] = 0;
        process->reported = 0;
    }
    process->stats.origin->pid = process->reports[0];
    if (got <= 0 || process->reported == sizeof process->reports) {
        read_channel(process); /* What it answered before it died still counts. */
        count_as_gone(process);
    }
    if (first && !worker_is_clone(process->worker)) {
        template_request_done(process->tmpl);
        supervisor_template_changed(process->tmpl, NULL);
    }
    server_settle(process->server);
}

void supervisor_template_changed(struct env_template *tmpl, const struct farm_error *failure)
{
    struct farm_error err;

    if (!failure && !tmpl->pid && !list_is_empty(&tmpl->waiting) &&
        template_launch(tmpl, &err) != FARM_OK)
        failure = &err;
    while (!list_is_empty(&tmpl->waiting) && (failure || template_takes_request(tmpl))) {
        struct worker_process *process =
            list_item(list_shift(&tmpl->waiting), struct worker_process, waiting_link);
        mark_dirty(process);
        if (failure)
            fail_to_start(process, failure->message);
        else if (!worker_process_spawn(process, NULL, on_channel, on_guard))
            fail_with_errno(process, errno);
    }
}

/* A clone has been given its parent's GPU by the fork. */
static size_t take_gpu(struct supervisor *supervisor, size_t envs,
                       const struct worker_process *parent)
{
    size_t count = supervisor->server->config->gpus.count;
    size_t best = 0;

    if (!count)
        return NO_GPU;
    for (size_t i = 1; i < count; i++)
        best = supervisor->gpu_loads[i] < supervisor->gpu_loads[best] ? i : best;
    best = parent ? parent->gpu : best;
    supervisor->gpu_loads[best] += envs;
    return best;
}

static bool fork_from(struct worker_process *parent, struct worker_process *clone)
{
    bool asked = worker_process_spawn(clone, parent, on_channel, on_guard);

    if (!asked)
        fail_with_errno(clone, errno);
    mark_dirty(clone);
    mark_dirty(parent); /* If it waits at its mailbox, that is where it must be woken. */
    return asked;
}

static bool start_worker(void *context, struct worker *worker, struct worker *parent_worker)
{
    struct server *server = context;
    struct worker_process *parent = parent_worker ? parent_worker->process : NULL;
    struct worker_process *process = must_allocate(1, sizeof *process);

    worker->process = process;
    process->worker = worker;
    process->server = server;
    process->tmpl = env_sources_template_for(server, &worker->group->spec);
    worker_stats_open(&process->stats, &server->telemetry, &process->tmpl->source->meter, worker,
                      process->tmpl->source->config->name);
    /* A warm env passes from lease to lease, and a step must not outlive its own. */
    process->wants_mailbox = server->supervisor->bell.page && !worker->group->spec.reuse;
    process->gpu = take_gpu(server->supervisor, worker->group->size, parent);
    stream_init(&process->channel, -1, server->config->max_message + 2 * CHANNEL_SPLIT_SIZE);
    list_init(&process->dirty_link);
    list_init(&process->waiting_link);
    list_append(&server->supervisor->processes, &process->link);
    server->supervisor->process_count++;
    if (parent)
        return fork_from(parent, process);
    list_append(&process->tmpl->waiting, &process->waiting_link);
    supervisor_template_changed(process->tmpl, NULL);
    return true;
}

static void send_item(void *context, struct worker *worker, size_t env_index, enum op op,
                      struct span argument)
{
    struct worker_process *process = worker->process;
    struct buffer *out = &process->channel.out;
    (void)context;

    if (process->open_items++ == 0) {
        process->mark = pack_array_open(out);
        worker_stats_queued(&process->stats);
    }
    pack_array(out, 3);
    pack_uint(out, env_index);
    pack_uint(out, op);
    pack_raw(out, argument);
    mark_dirty(process);
}

static void finish_worker(void *context, struct worker *worker)
{
    struct worker_process *process = worker->process;
    (void)context;

    process->finishing = true;
    worker_mailbox_close(&process->mailbox, &process->server->supervisor->bell);
    mark_dirty(process);
    if (!process->guard)
        count_as_gone(process);
}

static void kill_worker(void *context, struct worker *worker)
{
    struct worker_process *process = worker->process;
    (void)context;

    process->stats.had_leases = worker->leases > 0;
    worker_mailbox_close(&process->mailbox, &process->server->supervisor->bell);
    if (process->guard)
        shutdown(event_get_fd(process->guard), SHUT_WR);
    else
        count_as_gone(process);
}

/* The worker can write anything to its progress page, so no value there is trusted to be in
 * range. */
static struct activity read_progress(const struct progress *progress)
{
    if (!progress)
        return (struct activity){0};
    uint32_t op = progress->op;
    mono_ms since = progress->since;
    if (since < 0 || since > clock_now())
        return (struct activity){0};
    if (op >= OP_COUNT)
        return (struct activity){.since = since, .idle = true};
    return (struct activity){.since = since, .op = (enum op)op, .env_index = progress->env_index};
}

/* The mailbox is read first, so that a step which has just been answered never seems late. */
static struct activity read_activity(void *context, const struct worker *worker)
{
    struct worker_process *process = worker->process;
    mono_ms direct_since = worker_mailbox_supervise(&process->mailbox);
    struct activity activity = read_progress(process->progress);
    (void)context;

    activity.has_direct_steps = direct_since < NEVER;
    activity.direct_since = direct_since;
    return activity;
}

static bool has_direct_step(void *context, const struct worker *worker, size_t env_index)
{
    const struct worker_process *process = worker->process;
    (void)context;

    return worker_mailbox_is_in_flight(&process->mailbox, env_index);
}

void supervisor_provide(struct pool_effects *effects, bool is_private)
{
    effects->start = start_worker;
    effects->send = send_item;
    effects->finish = finish_worker;
    effects->kill = kill_worker;
    effects->activity = read_activity;
    effects->has_direct_step = is_private ? has_direct_step : NULL;
}

static void write_channel(struct worker_process *process)
{
    struct stream *channel = &process->channel;

    if (process->open_items) {
        pack_array_close(&channel->out, process->mark, process->open_items);
        worker_stats_sent(&process->stats, process->open_items);
    }
    process->open_items = 0;
    if (channel->fd < 0)
        return;

    bool cores_are_free =
        process->server->supervisor->process_count <= process->server->config->cpus;
    if (process->progress->cores_are_free != cores_are_free)
        process->progress->cores_are_free = cores_are_free;
    enum farm_status status = stream_flush(channel, NULL);
    loop_event_watch(process->writable, status == FARM_OK && stream_wants_write(channel));
    if (status == FARM_ENOMEM)
        worker_kill(process->server->pool, process->worker,
                    "was stopped, as the farm ran out of memory", clock_now());
    else if (process->finishing && !stream_unsent(channel))
        shutdown(channel->fd, SHUT_WR);
    worker_mailbox_note_mail(&process->mailbox);
}

static const char *exit_reason_of(struct worker_process *process)
{
    if (!process->exit_reason.size && process->reported == sizeof process->reports)
        describe_wait_status(&process->exit_reason, process->reports[1]);
    else if (!process->exit_reason.size)
        buffer_printf(&process->exit_reason,
                      process->reported ? "lost its guardian" : "could not be started");
    return buffer_text(&process->exit_reason);
}

/* A limit stops many workers at once, and one warning does for them all. */
static bool is_news(const struct worker_process *process)
{
    struct supervisor *supervisor = process->server->supervisor;

    if (!process->met_limit)
        return true;
    if (clock_now() < supervisor->next_limit_warning)
        return false;
    supervisor->next_limit_warning = clock_now() + LIMIT_WARNING_PAUSE_MS;
    return true;
}

static void remove_process(struct worker_process *process)
{
    struct server *server = process->server;
    struct worker *worker = process->worker;
    struct span printed = output_tail_lines(&process->output, LAST_LINES);
    const char *exit_reason = exit_reason_of(process);

    if ((worker->leases || worker->kill_reason[0]) && is_news(process))
        log_warning("a worker of %s (pid %d) %s%s%.*s", process->stats.origin->env,
                    process->reports[0], worker->kill_reason[0] ? worker->kill_reason : exit_reason,
                    printed.size ? "\n" : "", (int)printed.size, (const char *)printed.data);
    if (process->reported && process->reported < sizeof process->reports)
        orphans_expect(&server->supervisor->orphans, worker->started_at, clock_now());
    if (process->gpu != NO_GPU)
        server->supervisor->gpu_loads[process->gpu] -= worker->group->size;
    worker_mailbox_count(&process->mailbox, &process->stats);
    worker_stats_ended(&process->stats, exit_reason, printed);
    worker_gone(server->pool, worker, exit_reason, printed, clock_now());

    list_remove(&process->link);
    server->supervisor->process_count--;
    list_remove(&process->dirty_link);
    worker_process_close(process);
    worker_stats_close(&process->stats);
    stream_free(&process->channel);
    buffer_free(&process->exit_reason);
    free(process);
}

bool supervisor_flush(struct supervisor *supervisor)
{
    bool busy = !list_is_empty(&supervisor->dirty);

    for (struct list *node; (node = list_shift(&supervisor->dirty));) {
        struct worker_process *process = list_item(node, struct worker_process, dirty_link);
        if (process->gone)
            remove_process(process);
        else
            write_channel(process);
    }
    return busy;
}

void supervisor_sweep(struct supervisor *supervisor)
{
    orphans_sweep(&supervisor->orphans, supervisor->server, clock_now());
    list_each (node, &supervisor->processes) {
        struct worker_process *process = list_item(node, struct worker_process, link);
        stream_trim(&process->channel);
        worker_mailbox_count(&process->mailbox, &process->stats);
    }
}

void supervisor_abandon_all(struct supervisor *supervisor)
{
    list_each (node, &supervisor->processes)
        count_as_gone(list_item(node, struct worker_process, link));
}
