#include "farm/process/worker_process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/msgpack/writer.h"
#include "farm/process/confinement.h"
#include "farm/process/shared_data.h"

/* Makes a socket pair and watches the farm's end. Returns the worker's end, which is blocking, or
 * -1. */
static int open_pair(struct worker_process *process, struct event **readable,
                     event_callback_fn callback)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    /* Room for a batch of images, as far as the system allows, so that one write is enough. */
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){CHANNEL_SPLIT_SIZE}, sizeof(int));
    *readable = loop_event_new(process->server, ends[0], EV_READ, callback, process);
    loop_event_watch(*readable, true);
    return ends[1];
}

/* The file is sealed, since the farm would get SIGBUS if a worker shrank it. */
static int open_progress(struct worker_process *process)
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
    process->progress = page;
    if (process->wants_mailbox)
        worker_mailbox_open(&process->mailbox, fd, process->worker->group->size);
    return fd;
}

/* The parent is idle, so nothing else is on its way through the channel. */
static bool request_fork(const struct worker_process *parent, const int fds[SPAWN_FD_COUNT])
{
    struct buffer items = {0};

    pack_array(&items, 1);
    pack_array(&items, 3);
    pack_uint(&items, 0);
    pack_uint(&items, OP_FORK);
    pack_nil(&items);
    bool sent = !items.failed &&
                descriptors_send(parent->channel.fd, buffer_span(&items), fds, SPAWN_SHARED_DATA);
    buffer_free(&items);
    return sent;
}

/* Linux's autogroups give each session an equal share of the CPUs. Hundreds of workers that woke
 * together, each in its own, would keep the trainer and the farm waiting until all had run. */
static bool holds_crowds(const struct config *config)
{
    const size_t slots_for_each_cpu = 64;
    bool serves_one_batch = config->private_farm && !config->private_on_demand;

    return !serves_one_batch && config->capacity > slots_for_each_cpu * config->cpus;
}

bool worker_process_spawn(struct worker_process *process, const struct worker_process *parent,
                          event_callback_fn on_channel, event_callback_fn on_guard)
{
    const struct config *config = process->server->config;
    struct spawn_request request = {.execute = config->exec_workers,
                                    .shares_session = holds_crowds(config)};
    int fds[SPAWN_FD_COUNT];
    bool made = true;

    fds[SPAWN_CHANNEL] = open_pair(process, &process->readable, on_channel);
    fds[SPAWN_GUARD] = open_pair(process, &process->guard, on_guard);
    fds[SPAWN_PROGRESS] = open_progress(process);
    fds[SPAWN_OUTPUT] =
        output_tail_open(&process->output, process->server, worker_stats_printed, &process->stats);
    fds[SPAWN_SHARED_DATA] =
        shared_data_descriptor(process->server, process->worker->group->spec.shared_data);
    for (int i = 0; i < SPAWN_SHARED_DATA; i++)
        made &= fds[i] >= 0;
    if (process->gpu != NO_GPU)
        (void)snprintf(request.gpu, sizeof request.gpu, "%s", config->gpus.items[process->gpu]);
    made = made && confinement_plan(process->server->confinement, process->progress,
                                    &request.confinement, &process->scratch);
    made = made &&
           (parent ? request_fork(parent, fds) : template_request(process->tmpl, &request, fds));

    int cause = errno;
    for (int i = 0; i < SPAWN_SHARED_DATA; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
    if (made) {
        process->channel.fd = event_get_fd(process->readable);
        process->writable =
            loop_event_new(process->server, process->channel.fd, EV_WRITE, on_channel, process);
    } else {
        worker_process_close(process);
    }
    errno = cause;
    return made;
}

void worker_process_close(struct worker_process *process)
{
    loop_event_free(&process->writable);
    loop_event_close(&process->readable);
    loop_event_close(&process->guard);
    output_tail_close(&process->output);
    if (process->progress)
        munmap(process->progress, PROGRESS_FILE_SIZE);
    process->progress = NULL;
    worker_mailbox_free(&process->mailbox);
    process->channel.fd = -1;
    confinement_release(process->server->confinement, &process->scratch);
}
