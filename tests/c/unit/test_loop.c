/* The event loop by itself: timers, descriptors, notices, jobs and threads that wait on it. */
#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "farmer/loop/job.h"
#include "farmer/loop/wait.h"
#include "tests/c/support/expect.h"

#define FAR_OFF_MS 50000 /* Longer than a test may take. */

enum { WAITERS = 2 * LOOP_MOST_DEFERRED_WAKES };

struct counter {
    struct task task;
    int runs;
    int turn; /* Of its last run, among the runs of all counters. */
};

static struct loop loop;
static struct notice notice;
static struct farm_error err;
static int turns;

static void set_up(void)
{
    EXPECT_OK(loop_open(&loop, &err), err);
    notice_init(&notice);
}

static void tear_down(void)
{
    notice_free(&notice);
    loop_free(&loop);
}

static void count_run(struct task *task, mono_ms now)
{
    struct counter *counter = list_item(task, struct counter, task);
    (void)now;

    counter->runs++;
    counter->turn = turns++;
}

static void counter_init(struct counter *counter)
{
    *counter = (struct counter){0};
    task_init(&counter->task, &loop, count_run);
}

static bool is_readable(int timeout)
{
    return poll(&(struct pollfd){.fd = loop_fd(&loop), .events = POLLIN}, 1, timeout) == 1;
}

static void drive_until_run(const struct counter *counter)
{
    while (!counter->runs) {
        is_readable(loop_timeout(&loop));
        loop_advance(&loop);
    }
}

/* ---- Timers and descriptors ---- */

START_TEST(timers_run_once_in_the_order_of_their_times_and_never_early)
{
    static const int order[] = {3, 0, 7, 5, 1, 6, 2, 4};
    struct counter counters[ROWS(order)];
    mono_ms start = loop_now(&loop);

    for (int i = 0; i < ROWS(order); i++) {
        counter_init(&counters[i]);
        task_wake_at(&counters[i].task, start + (mono_ms)order[i] * 5);
    }
    drive_until_run(&counters[2]);
    ck_assert_int_ge(loop_now(&loop), start + 35);
    for (int i = 0; i < ROWS(order); i++) {
        ck_assert_int_eq(counters[i].turn, order[i]);
        ck_assert_int_eq(counters[i].runs, 1);
    }
}
END_TEST

START_TEST(the_earlier_of_two_times_stands_and_ends_a_sleep_that_was_planned_without_it)
{
    struct counter counter;

    counter_init(&counter);
    task_wake_at(&counter.task, loop_now(&loop) + FAR_OFF_MS);
    ck_assert_int_gt(loop_timeout(&loop), FAR_OFF_MS / 2);
    ck_assert(!is_readable(0));
    task_wake_at(&counter.task, loop_now(&loop));
    task_wake_at(&counter.task, loop_now(&loop) + FAR_OFF_MS);
    ck_assert(is_readable(0));
    loop_advance(&loop);
    ck_assert_int_eq(counter.runs, 1);
}
END_TEST

START_TEST(the_clock_stands_still_while_nobody_drives)
{
    struct counter counter;
    mono_ms start = clock_now();

    counter_init(&counter);
    task_wake_at(&counter.task, loop_now(&loop) + 300);
    WAIT_UNTIL(clock_now() > start + 350);
    loop_advance(&loop);
    ck_assert_int_eq(counter.runs, 0);
    drive_until_run(&counter);
}
END_TEST

START_TEST(a_task_runs_when_its_descriptor_is_ready)
{
    struct counter counter;
    int fd = eventfd(0, EFD_CLOEXEC);

    counter_init(&counter);
    ck_assert(task_watch(&counter.task, fd, EPOLLIN));
    loop_advance(&loop);
    ck_assert_int_eq(counter.runs, 0);
    eventfd_write(fd, 1);
    drive_until_run(&counter);
    ck_assert_uint_eq(task_take_events(&counter.task), EPOLLIN);
    task_unwatch(&counter.task);
    ck_assert(!is_readable(0));
    close(fd);
}
END_TEST

START_TEST(a_stopped_task_does_not_run_for_any_cause)
{
    struct counter counter;
    int fd = eventfd(1, EFD_CLOEXEC);

    counter_init(&counter);
    ck_assert(task_watch(&counter.task, fd, EPOLLIN));
    task_wake(&counter.task);
    task_wake_at(&counter.task, 0);
    task_post(&counter.task);
    task_stop(&counter.task);
    loop_advance(&loop);
    ck_assert_int_eq(counter.runs, 0);
    close(fd);
}
END_TEST

/* ---- Notices and jobs ---- */

START_TEST(a_notice_wakes_each_subscriber_once_however_often_it_is_posted)
{
    struct counter counters[3];
    struct subscription subscriptions[3] = {0};

    for (int i = 0; i < 3; i++) {
        counter_init(&counters[i]);
        notice_subscribe(&notice, &subscriptions[i], &counters[i].task);
    }
    notice_unsubscribe(&subscriptions[1]);
    for (int round = 1; round <= 2; round++) {
        notice_post(&notice);
        notice_post(&notice);
        ck_assert(is_readable(0));
        loop_advance(&loop);
        ck_assert(!is_readable(0));
        for (int i = 0; i < 3; i++)
            ck_assert_int_eq(counters[i].runs, i == 1 ? 0 : round);
    }
    for (int i = 0; i < 3; i++)
        notice_unsubscribe(&subscriptions[i]);
}
END_TEST

static sem_t gate;
static atomic_int jobs_freed;

static void pass_gate(struct job *job)
{
    (void)job;
    sem_wait(&gate);
}

