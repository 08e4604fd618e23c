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
#include "farm/process/env_source.h"
#include "farm/process/supervisor.h"
#include "farm/process/template_exec.h"

/* Descriptors in flight count against a limit of their own. */
#define MAX_REQUESTS 16
#define FORK_PATIENCE_MS 10000
#define CAUSE_LINES 40
#define MOST_PATH_BYTES ((size_t)4 << 20)
#define PATHS_AT_ONCE 256

struct edition *edition_new(struct source *source, uint64_t number)
{
    struct edition *edition = must_allocate(1, sizeof *edition);

    *edition = (struct edition){
        .source = source, .number = number, .channel = -1, .lifeline = -1, .deadline = NEVER};
    list_init(&edition->link);
    list_init(&edition->waiting);
    return edition;
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Closing the lifeline kills whatever is left of the template's group. */
static void let_go(struct edition *edition)
{
    server_forget(&edition->readable);
    close_if_open(&edition->channel);
    close_if_open(&edition->lifeline);
    output_close(&edition->output);
    author_drop(edition->author);
    edition->author = NULL;
    buffer_free(&edition->files);
    edition->pid = 0;
    edition->ready = edition->overdue = false;
    edition->deadline = NEVER;
}

void edition_free(struct edition *edition)
{
    pid_t pid = edition->pid;

    let_go(edition);
    /* While the farm serves, SIGCHLD reaps it. */
    if (pid > 0 && kill(pid, SIGKILL) == 0 && edition->source->server->stopping)
        waitpid(pid, NULL, 0);
    list_remove(&edition->link);
    free(edition);
}

static void take_readiness(struct edition *edition, struct span fingerprint)
{
    struct server *server = edition->source->server;

    edition->ready = true;
    edition->deadline = NEVER;
    source_loaded(edition, fingerprint);
    buffer_free(&edition->files);
    server->source_loaded(server, NULL);
    supervisor_edition_changed(edition, NULL);
    server_settle(server);
}

static void on_report(evutil_socket_t fd, short what, void *context)
{
    struct edition *edition = context;
    char packet[PATH_MAX + 1];
    (void)what;

    for (int i = 0; i < PATHS_AT_ONCE; i++) {
        ssize_t got = recv(fd, packet, PATH_MAX, MSG_DONTWAIT);
        if (got <= 0) { /* If it has died, SIGCHLD will say how. */
            server_watch(edition->readable, got < 0 && errno == EAGAIN);
            return;
        }
        packet[got] = '\0';
        if (!packet[0]) {
            server_watch(edition->readable, false);
            take_readiness(edition, span_of_text(packet + 1));
            return;
        }
        if (edition->files.size < MOST_PATH_BYTES)
            buffer_append(&edition->files, packet, strlen(packet) + 1);
    }
}

static void on_printed(void *context, struct span bytes)
{
    struct edition *edition = context;
    logbook_print(&edition->source->server->admin.logs, edition->author, bytes);
}

enum farm_status edition_launch(struct edition *edition, struct farm_error *err)
{
    struct server *server = edition->source->server;
    const struct config *config = server->config;
    int channel[2] = {-1, -1};
    int lifeline[2] = {-1, -1};
    int output = output_open(&edition->output, server, on_printed, edition);

    edition->author = author_new(++server->admin.last_author, edition->source->config->name, NULL);
    edition->launched_us = clock_wall_us();
    bool made = output >= 0 && pipe2(lifeline, O_CLOEXEC) == 0 &&
                socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) == 0;
    edition->pid =
        made ? launch_template(config, edition->source->config, channel[1], lifeline[0], output)
             : -1;
    int cause = errno;
    edition->channel = channel[0];
    edition->lifeline = lifeline[1];
    close_if_open(&channel[1]);
    close_if_open(&lifeline[0]);
    close_if_open(&output);
    if (edition->pid < 0) {
        let_go(edition);
        return farm_fail(err, FARM_ESYSTEM, "cannot start a process for %s: %s",
                         edition->source->config->source, error_text(cause));
    }
    edition->author->pid = edition->pid;
    edition->deadline = clock_now() + config->construct_timeout;
    edition->readable = server_event(server, edition->channel, EV_READ, on_report, edition);
    server_watch(edition->readable, true);
    return FARM_OK;
}

static void explain_exit(struct edition *edition, int status, struct farm_error *err)
{
    struct span printed = output_tail(&edition->output, CAUSE_LINES);
    struct buffer cause = {0};

    if (edition->overdue)
        buffer_printf(&cause, "it took too long");
    else if (!printed.size || WIFSIGNALED(status))
        launch_describe_status(&cause, status);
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

/* The last line of what it printed sums the cause up. */
static void report_exit(struct edition *edition, const struct farm_error *err)
{
    struct span whole = span_of_text(err->message);

    logbook_report(&edition->source->server->admin.errors, edition->author, NO_SUBJECT,
                   (struct failure){edition->ready ? "crash" : "load",
                                    text_tail(whole, 1, whole.size), whole});
}

void edition_exited(struct edition *edition, int status)
{
    bool had_loaded = edition->ready;
    struct farm_error err;

    explain_exit(edition, status, &err);
    error_prefix(&err, had_loaded ? "the template of %s has ended" : "cannot load %s",
                 edition->source->config->source);
    report_exit(edition, &err);
    if (!had_loaded)
        source_failed(edition, &err);
    let_go(edition);
    if (edition->source->server->serving)
        log_warning("%s", err.message);
    edition->source->server->source_loaded(edition->source->server, &err);
    supervisor_edition_changed(edition, had_loaded ? NULL : &err);
}

void edition_sweep(struct edition *edition, mono_ms now)
{
    if (edition->pid > 0 && now > edition->deadline) {
        edition->overdue = true;
        kill(edition->pid, SIGKILL);
    }
}

bool edition_takes_request(const struct edition *edition)
{
    return edition->ready && edition->requests < MAX_REQUESTS;
}

bool edition_request(struct edition *edition, const struct spawn_request *request,
                     const int fds[SPAWN_FD_COUNT])
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(SPAWN_FD_COUNT * sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(SPAWN_FD_COUNT * sizeof(int)),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)request, sizeof *request},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    memcpy(control.room + CMSG_LEN(0), fds, SPAWN_FD_COUNT * sizeof(int));
    if (sendmsg(edition->channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return false;
    edition->requests++;
    edition->deadline = clock_min(edition->deadline, clock_now() + FORK_PATIENCE_MS);
    return true;
}

void edition_request_done(struct edition *edition)
{
    edition->requests--;
    if (edition->ready)
        edition->deadline = edition->requests ? clock_now() + FORK_PATIENCE_MS : NEVER;
}
