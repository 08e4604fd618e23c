#include "farmer/loop/loop.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "farmer/base/descriptor.h"

/* The clock stops once the driver is this much overdue. */
#define LONGEST_ABSENCE_MS 200
#define LONGEST_SLEEP_MS 60000
#define MOST_EVENTS 128

enum farm_status loop_open(struct loop *loop, struct farm_error *err)
{
    *loop = (struct loop){.due_back = clock_now()};
    pthread_mutex_init(&loop->lock, NULL);
    pthread_mutex_init(&loop->post_lock, NULL);
    list_init(&loop->ready);
    list_init(&loop->timers);
    list_init(&loop->sleepers);
    list_init(&loop->posted);
    loop->epoll = descriptor_epoll();
    loop->bell = loop->epoll < 0 ? -1 : descriptor_eventfd();

    /* Each write is an edge, so the bell never has to be read. */
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    if (loop->bell < 0 || epoll_ctl(loop->epoll, EPOLL_CTL_ADD, loop->bell, &edge) != 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot make a descriptor: %s", error_text(errno));
    return FARM_OK;
}

static void close_descriptors(struct loop *loop)
{
    if (loop->source)
        loop->source->type->close(loop->source);
    loop->source = NULL;
    descriptor_close(&loop->epoll);
    pthread_mutex_lock(&loop->post_lock);
    descriptor_close(&loop->bell);
    pthread_mutex_unlock(&loop->post_lock);
}

void loop_close(struct loop *loop)
{
    loop->closed = true;
    if (loop->polling) /* That thread closes them when it returns. */
        loop_ring(loop);
    else
        close_descriptors(loop);
}

void loop_free(struct loop *loop)
{
    close_descriptors(loop);
    pthread_mutex_destroy(&loop->lock);
    pthread_mutex_destroy(&loop->post_lock);
}

void loop_lock(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
}

/* The word may be gone by now. That is harmless, since every futex wait allows for false wakes. */
static void wake_word(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void loop_unlock(struct loop *loop)
{
    atomic_uint *words[LOOP_MOST_DEFERRED_WAKES];
    size_t count = loop->deferred_count;

    for (size_t i = 0; i < count; i++)
        words[i] = loop->deferred_wakes[i];
    loop->deferred_count = 0;
    pthread_mutex_unlock(&loop->lock);
    for (size_t i = 0; i < count; i++)
        wake_word(words[i]);
}

void loop_wake_thread(struct loop *loop, atomic_uint *word)
{
    if (loop->deferred_count < LOOP_MOST_DEFERRED_WAKES)
        loop->deferred_wakes[loop->deferred_count++] = word;
    else
        wake_word(word);
}

/* With `post_lock` held. */
static void ring(struct loop *loop)
{
    loop->rings++;
    if (loop->bell >= 0)
        eventfd_write(loop->bell, 1);
}

void loop_ring(struct loop *loop)
{
    pthread_mutex_lock(&loop->post_lock);
    ring(loop);
    pthread_mutex_unlock(&loop->post_lock);
}

mono_ms loop_now(const struct loop *loop)
{
    return clock_min(clock_now(), loop->due_back + LONGEST_ABSENCE_MS) - loop->paused;
}

/* Notes that the driver is here, and returns the real time. */
static mono_ms note_driver(struct loop *loop)
{
    mono_ms real = clock_now();
    mono_ms absence = real - loop->due_back - LONGEST_ABSENCE_MS;

    loop->paused += absence > 0 ? absence : 0;
    loop->due_back = real;
    return real;
}

static void take_posts(struct loop *loop)
{
    pthread_mutex_lock(&loop->post_lock);
    loop->has_posts = false;
    for (struct list *node; (node = list_shift(&loop->posted));)
        task_wake(list_item(node, struct task, posted_link));
    pthread_mutex_unlock(&loop->post_lock);
}

static void run_ready(struct loop *loop, mono_ms now)
{
    if (loop->has_posts)
        take_posts(loop);
    for (struct list *node; !loop->closed && (node = list_shift(&loop->ready));) {
        struct task *task = list_item(node, struct task, ready_link);
        task->run(task, now);
    }
}

void loop_run(struct loop *loop)
{
    run_ready(loop, loop_now(loop));
}

static struct task *timer_at(const struct list *node)
{
    return list_item(node, struct task, timer_link);
}

static void wake_due_tasks(struct loop *loop, mono_ms now)
{
    while (!list_is_empty(&loop->timers) && timer_at(loop->timers.next)->due <= now) {
        struct task *task = timer_at(list_shift(&loop->timers));
        task->due = NEVER;
        task_wake(task);
    }
}

/* Returns the milliseconds for which the driver may sleep, and expects it back by then. */
static int plan_sleep(struct loop *loop, mono_ms until)
{
    mono_ms real = note_driver(loop);

    if (loop->source && loop->source->type->prepare(loop->source)) {
        loop->source->is_awaited = false;
        task_wake(&loop->source->task);
    }
    loop->asleep = true;
    if (!list_is_empty(&loop->timers))
        until = clock_min(until, timer_at(loop->timers.next)->due + loop->paused);
    if (!list_is_empty(&loop->ready) || until < real)
        until = real;
    loop->due_back = clock_min(until, real + LONGEST_SLEEP_MS);
    return (int)(loop->due_back - real);
}

static void take_events(const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        struct task *task = events[i].data.ptr;
        if (task) {
            task->events |= events[i].events;
            task_wake(task);
        }
    }
}

static void work(struct loop *loop)
{
    mono_ms now = note_driver(loop) - loop->paused;

    loop->asleep = false;
    wake_due_tasks(loop, now);
    run_ready(loop, now);
}

static struct loop_source *awaited_source(const struct loop *loop)
{
    return loop->source && loop->source->is_awaited ? loop->source : NULL;
}

bool loop_poll(struct loop *loop, mono_ms until)
{
    struct epoll_event events[MOST_EVENTS];
    int timeout = plan_sleep(loop, until);
    unsigned unwatches = loop->unwatches;
    struct loop_source *source = awaited_source(loop);
    int epoll = loop->epoll;

    INVARIANT(!loop->polling && !loop->closed);
    loop->polling = true;
    loop_unlock(loop);
    bool has_arrived = source && source->type->await(source, timeout > 0);
    int count = epoll_wait(epoll, events, MOST_EVENTS, has_arrived ? 0 : timeout);
    loop_lock(loop);
    loop->polling = false;

    if (loop->closed) {
        close_descriptors(loop);
        return true;
    }
    /* If another thread has stopped a task meanwhile, an event may point at freed memory. Those of
     * the other tasks are still there to be fetched again. */
    bool signalled = count < 0;
    if (unwatches != loop->unwatches)
        count = epoll_wait(epoll, events, MOST_EVENTS, 0);
    take_events(events, count);
    if (has_arrived)
        task_wake(&source->task);
    work(loop);
    return !signalled;
}

int loop_fd(const struct loop *loop)
{
    return loop->epoll;
}

static int plan_outside_sleep(struct loop *loop, int longest)
{
    int timeout = plan_sleep(loop, clock_now() + longest);
    struct loop_source *source = awaited_source(loop);

    if (!source || !source->type->await(source, false))
        return timeout;
    task_wake(&source->task);
    return 0;
}

int loop_timeout(struct loop *loop)
{
    return loop_timeout_within(loop, LONGEST_SLEEP_MS);
}

/* A thread that is polling has a plan of its own, which must stand. */
int loop_timeout_within(struct loop *loop, int longest)
{
    loop_lock(loop);
    bool has_other_driver = loop->polling && loop->outside_drivers;
    int timeout = loop->closed || has_other_driver ? longest : plan_outside_sleep(loop, longest);
    loop_unlock(loop);
    return timeout;
}

void loop_advance(struct loop *loop)
{
    struct epoll_event events[MOST_EVENTS];

    loop_lock(loop);
    if (loop->polling) {
        loop_run(loop);
    } else if (!loop->closed) {
        take_events(events, epoll_wait(loop->epoll, events, MOST_EVENTS, 0));
        work(loop);
    }
    loop_unlock(loop);
}

void task_init(struct task *task, struct loop *loop, task_function *run)
{
    *task = (struct task){.loop = loop, .run = run, .due = NEVER, .fd = -1};
    list_init(&task->ready_link);
    list_init(&task->timer_link);
    list_init(&task->posted_link);
}

void task_stop(struct task *task)
{
    task_unwatch(task);
    list_remove(&task->ready_link);
    list_remove(&task->timer_link);
    task->due = NEVER;
    if (!task->loop->has_posts)
        return;
    pthread_mutex_lock(&task->loop->post_lock);
    list_remove(&task->posted_link);
    pthread_mutex_unlock(&task->loop->post_lock);
}

/* Most timers are either short, or as long as the many that were set before them. So the search
 * goes from both ends at once, and is soon over. Returns the node to go before. */
static struct list *place_for_timer(struct list *timers, mono_ms due)
{
    struct list *front = timers->next, *back = timers->previous;