static void count_free(struct job *job)
{
    free(job);
    jobs_freed++;
}

static struct job *start_hung_job(struct counter *owner, struct subscription *subscription)
{
    static const struct job_type type = {"test-job", pass_gate, count_free};
    struct job *job = calloc(1, sizeof *job);

    ck_assert_ptr_nonnull(job);
    sem_init(&gate, 0, 0);
    counter_init(owner);
    notice_subscribe(&notice, subscription, &owner->task);
    EXPECT_OK(job_start(job, &type, &notice, &err), err);
    return job;
}

START_TEST(a_job_wakes_its_owner_when_it_is_done_and_lasts_until_it_is_dropped)
{
    struct counter owner;
    struct subscription subscription = {0};
    struct job *job = start_hung_job(&owner, &subscription);

    ck_assert(!job_is_done(job));
    sem_post(&gate);
    drive_until_run(&owner);
    ck_assert(job_is_done(job));
    ck_assert_int_eq(jobs_freed, 0);
    job_drop(job);
    ck_assert_int_eq(jobs_freed, 1);
    notice_unsubscribe(&subscription);
}
END_TEST

START_TEST(a_job_that_is_dropped_while_it_hangs_frees_itself_and_wakes_nobody)
{
    struct counter owner;
    struct subscription subscription = {0};

    job_drop(start_hung_job(&owner, &subscription));
    ck_assert_int_eq(jobs_freed, 0);
    sem_post(&gate);
    WAIT_UNTIL(jobs_freed == 1);
    loop_advance(&loop);
    ck_assert_int_eq(owner.runs, 0);
    notice_unsubscribe(&subscription);
}
END_TEST

/* ---- Waiting threads ---- */

static struct waiter {
    pthread_t thread;
    struct loop_wait wait;
    atomic_bool may_go;
    int blocks; /* The loop's lock guards it. */
} waiters[WAITERS];

static bool may_go(void *context)
{
    return ((struct waiter *)context)->may_go;
}

static void *wait_on_loop(void *context)
{
    struct waiter *waiter = context;
    struct subscription subscription = {0};

    loop_lock(&loop);
    loop_wait_begin(&waiter->wait, &loop, may_go, waiter);
    notice_subscribe(&notice, &subscription, &waiter->wait.task);
    while (!may_go(waiter)) {
        waiter->blocks++;
        loop_wait_block(&waiter->wait, clock_now() + FAR_OFF_MS);
    }
    notice_unsubscribe(&subscription);
    loop_wait_end(&waiter->wait);
    loop_unlock(&loop);
    return NULL;
}

static int blocks_of(const struct waiter *waiter)
{
    loop_lock(&loop);
    int blocks = waiter->blocks;
    loop_unlock(&loop);
    return blocks;
}

/* The first one polls, and the others sleep. */
static void start_waiters(void)
{
    for (int i = 0; i < WAITERS; i++) {
        ck_assert_int_eq(pthread_create(&waiters[i].thread, NULL, wait_on_loop, &waiters[i]), 0);
        WAIT_UNTIL(blocks_of(&waiters[i]));
    }
}

static void let_go(struct waiter *waiter)
{
    waiter->may_go = true;
    notice_post(&notice);
    pthread_join(waiter->thread, NULL);
}

START_TEST(a_thread_that_stops_polling_hands_the_loop_to_a_sleeper)
{
    start_waiters();
    for (int i = 0; i < WAITERS; i += 2) {
        let_go(&waiters[i]);
        let_go(&waiters[WAITERS - 1 - i]);
    }
    ck_assert(!loop.polling);
}
END_TEST

START_TEST(a_sleeper_is_woken_only_when_its_own_condition_holds)
{
    start_waiters();
    for (int i = WAITERS - 1; i > 0; i--) {
        let_go(&waiters[i]);
        ck_assert_int_eq(waiters[i].blocks, 1);
    }
    let_go(&waiters[0]);
}
END_TEST

START_TEST(all_waits_can_be_ended_at_once)
{
    start_waiters();
    loop_lock(&loop);
    loop_wait_wake_all(&loop);
    loop_unlock(&loop);
    for (int i = 0; i < WAITERS; i++)
        WAIT_UNTIL(blocks_of(&waiters[i]) > 1);
    for (int i = 0; i < WAITERS; i++)
        let_go(&waiters[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("The loop");
    TCase *tests = tcase_create("loop");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, timers_run_once_in_the_order_of_their_times_and_never_early);
    tcase_add_test(tests,
                   the_earlier_of_two_times_stands_and_ends_a_sleep_that_was_planned_without_it);
    tcase_add_test(tests, the_clock_stands_still_while_nobody_drives);
    tcase_add_test(tests, a_task_runs_when_its_descriptor_is_ready);
    tcase_add_test(tests, a_stopped_task_does_not_run_for_any_cause);
    tcase_add_test(tests, a_notice_wakes_each_subscriber_once_however_often_it_is_posted);
    tcase_add_test(tests, a_job_wakes_its_owner_when_it_is_done_and_lasts_until_it_is_dropped);
    tcase_add_test(tests, a_job_that_is_dropped_while_it_hangs_frees_itself_and_wakes_nobody);
    tcase_add_test(tests, a_thread_that_stops_polling_hands_the_loop_to_a_sleeper);
    tcase_add_test(tests, a_sleeper_is_woken_only_when_its_own_condition_holds);
    tcase_add_test(tests, all_waits_can_be_ended_at_once);
    suite_add_tcase(suite, tests);
    return suite;
}
