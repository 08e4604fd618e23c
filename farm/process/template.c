#include "farm/process/template.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/net/descriptor_passing.h"
#include "common/protocol/private_farm.h"
#include "farm/process/env_source.h"
#include "farm/process/limits.h"
#include "farm/process/supervisor.h"
#include "farm/process/template_exec.h"

/* Each request carries descriptors, and the kernel limits how many may be in flight. */
#define MAX_REQUESTS 16
#define FORK_TIMEOUT_MS 10000
#define CAUSE_LINES 40
#define MOST_PATH_BYTES ((size_t)4 << 20)
#define PATHS_AT_ONCE 256

struct env_template *template_new(struct env_source *source, uint64_t version)
{
    struct env_template *tmpl = must_allocate(1, sizeof *tmpl);

    *tmpl = (struct env_template){.source = source,
                                  .version = version,
                                  .config = source->config,
                                  .channel = -1,
                                  .lifeline = -1,
                                  .deadline = NEVER};
    list_init(&tmpl->link);
    list_init(&tmpl->waiting);
    return tmpl;
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Closing the lifeline kills whatever is left of the template's group. */
static void close_template(struct env_template *tmpl)
{
    loop_event_free(&tmpl->readable);
    close_if_open(&tmpl->channel);
    close_if_open(&tmpl->lifeline);
    output_tail_close(&tmpl->output);
    log_origin_unref(tmpl->origin);
    tmpl->origin = NULL;
    buffer_free(&tmpl->files);
    tmpl->pid = 0;
    tmpl->ready = tmpl->overdue = false;
    tmpl->deadline = NEVER;
}

void template_free(struct env_template *tmpl)
{
    pid_t pid = tmpl->pid;

    close_template(tmpl);
    /* While the farm serves, SIGCHLD reaps it. */
    if (pid > 0 && kill(pid, SIGKILL) == 0 && tmpl->source->server->stopping)
        waitpid(pid, NULL, 0);
    list_remove(&tmpl->link);
    free(tmpl);
}

static void become_ready(struct env_template *tmpl, struct span fingerprint)
{
    struct server *server = tmpl->source->server;

    tmpl->ready = true;
    tmpl->deadline = NEVER;
    env_source_loaded(tmpl, fingerprint);
    buffer_free(&tmpl->files);
    server->source_loaded(server, NULL);
    supervisor_template_changed(tmpl, NULL);
    server_settle(server);
}

static void on_report(evutil_socket_t fd, short what, void *context)
{
    struct env_template *tmpl = context;
    char packet[PATH_MAX + 1];
    (void)what;

    for (int i = 0; i < PATHS_AT_ONCE; i++) {
        ssize_t got = recv(fd, packet, PATH_MAX, MSG_DONTWAIT);
        if (got <= 0) { /* If it has died, SIGCHLD will say how. */
            loop_event_watch(tmpl->readable, got < 0 && errno == EAGAIN);
            return;
        }
        packet[got] = '\0';
        if (!packet[0]) {
            loop_event_watch(tmpl->readable, false);
            become_ready(tmpl, span_of_text(packet + 1));
            return;
        }
        if (tmpl->files.size < MOST_PATH_BYTES)
            buffer_append(&tmpl->files, packet, strlen(packet) + 1);
    }
}

static void on_printed(void *context, struct span bytes)
{
    struct env_template *tmpl = context;
    logbook_print(&tmpl->source->server->telemetry.logs, tmpl->origin, bytes);
}

static void begin_launch(struct env_template *tmpl)
{
    struct telemetry *telemetry = &tmpl->source->server->telemetry;

    tmpl->origin = log_origin_new(++telemetry->last_origin, tmpl->source->config->name, NULL);
    tmpl->origin->account = tmpl->owner;
    tmpl->launched_us = clock_wall_us();
}

static void await_loading(struct env_template *tmpl)
{
    struct server *server = tmpl->source->server;

    tmpl->origin->pid = tmpl->pid;
    tmpl->deadline = clock_now() + server->config->construct_timeout;
    tmpl->readable = loop_event_new(server, tmpl->channel, EV_READ, on_report, tmpl);
    loop_event_watch(tmpl->readable, true);
}

/* The trainer has moved on since it forked, so a second fork would give different envs. */
static enum farm_status adopt_trainers_fork(struct env_template *tmpl, struct farm_error *err)
{
    struct server *server = tmpl->source->server;

