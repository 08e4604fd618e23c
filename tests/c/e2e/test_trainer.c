/* The trainer's own process: busy, killed, frozen, cut off, forked or interrupted. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/c/support/fleet.h"

#define SHORT_TTL "1.5s"
#define SHORT_TTL_SECONDS 1.5
#define SOME_DESCRIPTORS 256

/* What the test can ask of a trainer in another process. Each is answered with a status. */
enum order { ORDER_STEP, ORDER_FORK };
enum fate { KILLED, FROZEN, CUT_OFF };

static struct farmer *farmer;
static struct farmer_lease *lease;
static pid_t trainer;
static int line; /* Between the test and that trainer. */

static void finish(void)
{
    farmer_release(lease);
    farmer_close(farmer);
}

static bool has_network_sockets(void)
{
    for (int fd = STDERR_FILENO + 1; fd < SOME_DESCRIPTORS; fd++) {
        int family = AF_UNIX;
        socklen_t size = sizeof family;
        if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family != AF_UNIX)
            return true;
    }
    return false;
}

static void answer(enum farm_status status)
{
    if (write(line, &status, sizeof status) != sizeof status)
        _exit(1);
}

/* Tries all that a child might, answers for it, and lives until the test ends. */
static void be_a_forked_child(void)
{
    struct farmer_lease *other;
    bool refused = fleet_step(lease, 1, PROBE_NONE, NULL) == FARM_ESTALE &&
                   farmer_reset(lease, NULL, NULL, NULL, NULL) == FARM_ESTALE &&
                   farmer_try_acquire(farmer, "probe", NULL, &other, NULL) == FARM_ESTALE &&
                   !has_network_sockets();

    finish();
    answer(refused ? FARM_OK : FARM_EINVAL);
    poll(&(struct pollfd){.fd = line, .events = POLLRDHUP}, 1, -1);
    _exit(0);
}

static void be_a_trainer(void)
{
    char list[256] = "";
    enum order order;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (read(line, list, sizeof list - 1) <= 0)
        _exit(1);
    farmer = fleet_open(list);
    lease = fleet_lease(farmer);
    while (read(line, &order, sizeof order) == sizeof order) {
        if (order == ORDER_STEP)
            answer(fleet_step(lease, 1, PROBE_NONE, NULL));
        else if (fork() == 0)
            be_a_forked_child();
    }
    _exit(0);
}

/* Before the test has another thread: in a fork, the sanitizer's allocator may keep a lock that
 * such a thread was holding. */
static void start_trainer(void)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    trainer = fork();
    ck_assert_int_ge(trainer, 0);
    line = ends[trainer == 0];
    close(ends[trainer != 0]);
    if (trainer == 0)
        be_a_trainer();
}

static void send_trainer_to(const char *address)
{
    const char *list = FLEET_LIST(address);
    ck_assert_int_eq(write(line, list, strlen(list)), strlen(list));
}

static enum farm_status ask(enum order order)
{
    enum farm_status status = FARM_ESYSTEM;
    ck_assert_int_eq(write(line, &order, sizeof order), sizeof order);
    ck_assert_int_eq(read(line, &status, sizeof status), sizeof status);
    return status;
}

START_TEST(a_busy_trainer_keeps_its_leases_for_many_lease_lives)
{
    struct farmer *farmers[2];
    struct farmer_lease *leases[2];

    for (int keyed = 0; keyed < 2; keyed++) {
        fleet_use_key(keyed);
        farmers[keyed] = fleet_open(FLEET_LIST(fleet_farm(1, SHORT_TTL)->address));
        leases[keyed] = fleet_lease(farmers[keyed]);
    }
    sleep((unsigned)(3.5 * SHORT_TTL_SECONDS));
    for (int keyed = 0; keyed < 2; keyed++) {
        fleet_count_to(leases[keyed], 1);
        farmer_release(leases[keyed]);
        farmer_close(farmers[keyed]);
    }
}
END_TEST

static void send_step(struct farmer_batch *batch, size_t index, enum probe_command command)
{
    struct probe_action action = {0, command};
    ASSERT_OK(farmer_batch_send(batch, &index, 1, &action, sizeof action, &client_error));
}

static const struct farmer_result *receive(struct farmer_batch *batch)
{
    size_t index;
    ASSERT_OK(farmer_batch_recv(batch, &index, 1, FLEET_PATIENCE, &client_error));
    return farmer_batch_result(batch, index);
}

