/* Work that can hang, such as reading a file or looking up a name, done once on a thread of its
 * own. Its owner can give up on it at any time. */
#ifndef FARMER_LOOP_JOB_H
#define FARMER_LOOP_JOB_H

#include "farmer/loop/notice.h"

struct job;

struct job_type {
    const char *name; /* Of the thread. */
    void (*run)(struct job *job);
    void (*free)(struct job *job);
};

/* The first member of a struct that holds the work's input and output. */
struct job {
    const struct job_type *type;
    pthread_mutex_t lock;
    struct notice *notice; /* NULL once the owner has dropped the job. */
    bool done;
};

/* Posts `notice` when the work is done. On failure the job has been freed. */
FARM_MUST_CHECK enum farm_status job_start(struct job *job, const struct job_type *type,
                                           struct notice *notice, struct farm_error *err);
/* Once this is true, the output is the owner's to read. */
bool job_is_done(struct job *job);
/* Frees the job, now or when its work is done. Accepts NULL. */
void job_drop(struct job *job);

#endif
