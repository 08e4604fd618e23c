#include "farmer/loop/job.h"

#include "common/base/thread.h"

static void job_free(struct job *job)
{
    pthread_mutex_destroy(&job->lock);
    job->type->free(job);
}

static void *work(void *context)
{
    struct job *job = context;

    job->type->run(job);
    pthread_mutex_lock(&job->lock);
    job->done = true;
    bool dropped = !job->notice;
    if (!dropped)
        notice_post(job->notice);
    pthread_mutex_unlock(&job->lock);
    if (dropped)
        job_free(job);
    return NULL;
}

enum farm_status job_start(struct job *job, const struct job_type *type, struct notice *notice,
                           struct farm_error *err)
{
    pthread_t thread;

    *job = (struct job){.type = type, .notice = notice};
    pthread_mutex_init(&job->lock, NULL);
    enum farm_status status = thread_start(&thread, type->name, work, job, err);
    if (status == FARM_OK)
        pthread_detach(thread);
    else
        job_free(job);
    return status;
}

bool job_is_done(struct job *job)
{
    pthread_mutex_lock(&job->lock);
    bool done = job->done;
    pthread_mutex_unlock(&job->lock);
    return done;
}

void job_drop(struct job *job)
{
    if (!job)
        return;
    pthread_mutex_lock(&job->lock);
    job->notice = NULL;
    bool done = job->done;
    pthread_mutex_unlock(&job->lock);
    if (done)
        job_free(job);
}