    if (server->serving)
        return farm_fail(err, FARM_ECONFIG,
                         "the fork of the trainer that workers inherit from has ended, and its "
                         "state is lost; make a new vector env");
    begin_launch(tmpl);
    tmpl->pid = (pid_t)server->config->private_template;
    tmpl->channel = PRIVATE_TEMPLATE_CHANNEL_FD;
    tmpl->lifeline = PRIVATE_TEMPLATE_LIFELINE_FD;
    output_tail_adopt(&tmpl->output, server, PRIVATE_TEMPLATE_OUTPUT_FD, on_printed, tmpl);
    await_loading(tmpl);
    (void)raise(SIGCHLD); /* It may have ended before the farm had a handler. */
    return FARM_OK;
}

enum farm_status template_launch(struct env_template *tmpl, struct farm_error *err)
{
    struct server *server = tmpl->source->server;
    const struct config *config = server->config;
    int channel[2] = {-1, -1};
    int lifeline[2] = {-1, -1};

    if (config->private_template)
        return adopt_trainers_fork(tmpl, err);
    int output = output_tail_open(&tmpl->output, server, on_printed, tmpl);
    begin_launch(tmpl);
    bool made = output >= 0 && pipe2(lifeline, O_CLOEXEC) == 0 &&
                socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) == 0;
    tmpl->pid = made ? template_exec(config, tmpl->config, channel[1], lifeline[0], output) : -1;
    int cause = errno;
    tmpl->channel = channel[0];
    tmpl->lifeline = lifeline[1];
    close_if_open(&channel[1]);
    close_if_open(&lifeline[0]);
    close_if_open(&output);
    if (tmpl->pid < 0) {
        struct buffer limit = {0};
        close_template(tmpl);
        limits_explain(&limit, cause);
        error_set(err, FARM_ESYSTEM, "cannot start a process for %s: %s%s",
                  tmpl->source->config->source, error_text(cause), buffer_text(&limit));
        buffer_free(&limit);
        return FARM_ESYSTEM;
    }
    await_loading(tmpl);
    return FARM_OK;
}

static void explain_exit(struct env_template *tmpl, int status, struct farm_error *err)
{
    struct span printed = output_tail_lines(&tmpl->output, CAUSE_LINES);
    struct buffer cause = {0};

    if (tmpl->overdue)
        buffer_printf(&cause, "it took too long");
    else if (!printed.size || WIFSIGNALED(status))
        describe_wait_status(&cause, status);
    if (cause.size && printed.size)
        buffer_printf(&cause, "\n");
    buffer_append(&cause, printed.data, printed.size);
    if (strstr(buffer_text(&cause), "No module named 'envfarm'"))
        buffer_printf(&cause,
                      "\nPython envs need the envfarm package: run `pip install .`, or give "
                      "--python an interpreter that has it.");
    error_set(err, FARM_ECONFIG, "%s", buffer_text(&cause));
    buffer_free(&cause);
}

/* Logs why the template ended. The last line that it printed serves as the summary. */
static void report_exit(struct env_template *tmpl, const struct farm_error *err)
{
    struct span whole = span_of_text(err->message);

    logbook_report(
        &tmpl->source->server->telemetry.errors, tmpl->origin, NO_SUBJECT,
        (struct failure){tmpl->ready ? "crash" : "load", text_tail(whole, 1, whole.size), whole});
}

void template_exited(struct env_template *tmpl, int status)
{
    bool had_loaded = tmpl->ready;
    struct farm_error err;

    explain_exit(tmpl, status, &err);
    error_prefix(&err, had_loaded ? "the template of %s has ended" : "cannot load %s",
                 tmpl->source->config->source);
    report_exit(tmpl, &err);
    if (!had_loaded)
        env_source_failed(tmpl, &err);
    close_template(tmpl);
    if (tmpl->source->server->serving)
        log_warning("%s", err.message);
    tmpl->source->server->source_loaded(tmpl->source->server, &err);
    supervisor_template_changed(tmpl, had_loaded ? NULL : &err);
}

void template_sweep(struct env_template *tmpl, mono_ms now)
{
    if (tmpl->pid > 0 && now > tmpl->deadline) {
        tmpl->overdue = true;
        kill(tmpl->pid, SIGKILL);
    }
}

bool template_takes_request(const struct env_template *tmpl)
{
    return tmpl->ready && tmpl->requests < MAX_REQUESTS;
}

bool template_request(struct env_template *tmpl, const struct spawn_request *request,
                      const int fds[SPAWN_FD_COUNT])
{
    size_t count = fds[SPAWN_SHARED_DATA] < 0 ? SPAWN_SHARED_DATA : SPAWN_FD_COUNT;
    struct span packet = {(const uint8_t *)request, sizeof *request};

    if (!descriptors_send(tmpl->channel, packet, fds, count))
        return false;
    tmpl->requests++;
    tmpl->deadline = clock_min(tmpl->deadline, clock_now() + FORK_TIMEOUT_MS);
    return true;
}

void template_request_done(struct env_template *tmpl)
{
    tmpl->requests--;
    if (tmpl->ready)
        tmpl->deadline = tmpl->requests ? clock_now() + FORK_TIMEOUT_MS : NEVER;
}