    for (; back != timers && timer_at(back)->due > due; back = back->previous) {
        if (timer_at(front)->due >= due)
            return front;
        front = front->next;
    }
    return back->next;
}

void task_wake_at(struct task *task, mono_ms due)
{
    struct loop *loop = task->loop;

    if (due >= task->due)
        return;
    list_remove(&task->timer_link);
    task->due = due;
    list_append(place_for_timer(&loop->timers, due), &task->timer_link);
    /* A driver that is due back in the future is asleep, and has planned without this timer. */
    if (due + loop->paused < loop->due_back)
        loop_ring(loop);
}

void task_post(struct task *task)
{
    struct loop *loop = task->loop;

    pthread_mutex_lock(&loop->post_lock);
    if (list_is_empty(&task->posted_link))
        list_append(&loop->posted, &task->posted_link);
    if (!atomic_exchange(&loop->has_posts, true))
        ring(loop);
    pthread_mutex_unlock(&loop->post_lock);
}

bool task_watch(struct task *task, int fd, uint32_t interest)
{
    struct epoll_event event = {.events = interest, .data.ptr = task};

    if (task->fd == fd && task->interest == interest)
        return true;
    INVARIANT(task->fd < 0 || task->fd == fd);
    if (epoll_ctl(task->loop->epoll, task->fd < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd, &event) != 0)
        return false;
    task->fd = fd;
    task->interest = interest;
    return true;
}

void task_unwatch(struct task *task)
{
    if (task->fd < 0)
        return;
    epoll_ctl(task->loop->epoll, EPOLL_CTL_DEL, task->fd, NULL);
    task->loop->unwatches++;
    task->fd = -1;
    task->events = 0;
}
