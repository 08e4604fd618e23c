#include "farm/project/disk_job.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "common/base/thread.h"

static void *run(void *context)
{
    struct disk_job *job = context;

    job->work(job);
    eventfd_write(job->signal, 1);
    return NULL;
}

static void reap(struct disk_job *job)
{
    pthread_join(job->thread, NULL);
    loop_event_close(&job->finished);
}

static void on_finished(evutil_socket_t fd, short what, void *context)
{
    struct disk_job *job = context;
    struct server *server = job->server;
    (void)fd, (void)what;

    reap(job);
    job->done(job);
    server_settle(server);
}

enum farm_status disk_job_start(struct disk_job *job, struct server *server, struct farm_error *err)
{
    INVARIANT(!job->finished);
    job->server = server;
    job->signal = eventfd(0, EFD_CLOEXEC);
    if (job->signal < 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot begin work on the disk: %s", error_text(errno));
    job->finished = loop_event_new(server, job->signal, EV_READ, on_finished, job);
    loop_event_watch(job->finished, true);

    enum farm_status status = thread_start(&job->thread, "farm-disk", run, job, err);
    if (status != FARM_OK)
        loop_event_close(&job->finished);
    return status;
}

bool disk_job_join(struct disk_job *job, mono_ms deadline)
{
    struct pollfd signal = {.fd = job->signal, .events = POLLIN};

    while (job->finished) {
        mono_ms left = deadline - clock_now();
        if (poll(&signal, 1, left > 0 ? (int)left : 0) > 0) {
            reap(job);
        } else if (left <= 0) {
            loop_event_free(&job->finished);
            return false;
        }
    }
    return true;
}
