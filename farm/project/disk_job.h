/* Work on the disk, done on a thread of its own so that a slow or hung disk holds up no lease. */
#ifndef FARM_PROJECT_DISK_JOB_H
#define FARM_PROJECT_DISK_JOB_H

#include <pthread.h>

#include "farm/loop/context.h"

struct disk_job {
    /* The owner sets these two. `work` runs on the thread, and then `done` in the farm's loop. */
    void (*work)(struct disk_job *job);
    void (*done)(struct disk_job *job);

    struct server *server;
    struct event *finished; /* NULL unless it is running. */
    int signal;
    pthread_t thread;
};

FARM_MUST_CHECK enum farm_status disk_job_start(struct disk_job *job, struct server *server,
                                                struct farm_error *err);
/* For a farm that is stopping: waits for the work, and does not call `done`. False if it is still
 * running at `deadline`, and then the job's memory must be left alone. */
bool disk_job_join(struct disk_job *job, mono_ms deadline);

#endif