/* Calls make progress only on the caller's thread. The first send takes the one idle connection,
 * so the second is still dialling when the trainer turns away. */
START_TEST(a_long_pause_between_send_and_recv_is_not_held_against_the_farm)
{
    farmer = fleet_open(FLEET_LIST(fleet_farm(2, SHORT_TTL)->address));
    struct farmer_batch *batches[] = {fleet_batch(farmer, 1), fleet_batch(farmer, 1)};

    for (int i = 0; i < 2; i++)
        send_step(batches[i], 0, PROBE_NONE);
    usleep((useconds_t)(2.2e6 * SHORT_TTL_SECONDS));
    for (int i = 2; i--;) {
        const struct farmer_result *result = receive(batches[i]);
        ck_assert_msg(!result->fault, "%s", result->fault);
        farmer_batch_release(batches[i]);
    }
}
END_TEST

START_TEST(a_long_pause_does_not_use_up_a_replacements_acquire_timeout)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    struct farmer_batch *batch;
    size_t index;

    farmer = fleet_open(FLEET_LIST(farm->address));
    ASSERT_OK(farmer_batch_acquire(farmer, "probe", 1, 2, NULL, &batch, &client_error));
    ASSERT_OK(farmer_batch_reset(batch, NULL, NULL, NULL, &client_error));
    test_farm_kill(farm);
    send_step(batch, 0, PROBE_NONE);
    while (farmer_batch_farm(batch, 0)[0])
        ASSERT_FAILS(farmer_batch_recv(batch, &index, 1, 0.01, &client_error), FARM_ETIMEOUT, "");
    fleet_restart(farm);
    usleep(2100 * 1000);
    ck_assert_ptr_nonnull(receive(batch)->fault);
    farmer_batch_release(batch);
}
END_TEST

START_TEST(a_trainer_that_is_gone_loses_its_slot_but_not_early)
{
    enum fate fate = (enum fate)(_i / 2);
    fleet_use_key(_i % 2);
    struct test_farm *farm = fleet_farm(1, SHORT_TTL);
    start_trainer();
    struct proxy *proxy = proxy_start(farm->port);

    send_trainer_to(proxy_address(proxy));
    ASSERT_OK(ask(ORDER_STEP));
    double last_heard = test_seconds();
    ASSERT_OK(ask(ORDER_STEP));
    if (fate == CUT_OFF)
        proxy_set_mode(proxy, PROXY_SWALLOW);
    else
        kill(trainer, fate == KILLED ? SIGKILL : SIGSTOP);

    farmer = fleet_open(FLEET_LIST(farm->address));
    lease = fleet_lease(farmer);
    ck_assert_double_ge(test_seconds() - last_heard, SHORT_TTL_SECONDS);
    fleet_count_to(lease, 1);
    if (fate != KILLED) {
        proxy_set_mode(proxy, PROXY_PASS);
        kill(trainer, SIGCONT);
        enum farm_status status = ask(ORDER_STEP);
        ck_assert_msg(status == FARM_ESTALE || status == FARM_ELOST, "%s",
                      farmer_status_name(status));
    }
    fleet_count_to(lease, 2);
}
END_TEST

START_TEST(a_forked_child_can_neither_use_nor_release_nor_prolong_a_lease)
{
    fleet_use_key(_i);
    struct test_farm *farm = fleet_farm(1, SHORT_TTL);

    start_trainer();
    send_trainer_to(farm->address);
    ASSERT_OK(ask(ORDER_FORK));
    ASSERT_OK(ask(ORDER_STEP));
    ck_assert_uint_eq(fleet_count(farm, "leased"), 1);
    kill(trainer, SIGKILL);
    WAIT_UNTIL(fleet_count(farm, "leased") == 0);
}
END_TEST

static bool interrupt_once(void *pending)
{
    return atomic_exchange((atomic_bool *)pending, false);
}

