#include "farm/process/supervisor.h"

#include <errno.h>
#include <sys/socket.h>

#include "common/base/log.h"
#include "common/msgpack/writer.h"
#include "farm/process/orphans.h"
#include "farm/process/template_exec.h"
#include "farm/process/worker_process.h"

#define LAST_LINES 12

struct supervisor {
    struct server *server;
    struct list children;
    size_t child_count;
    struct list dirty;
    size_t *gpu_loads; /* Envs on each. */
    struct strays strays;
};

struct supervisor *supervisor_new(struct server *server)
{
    struct supervisor *supervisor = must_allocate(1, sizeof *supervisor);
    supervisor->server = server;
    list_init(&supervisor->children);
    list_init(&supervisor->dirty);
    supervisor->gpu_loads = must_allocate(server->config->gpus.count, sizeof(size_t));
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (supervisor)
        free(supervisor->gpu_loads);
    free(supervisor);
}

static void touch(struct child *child)
{
    if (list_is_empty(&child->dirty_link))
        list_append(&child->server->supervisor->dirty, &child->dirty_link);
}

static void count_as_gone(struct child *child)
{
    child->gone = true;
    list_remove(&child->waiting_link);
    touch(child);
}

static void take_answers(struct child *child, struct span message, mono_ms now)
{
    struct reader answers = reader_of(message);

    for (size_t left = read_array(&answers); left && child->worker->state != WORKER_DYING; left--) {
        bool whole = read_array(&answers) == 4;
        size_t seat = read_uint(&answers);
        uint64_t status = read_uint(&answers);
        bool ended = read_bool(&answers);
        struct span payload = read_value(&answers);
        seat = whole && !answers.failed ? seat : SIZE_MAX;
        observer_answer(&child->observer, seat, status, ended, payload);
        worker_answered(child->server->pool, child->worker, seat, status, ended, payload, now);
    }
}

static enum farm_status take_message(struct child *child, struct span message, mono_ms now,
                                     struct farm_error *err)
{
    struct reader reader = reader_of(message);
    struct wire_token first =
        read_array(&reader) == 1 ? read_token(&reader) : (struct wire_token){0};

    if (first.type != WIRE_UINT) {
        take_answers(child, message, now);
        return FARM_OK;
    }
    struct span boxed = {outbox_of(child->progress), size_min(first.natural, OUTBOX_SIZE)};
    struct scanner scanner = {0};
    size_t size;
    enum farm_status status = scanner_scan(&scanner, boxed, boxed.size, &size, err);
    if (status != FARM_OK)
        return status;
    if (!size || size != first.natural)
        return farm_fail(err, FARM_EPROTOCOL, "its outbox does not hold what it said");
    take_answers(child, boxed, now);
    child->progress->outbox_is_full = false;
    return FARM_OK;
}

static void read_channel(struct child *child)
{
    struct worker *worker = child->worker;
    mono_ms now = observer_reading(&child->observer);
    struct farm_error err;
    struct span message;

    enum farm_status status = stream_fill(&child->channel, &err);
    while (status == FARM_OK &&
           (status = stream_next(&child->channel, &message, &err)) == FARM_OK && message.size)
        status = take_message(child, message, now, &err);
    observer_read(&child->observer);
    if (status == FARM_OK)
        return;

    server_watch(child->readable, false);
    if (status != FARM_ELOST) {
        error_prefix(&err, "was stopped, as it sent what makes no sense");
        worker_condemn(child->server->pool, worker, err.message, now);
    } else if (worker->state != WORKER_CLOSING) {
        worker_condemn(child->server->pool, worker, "", now);
    }
}

static void on_channel(evutil_socket_t fd, short what, void *context)
{
    struct child *child = context;
    (void)fd;

    if (what & EV_WRITE)
        touch(child);
    else
        read_channel(child);
    server_settle(child->server);
}

static void on_guard(evutil_socket_t fd, short what, void *context)
{
    struct child *child = context;
    bool first = !child->reported;
    (void)what;

    /* Once both numbers are in, nothing is left but the guardian itself. */
    ssize_t got = recv(fd, (char *)child->reports + child->reported,
                       sizeof child->reports - child->reported, 0);
    if (got < 0 && errno == EAGAIN)
        return;
    child->reported += got > 0 ? (size_t)got : 0;
    child->observer.author->pid = child->reports[0];
    if (got <= 0 || child->reported == sizeof child->reports) {
        read_channel(child); /* What it answered before it died still counts. */
        count_as_gone(child);
    }
    if (first) {
        edition_request_done(child->edition);
        supervisor_edition_changed(child->edition, NULL);
    }
    server_settle(child->server);
}

void supervisor_edition_changed(struct edition *edition, const struct farm_error *failure)
{
    struct farm_error err;

    if (!failure && !edition->pid && !list_is_empty(&edition->waiting) &&
        edition_launch(edition, &err) != FARM_OK)
        failure = &err;
    while (!list_is_empty(&edition->waiting) && (failure || edition_takes_request(edition))) {
        struct child *child = list_item(list_shift(&edition->waiting), struct child, waiting_link);
        touch(child);
        if (!failure && child_spawn(child, on_channel, on_guard))
            continue;
        buffer_printf(&child->fate, "could not be started: %s",
                      failure ? failure->message : error_text(errno));
        count_as_gone(child);
    }
}

static size_t take_gpu(struct supervisor *supervisor, size_t envs)
{
    size_t count = supervisor->server->config->gpus.count;
    size_t best = 0;

    if (!count)
        return NO_GPU;
    for (size_t i = 1; i < count; i++)
        best = supervisor->gpu_loads[i] < supervisor->gpu_loads[best] ? i : best;
    supervisor->gpu_loads[best] += envs;
    return best;
}

