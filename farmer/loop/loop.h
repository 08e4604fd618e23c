/* An event loop. It runs each task when its descriptor is ready, when its time has come, or when it
 * has been woken. A task looks at its own state each time, so a run for no reason does no harm.
 *
 * The loop has no thread. Whoever needs progress drives it: a blocking call through wait.h, or a
 * program's own event loop through loop_fd(), loop_timeout() and loop_advance().
 *
 * Its clock stands still while nobody drives it. So the time that a trainer spends elsewhere, or
 * frozen, is not held against any farm.
 *
 * Unless a comment says otherwise, a function needs the loop's lock, and tasks run with it. */
#ifndef FARMER_LOOP_LOOP_H
#define FARMER_LOOP_LOOP_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/list.h"

#define LOOP_MOST_DEFERRED_WAKES 16

struct task;
typedef void task_function(struct task *task, mono_ms now);

struct task {
    struct loop *loop;
    task_function *run;
    struct list ready_link, timer_link, posted_link;
    mono_ms due; /* NEVER without a timer. */
    int fd;      /* Or -1. */
    uint32_t interest;
    uint32_t events; /* What has happened on `fd` since task_take_events(). */
};

struct loop_source;

struct loop_source_type {
    /* Called before each sleep. True if the source's task has work now. */
    bool (*prepare)(struct loop_source *source);
    /* Called next if the source is awaited, perhaps without the lock. It may spin briefly if it is
     * allowed to. True if the task has work now; otherwise its descriptor will say when. */
    bool (*await)(struct loop_source *source, bool may_spin);
    void (*close)(struct loop_source *source);
};

/* Events that need the driver's own thread, because they are found by looking at shared memory, or
 * come of work that it does. A loop has at most one source. */
struct loop_source {
    const struct loop_source_type *type;
    struct task task;
    bool is_awaited; /* As prepare() has found. */
};

struct loop {
    pthread_mutex_t lock;
    int epoll;
    bool closed;
    struct list ready;
    struct list timers;         /* The earliest first. */
    struct loop_source *source; /* Or NULL. */
    unsigned unwatches;         /* Counts descriptors that have left `epoll`. */

    mono_ms paused;   /* How far its clock is behind the real one. */
    mono_ms due_back; /* The real time at which its driver should next look at it. */
    bool asleep;      /* Its driver has planned a sleep, and has not come back. */
    bool polling;     /* A thread is in loop_poll(), without the lock. */

    size_t outside_drivers; /* Other event loops, which must plan anew after a blocking call. */
    struct list sleepers;   /* Waits that leave the driving to another thread: see wait.c. */
    atomic_uint *deferred_wakes[LOOP_MOST_DEFERRED_WAKES];
    size_t deferred_count;

    pthread_mutex_t post_lock; /* Guards the next two. No other lock is taken under it. */
    int bell;                  /* An eventfd that ends the driver's sleep. */
    struct list posted;
    atomic_bool has_posts;
    atomic_uint rings;
};

/* These two need no lock. Free the loop even if opening it has failed. */
FARM_MUST_CHECK enum farm_status loop_open(struct loop *loop, struct farm_error *err);
void loop_free(struct loop *loop);
/* Gives up its descriptors. No task runs afterwards. */
void loop_close(struct loop *loop);

void loop_lock(struct loop *loop);
void loop_unlock(struct loop *loop);
/* Wakes the thread that sleeps on this futex word, once the lock is free for it to take. */
void loop_wake_thread(struct loop *loop, atomic_uint *word);

mono_ms loop_now(const struct loop *loop);
/* Runs the tasks that have been woken, until none is left. It looks at no descriptor or timer. */
void loop_run(struct loop *loop);
/* Drops the lock and sleeps until there is work, or until the real time `until`, and then does the
 * work. One thread at a time may poll. False if a signal ended the sleep. */
bool loop_poll(struct loop *loop, mono_ms until);
/* Ends the driver's sleep. Needs no lock. */
void loop_ring(struct loop *loop);

/* For another event loop, which sleeps until the descriptor is readable or the milliseconds have
 * passed, and then advances. These take the lock themselves, and never block. */
int loop_fd(const struct loop *loop);
int loop_timeout(struct loop *loop);
int loop_timeout_within(struct loop *loop, int longest);
void loop_advance(struct loop *loop);

void task_init(struct task *task, struct loop *loop, task_function *run);
/* Takes the task out of its loop, so that it can be freed. It may be the one that is running. */
void task_stop(struct task *task);
/* Runs it no later than `due`, by the loop's clock. Each run that a timer causes clears the timer.
 */
void task_wake_at(struct task *task, mono_ms due);
/* As task_wake(), from any thread and without the lock. */
void task_post(struct task *task);
/* A task watches one descriptor. False, with errno, if the kernel refuses. */
bool task_watch(struct task *task, int fd, uint32_t interest);
/* Call it before closing the descriptor. */
void task_unwatch(struct task *task);

static inline bool loop_is_asleep(const struct loop *loop)
{
    return loop->asleep;
}

static inline void task_wake(struct task *task)
{
    if (list_is_empty(&task->ready_link))
        list_append(&task->loop->ready, &task->ready_link);
}

static inline uint32_t task_take_events(struct task *task)
{
    uint32_t events = task->events;
    task->events = 0;
    return events;
}

#endif