START_TEST(the_interrupt_hook_ends_a_wait_and_leaves_the_handles_usable)
{
    static atomic_bool pending;
    struct test_farm *farm = fleet_farm(1, "30s");
    struct probe_observation seen = {0};
    struct farmer_lease *second;

    farmer = fleet_open(FLEET_LIST(farm->address));
    farmer_set_interrupt(farmer, interrupt_once, &pending);
    lease = fleet_lease(farmer);
    pending = true;
    ASSERT_FAILS(farmer_acquire(farmer, "probe", FARMER_FOREVER, NULL, &second, &client_error),
                 FARM_EINTERRUPTED, "interrupted");
    WAIT_UNTIL(fleet_count(farm, "waiting") == 0);

    ASSERT_OK(fleet_step(lease, 0, PROBE_NONE, &seen));
    kill((pid_t)seen.pid, SIGSTOP);
    pending = true;
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_NONE, NULL), FARM_EINTERRUPTED, "interrupted");
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_NONE, NULL), FARM_EBUSY, "reset");
    kill((pid_t)seen.pid, SIGCONT);
    ASSERT_OK(farmer_reset(lease, NULL, NULL, NULL, &client_error));
    ASSERT_OK(fleet_step(lease, 0, PROBE_NONE, &seen));
    ck_assert(seen.steps == 1 && seen.all_steps == 3);
}
END_TEST

static const char *signal_handling(void)
{
    const char *status = file_text("/proc/thread-self/status");
    const char *from = strstr(status, "SigBlk:");
    const char *masks = test_format("%.*s", (int)strcspn(from, "\n"), from);
    struct sigaction action;

    for (int number = 1; number < SIGSYS; number++) {
        sigaction(number, NULL, &action);
        masks = test_format("%s %zx", masks, (size_t)action.sa_handler);
    }
    return masks;
}

static void suffer_mishaps(struct test_farm *farm)
{
    lease = fleet_lease(farmer);
    ck_assert_int_eq(fleet_step(lease, 3, PROBE_PRINT, NULL), FARM_OK);
    ck_assert_int_eq(fleet_step(lease, 0, PROBE_CRASH, NULL), FARM_EFAULT);
    farmer_release(lease);
    temp_file("farms.json", "[oops");
    lease = fleet_lease(farmer);
    test_farm_kill(farm);
    ck_assert_int_eq(fleet_step(lease, 0, PROBE_NONE, NULL), FARM_ELOST);
}

START_TEST(the_library_prints_nothing_and_leaves_signals_alone)
{
    fleet_use_key(_i);
    struct test_farm *farm = fleet_farm(1, "30s");
    const char *output = temp_file("output", "");
    const char *before = signal_handling();
    int saved[] = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    int capture = open(output, O_WRONLY | O_APPEND | O_CLOEXEC);

    fflush(NULL);
    ck_assert(dup2(capture, STDOUT_FILENO) >= 0 && dup2(capture, STDERR_FILENO) >= 0);
    farmer = fleet_open(temp_file("farms.json", FLEET_LIST(farm->address)));
    suffer_mishaps(farm);
    ck_assert_str_eq(signal_handling(), before);
    finish();
    lease = NULL;
    farmer = NULL;
    fflush(NULL);
    ck_assert(dup2(saved[0], STDOUT_FILENO) >= 0 && dup2(saved[1], STDERR_FILENO) >= 0);
    ck_assert_str_eq(file_text(output), "");
    ck_assert_str_eq(signal_handling(), before);
}
END_TEST

/* If one of them took it, the signal would end the process. */
START_TEST(the_librarys_threads_take_no_signal_from_the_trainer)
{
    sigset_t wanted;

    farmer = fleet_open(temp_file("farms.json", FLEET_LIST(fleet_farm(1, "30s")->address)));
    lease = fleet_lease(farmer);
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGUSR1);
    ck_assert_int_eq(sigtimedwait(&wanted, NULL, &(struct timespec){FLEET_PATIENCE, 0}), SIGUSR1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("The trainer's process");
    TCase *tests = tcase_create("trainer");
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, a_busy_trainer_keeps_its_leases_for_many_lease_lives);
    tcase_add_test(tests, a_long_pause_between_send_and_recv_is_not_held_against_the_farm);
    tcase_add_test(tests, a_long_pause_does_not_use_up_a_replacements_acquire_timeout);
    tcase_add_loop_test(tests, a_trainer_that_is_gone_loses_its_slot_but_not_early, 0, 6);
    tcase_add_loop_test(tests, a_forked_child_can_neither_use_nor_release_nor_prolong_a_lease, 0,
                        2);
    tcase_add_test(tests, the_interrupt_hook_ends_a_wait_and_leaves_the_handles_usable);
    tcase_add_loop_test(tests, the_library_prints_nothing_and_leaves_signals_alone, 0, 2);
    tcase_add_test(tests, the_librarys_threads_take_no_signal_from_the_trainer);
    suite_add_tcase(suite, tests);
    return suite;
}