static void start_worker(void *context, struct worker *worker)
{
    struct server *server = context;
    struct child *child = must_allocate(1, sizeof *child);

    worker->process = child;
    child->worker = worker;
    child->server = server;
    child->edition = sources_edition_for(server, &worker->crew->terms);
    observer_open(&child->observer, &server->admin, &child->edition->source->meter, worker,
                  child->edition->source->config->name);
    child->gpu = take_gpu(server->supervisor, worker->crew->size);
    stream_init(&child->channel, -1, server->config->max_message + 2 * CHANNEL_SPLIT_SIZE);
    list_init(&child->dirty_link);
    list_append(&server->supervisor->children, &child->link);
    server->supervisor->child_count++;
    list_append(&child->edition->waiting, &child->waiting_link);
    supervisor_edition_changed(child->edition, NULL);
}

static void send_item(void *context, struct worker *worker, size_t seat, enum op op,
                      struct span argument)
{
    struct child *child = worker->process;
    struct buffer *out = &child->channel.out;
    (void)context;

    if (child->unsealed++ == 0) {
        child->mark = pack_array_open(out);
        observer_queued(&child->observer);
    }
    pack_array(out, 3);
    pack_uint(out, seat);
    pack_uint(out, op);
    pack_raw(out, argument);
    touch(child);
}

static void finish_worker(void *context, struct worker *worker)
{
    struct child *child = worker->process;
    (void)context;

    child->finishing = true;
    touch(child);
    if (!child->guard)
        count_as_gone(child);
}

static void kill_worker(void *context, struct worker *worker)
{
    struct child *child = worker->process;
    (void)context;

    child->observer.had_leases = worker->leases > 0;
    if (child->guard)
        shutdown(event_get_fd(child->guard), SHUT_WR);
    else
        count_as_gone(child);
}

/* The worker can write anything there, so nothing of it is trusted to be in range. */
static struct activity read_activity(void *context, const struct worker *worker)
{
    const struct progress *progress = ((const struct child *)worker->process)->progress;
    (void)context;

    if (!progress)
        return (struct activity){0};
    uint32_t op = progress->op;
    mono_ms since = progress->since;
    if (since < 0 || since > clock_now())
        return (struct activity){0};
    if (op >= OP_COUNT)
        return (struct activity){.since = since, .idle = true};
    return (struct activity){.since = since, .op = (enum op)op, .seat = progress->seat};
}

void supervisor_provide(struct pool_effects *effects)
{
    effects->start = start_worker;
    effects->send = send_item;
    effects->finish = finish_worker;
    effects->kill = kill_worker;
    effects->activity = read_activity;
}

static void write_channel(struct child *child)
{
    struct stream *channel = &child->channel;

    if (child->unsealed) {
        pack_array_close(&channel->out, child->mark, child->unsealed);
        observer_sent(&child->observer, child->unsealed);
    }
    child->unsealed = 0;
    if (channel->fd < 0)
        return;

    bool cores_are_free = child->server->supervisor->child_count <= child->server->config->cpus;
    if (child->progress->cores_are_free != cores_are_free)
        child->progress->cores_are_free = cores_are_free;
    enum farm_status status = stream_flush(channel, NULL);
    server_watch(child->writable, status == FARM_OK && stream_wants_write(channel));
    if (status == FARM_ENOMEM)
        worker_condemn(child->server->pool, child->worker,
                       "was stopped, as the farm ran out of memory", clock_now());
    else if (child->finishing && !stream_unsent(channel))
        shutdown(channel->fd, SHUT_WR);
}

static const char *fate_of(struct child *child)
{
    if (!child->fate.size && child->reported == sizeof child->reports)
        launch_describe_status(&child->fate, child->reports[1]);
    else if (!child->fate.size)
        buffer_printf(&child->fate, child->reported ? "lost its guardian" : "could not be started");
    return buffer_text(&child->fate);
}

static void bury(struct child *child)
{
    struct server *server = child->server;
    struct worker *worker = child->worker;
    struct span printed = output_tail(&child->output, LAST_LINES);
    const char *fate = fate_of(child);

    if (worker->leases || worker->verdict[0])
        log_warning("a worker of %s (pid %d) %s%s%.*s", child->observer.author->env,
                    child->reports[0], worker->verdict[0] ? worker->verdict : fate,
                    printed.size ? "\n" : "", (int)printed.size, (const char *)printed.data);
    if (child->reported && child->reported < sizeof child->reports)
        strays_expect(&server->supervisor->strays, worker->started_at, clock_now());
    if (child->gpu != NO_GPU)
        server->supervisor->gpu_loads[child->gpu] -= worker->crew->size;
    observer_ended(&child->observer, fate, printed);
    worker_gone(server->pool, worker, fate, printed, clock_now());

    list_remove(&child->link);
    server->supervisor->child_count--;
    list_remove(&child->dirty_link);
    child_close(child);
    observer_close(&child->observer);
    stream_free(&child->channel);
    buffer_free(&child->fate);
    free(child);
}

bool supervisor_flush(struct supervisor *supervisor)
{
    bool busy = !list_is_empty(&supervisor->dirty);

    for (struct list *node; (node = list_shift(&supervisor->dirty));) {
        struct child *child = list_item(node, struct child, dirty_link);
        if (child->gone)
            bury(child);
        else
            write_channel(child);
    }
    return busy;
}

void supervisor_sweep(struct supervisor *supervisor)
{
    strays_sweep(&supervisor->strays, supervisor->server, clock_now());
    list_each (node, &supervisor->children)
        stream_trim(&list_item(node, struct child, link)->channel);
}

void supervisor_abandon_all(struct supervisor *supervisor)
{
    list_each (node, &supervisor->children)
        count_as_gone(list_item(node, struct child, link));
}
