#include "farmer/loop/wait.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wake_sleeper(struct loop_wait *wait)
{
    list_remove(&wait->link);
    wait->woken = true;
    loop_wake_thread(wait->task.loop, &wait->woken);
}

static void check_condition(struct task *task, mono_ms now)
{
    struct loop_wait *wait = list_item(task, struct loop_wait, task);
    bool sleeps = !list_is_empty(&wait->link);
    bool is_in_poll = wait->polls && task->loop->polling;
    (void)now;

    if ((!sleeps && !is_in_poll) || !wait->is_over(wait->context))
        return;
    if (sleeps)
        wake_sleeper(wait);
    else
        loop_ring(task->loop);
}

void loop_wait_begin(struct loop_wait *wait, struct loop *loop, wait_condition *is_over,
                     void *context)
{
    *wait = (struct loop_wait){.is_over = is_over, .context = context};
    task_init(&wait->task, loop, check_condition);
    list_init(&wait->link);
}

/* A futex is used because, unlike a condition variable, it returns when a signal arrives. */
static bool sleep_until(struct loop_wait *wait, mono_ms until)
{
    struct loop *loop = wait->task.loop;
    struct timespec deadline = {.tv_sec = until / 1000, .tv_nsec = until % 1000 * 1000000};

    wait->woken = false;
    list_append(&loop->sleepers, &wait->link);
    loop_unlock(loop);
    bool signalled = syscall(SYS_futex, &wait->woken, FUTEX_WAIT_BITSET_PRIVATE, false, &deadline,
                             NULL, FUTEX_BITSET_MATCH_ANY) != 0 &&
                     errno == EINTR;
    loop_lock(loop);
    list_remove(&wait->link);
    return !signalled;
}

bool loop_wait_block(struct loop_wait *wait, mono_ms until)
{
    if (wait->task.loop->polling)
        return sleep_until(wait, until);
    wait->polls = true;
    bool undisturbed = loop_poll(wait->task.loop, until);
    wait->polls = false;
    return undisturbed;
}

void loop_wait_hand_over(struct loop *loop)
{
    if (!loop->polling && !list_is_empty(&loop->sleepers))
        wake_sleeper(list_item(loop->sleepers.next, struct loop_wait, link));
}

void loop_wait_end(struct loop_wait *wait)
{
    struct loop *loop = wait->task.loop;

    task_stop(&wait->task);
    loop_wait_hand_over(loop);
    if (loop->outside_drivers && !loop->polling)
        loop_ring(loop);
}

void loop_wait_wake_all(struct loop *loop)
{
    while (!list_is_empty(&loop->sleepers))
        wake_sleeper(list_item(loop->sleepers.next, struct loop_wait, link));
    if (loop->polling)
        loop_ring(loop);
}
