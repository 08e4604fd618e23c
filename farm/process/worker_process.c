#include "farm/process/worker_process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns the far end, which blocks, or -1. */
static int open_pair(struct child *child, struct event **readable, event_callback_fn callback)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    /* Room for a batch of images, as far as the system allows, so that one write is enough. */
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){CHANNEL_SPLIT_SIZE}, sizeof(int));
    *readable = server_event(child->server, ends[0], EV_READ, callback, child);
    server_watch(*readable, true);
    return ends[1];
}

/* Sealed, since a worker that shrank it would make the farm's next look a SIGBUS. */
static int open_progress(struct child *child)
{
    int fd = memfd_create("envfarm-progress", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;

    void *page = MAP_FAILED;
    if (ftruncate(fd, PROGRESS_FILE_SIZE) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
        page = mmap(NULL, PROGRESS_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED) {
        close(fd);
        return -1;
    }
    child->progress = page;
    return fd;
}

bool child_spawn(struct child *child, event_callback_fn on_channel, event_callback_fn on_guard)
{
    const struct config *config = child->server->config;
    struct spawn_request request = {.execute = config->exec_workers};
    int fds[SPAWN_FD_COUNT];
    bool made = true;

    fds[SPAWN_CHANNEL] = open_pair(child, &child->readable, on_channel);
    fds[SPAWN_GUARD] = open_pair(child, &child->guard, on_guard);
    fds[SPAWN_PROGRESS] = open_progress(child);
    fds[SPAWN_OUTPUT] =
        output_open(&child->output, child->server, observer_printed, &child->observer);
    for (int i = 0; i < SPAWN_FD_COUNT; i++)
        made &= fds[i] >= 0;
    if (child->gpu != NO_GPU)
        (void)snprintf(request.gpu, sizeof request.gpu, "%s", config->gpus.items[child->gpu]);
    made = made && edition_request(child->edition, &request, fds);

    int cause = errno;
    for (int i = 0; i < SPAWN_FD_COUNT; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
    if (made) {
        child->channel.fd = event_get_fd(child->readable);
        child->writable =
            server_event(child->server, child->channel.fd, EV_WRITE, on_channel, child);
    } else {
        child_close(child);
    }
    errno = cause;
    return made;
}

void child_close(struct child *child)
{
    server_forget(&child->writable);
    server_forget_and_close(&child->readable);
    server_forget_and_close(&child->guard);
    output_close(&child->output);
    if (child->progress)
        munmap(child->progress, PROGRESS_FILE_SIZE);
    child->progress = NULL;
    child->channel.fd = -1;
}
