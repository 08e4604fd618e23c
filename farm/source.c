#include "farm/source.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "farm/launch.h"
#include "farm/supervisor.h"

/* Descriptors in flight count against a limit of their own. */
#define MAX_REQUESTS 16
#define FORK_PATIENCE_MS 10000
#define CAUSE_LINES 40

void source_init(struct source *source, struct server *server, const struct source_config *config)
{
    *source = (struct source){
        .server = server, .config = config, .channel = -1, .lifeline = -1, .deadline = NEVER};
    list_init(&source->waiting);
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Closing the lifeline kills whatever is left of the template's group. */
static void let_go(struct source *source)
{
    server_forget(&source->readable);
    close_if_open(&source->channel);
    close_if_open(&source->lifeline);
    output_close(&source->output);
    source->pid = 0;
    source->ready = source->overdue = false;
    source->deadline = NEVER;
}

void source_free(struct source *source)
{
    pid_t pid = source->pid;

    let_go(source);
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        waitpid(pid, NULL, 0);
    blob_drop(source->description);
}

static void on_loaded(evutil_socket_t fd, short what, void *context)
{
    struct source *source = context;
    char byte;
    (void)what;

    server_watch(source->readable, false);
    if (recv(fd, &byte, 1, 0) != 1)
        return; /* It has died, and SIGCHLD will say how. */
    source->ready = true;
    source->deadline = NEVER;
    server_source_loaded(source->server, NULL);
    supervisor_source_changed(source, NULL);
    server_settle(source->server);
}

enum farm_status source_launch(struct source *source, struct farm_error *err)
{
    const struct config *config = source->server->config;
    int channel[2] = {-1, -1};
    int lifeline[2] = {-1, -1};
    int output = output_open(&source->output, source->server);

    bool made = output >= 0 && pipe2(lifeline, O_CLOEXEC) == 0 &&
                socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) == 0;
    source->pid =
        made ? launch_template(config, source->config, channel[1], lifeline[0], output) : -1;
    int cause = errno;
    source->channel = channel[0];
    source->lifeline = lifeline[1];
    close_if_open(&channel[1]);
    close_if_open(&lifeline[0]);
    close_if_open(&output);
    if (source->pid < 0) {
        let_go(source);
        return farm_fail(err, FARM_ESYSTEM, "cannot start a process for %s: %s",
                         source->config->source, error_text(cause));
    }
    source->deadline = clock_now() + config->construct_timeout;
    source->readable = server_event(source->server, source->channel, EV_READ, on_loaded, source);
    server_watch(source->readable, true);
    return FARM_OK;
}

static void explain_exit(struct source *source, int status, struct farm_error *err)
{
    struct span printed = output_tail(&source->output, CAUSE_LINES);
    struct buffer cause = {0};

    if (source->overdue)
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

void source_exited(struct source *source, int status)
{
    bool had_loaded = source->ready;
    struct farm_error err;

    explain_exit(source, status, &err);
    error_prefix(&err, had_loaded ? "the template of %s has ended" : "cannot load %s",
                 source->config->source);
    let_go(source);
    if (source->server->serving)
        log_warning("%s", err.message);
    server_source_loaded(source->server, &err);
    supervisor_source_changed(source, had_loaded ? NULL : &err);
}

void source_sweep(struct source *source, mono_ms now)
{
    if (source->pid > 0 && now > source->deadline) {
        source->overdue = true;
        kill(source->pid, SIGKILL);
    }
}

bool source_takes_request(const struct source *source)
{
    return source->ready && source->requests < MAX_REQUESTS;
}

bool source_request(struct source *source, const struct spawn_request *request,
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
    if (sendmsg(source->channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return false;
    source->requests++;
    source->deadline = clock_min(source->deadline, clock_now() + FORK_PATIENCE_MS);
    return true;
}

void source_request_done(struct source *source)
{
    source->requests--;
    if (source->ready)
        source->deadline = source->requests ? clock_now() + FORK_PATIENCE_MS : NEVER;
}
