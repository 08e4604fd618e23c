/* Which farms a farmer asks, what it sends them, and how it gives slots back. */
#include <signal.h>
#include <unistd.h>

#include "tests/c/support/fleet.h"

#define ROUNDS 200

static struct farmer *farmer;
static struct farmer_lease *lease;
static struct farmer_batch *batch;

static void finish(void)
{
    farmer_release(lease);
    farmer_batch_release(batch);
    farmer_close(farmer);
}

static enum farm_status try_acquire(void)
{
    return farmer_try_acquire(farmer, "probe", OPTIONS({"reuse", "true"}), &lease, &client_error);
}

static void release(void)
{
    farmer_release(lease);
    lease = NULL;
}

/* Returns the farm that served it. */
static const char *play_round(void)
{
    ASSERT_OK(try_acquire());
    const char *address = test_format("%s", farmer_lease_farm(lease));
    release();
    return address;
}

START_TEST(each_round_shuffles_the_list)
{
    const char *const *addresses =
        ARGS(fleet_farm(2, "30s")->address, fleet_farm(2, "30s")->address,
             fleet_farm(2, "30s")->address);
    int served[3] = {0};
    int repeats = 0;
    const char *last = "";

    farmer = fleet_open(fleet_list(addresses));
    for (int round = 0; round < ROUNDS; round++) {
        const char *address = play_round();
        for (int i = 0; i < 3; i++)
            served[i] += strcmp(address, addresses[i]) == 0;
        repeats += strcmp(address, last) == 0; /* Taking turns would give none. */
        last = address;
    }
    for (int i = 0; i < 3; i++)
        ck_assert_int_gt(served[i], ROUNDS / 10);
    ck_assert_int_gt(repeats, ROUNDS / 10);
}
END_TEST

/* Without back-off it would be asked in half of the rounds, and with it in about 6. */
START_TEST(a_failing_farm_is_seldom_asked_even_across_reloads)
{
    struct test_farm *farm = fleet_farm(2, "30s");
    struct proxy *failing = proxy_start(farm->port);
    const char *list = FLEET_LIST(farm->address, proxy_address(failing));
    int asked = 0;

    proxy_set_mode(failing, PROXY_HANG_UP);
    farmer = fleet_open(temp_file("farms.json", list));
    for (int round = 0; round < ROUNDS; round++) {
        size_t before = proxy_connections(failing);
        ck_assert_str_eq(play_round(), farm->address);
        asked += proxy_connections(failing) > before;
        temp_file("farms.json", test_format("%s // round %d", list, round));
        ASSERT_OK(farmer_reload(farmer, &client_error));
    }
    ck_assert_int_ge(asked, 2);
    ck_assert_int_lt(asked, ROUNDS / 8);
}
END_TEST

START_TEST(a_full_farm_is_passed_over_and_yet_tried_last)
{
    struct test_farm *full = fleet_farm(1, "30s");
    struct test_farm *open = fleet_farm(1, "30s");
    struct proxy *proxy = proxy_start(full->port);
    struct farmer *other = fleet_open(FLEET_LIST(full->address));
    struct farmer_lease *blocker = fleet_lease(other);
    int asked = 0;

    farmer = fleet_open(FLEET_LIST(proxy_address(proxy), open->address));
    for (int round = 0, just_asked = 0; round < ROUNDS || !just_asked; round++) {
        size_t before = proxy_requests(proxy, "reserve");
        ck_assert_str_eq(play_round(), open->address);
        asked += just_asked = proxy_requests(proxy, "reserve") > before;
    }
    ck_assert_int_lt(asked, ROUNDS * 3 / 10); /* One round in six is due, against one in two. */

    farmer_release(blocker);
    farmer_close(other);
    batch = fleet_batch(farmer, 1);
    ASSERT_OK(try_acquire());
    ck_assert_uint_eq(fleet_count(full, "leased") + fleet_count(open, "leased"), 2);
}
END_TEST

START_TEST(a_farm_that_has_just_failed_serves_the_next_try)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    test_farm_kill(farm);
    farmer = fleet_open(FLEET_LIST(farm->address));
    for (int i = 0; i < 5; i++)
        ASSERT_FAILS(try_acquire(), FARM_EUNREACHABLE, "refused");
    fleet_restart(farm);
    ASSERT_OK(try_acquire());
}
END_TEST

/* To wait for the silent farm would take longer than the test may. */
START_TEST(a_farm_that_accepts_and_never_answers_holds_up_no_other)
{
    struct test_farm *farm = fleet_farm(4, "30s");
    struct proxy *silent = proxy_start(farm->port);

    proxy_set_mode(silent, PROXY_SWALLOW);
    ASSERT_OK(farmer_open(FLEET_LIST(proxy_address(silent), farm->address),
                          OPTIONS({"connect_timeout", "1h"}), &farmer, &client_error));
    while (proxy_connections(silent) < 2)
        ck_assert_str_eq(play_round(), farm->address);
    batch = fleet_batch(farmer, 4);
    ck_assert_uint_eq(fleet_envs_on(batch, farm->address), 4);
}
END_TEST

static void note_refusal(void *refused, enum farmer_log_level level, const char *message)
{
    (void)level;
    if (strstr(message, "refused"))
        *(atomic_bool *)refused = true;
}

START_TEST(a_wait_succeeds_when_a_farm_starts)
{
    static atomic_bool refused;
    struct test_farm *farm = fleet_farm(1, "30s");
    struct fleet_waiter waiter;

    test_farm_kill(farm);
    farmer = fleet_open(FLEET_LIST(farm->address));
    farmer_set_logger(farmer, FARMER_LOG_DEBUG, note_refusal, &refused);
    fleet_begin_waiting(&waiter, farmer, 1);
    WAIT_UNTIL(refused);
    fleet_restart(farm);
    batch = fleet_finish_waiting(&waiter);
}
END_TEST

START_TEST(a_try_fails_and_a_wait_succeeds_when_a_slot_frees)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    struct farmer_lease *second;
    struct fleet_waiter waiter;

    farmer = fleet_open(FLEET_LIST(farm->address));
    lease = fleet_lease(farmer);
    ASSERT_FAILS(farmer_try_acquire(farmer, "probe", NULL, &second, &client_error), FARM_EFULL,
                 "full");
    double began = test_seconds();
    ASSERT_FAILS(farmer_acquire(farmer, "probe", 0.3, NULL, &second, &client_error), FARM_EFULL,
                 "within 0.3 s");
    ck_assert_double_ge(test_seconds() - began, 0.29);

    WAIT_UNTIL(fleet_count(farm, "waiting") == 0);
    fleet_begin_waiting(&waiter, farmer, 1);
    WAIT_UNTIL(fleet_count(farm, "waiting") == 1);
    release();
    batch = fleet_finish_waiting(&waiter);
}
END_TEST

static void expect_line(const char *address, const char *first, const char *second)
{
    const char *line = strstr(client_error.message, test_format("\n  %s: ", address));
    ck_assert_msg(line, "%s is not in: %s", address, client_error.message);
    line = test_format("%.*s", (int)strcspn(line + 1, "\n"), line + 1);
    ck_assert_msg(strstr(line, first) && strstr(line, second), "%s", line);
}

START_TEST(a_failure_says_what_was_wrong_with_each_farm)
{
    struct test_farm *full = fleet_farm(4, "30s");
    struct test_farm *other = test_farm_start(ARGS("--env", "cartpole", "--env", "pendulum"));
    struct proxy *silent = proxy_start(full->port);
    struct test_farm *gone = fleet_farm(1, "30s");

    test_farm_kill(gone);
    proxy_set_mode(silent, PROXY_SWALLOW);
    farmer =
        fleet_open(FLEET_LIST(full->address, gone->address, other->address, proxy_address(silent)));
    batch = fleet_batch(farmer, 4);
    ASSERT_FAILS(try_acquire(), FARM_EFULL, "cannot lease 1 slot for probe");
    expect_line(full->address, "full", "you hold 4 of its 4");
    expect_line(gone->address, "refused", "no farm is listening");
    expect_line(other->address, "cartpole", "pendulum");
    expect_line(proxy_address(silent), "no answer", "within");
}
END_TEST

START_TEST(a_released_slot_can_be_had_by_the_very_next_try)
{
    farmer = fleet_open(FLEET_LIST(fleet_farm(1, "30s")->address));
    for (int round = 0; round < 50; round++) {
        ASSERT_OK(farmer_try_acquire(farmer, "probe", NULL, &lease, &client_error));
        release();
    }
}
END_TEST

/* The lease never expires, so only a release can free the slot. */
START_TEST(a_release_that_fails_is_retried_in_the_background)
{
    struct test_farm *farm = fleet_farm(1, "never");
    struct proxy *proxy = proxy_start(farm->port);

    farmer = fleet_open(FLEET_LIST(proxy_address(proxy)));
    lease = fleet_lease(farmer);
    proxy_set_mode(proxy, PROXY_SWALLOW);
    release();
    size_t before = proxy_connections(proxy);
    proxy_set_mode(proxy, PROXY_HANG_UP);
    WAIT_UNTIL(proxy_connections(proxy) > before);
    ck_assert_uint_eq(fleet_count(farm, "leased"), 1);
    proxy_set_mode(proxy, PROXY_PASS);
    WAIT_UNTIL_WITHIN(FLEET_PATIENCE, fleet_count(farm, "leased") == 0);
}
END_TEST

START_TEST(closing_releases_everything_though_one_farm_is_frozen)
{
    struct test_farm *farms[] = {fleet_farm(2, "never"), fleet_farm(2, "never"),
                                 fleet_farm(2, "never")};

    farmer = fleet_open(FLEET_LIST(farms[0]->address, farms[1]->address, farms[2]->address));
    lease = fleet_lease(farmer);
    batch = fleet_batch(farmer, 5);
    kill(farms[0]->pid, SIGSTOP);
    farmer_close(farmer);
    farmer = NULL;
    ck_assert_uint_eq(fleet_count(farms[1], "leased") + fleet_count(farms[2], "leased"), 0);
}
END_TEST

START_TEST(a_batch_is_all_or_nothing_within_each_entrys_capacity)
{
    struct test_farm *first = fleet_farm(4, "30s");
    struct test_farm *second = fleet_farm(4, "30s");

    farmer = fleet_open(test_format("[[\"%s\", 1], [\"%s\", 3]]", first->address, second->address));
    ASSERT_FAILS(farmer_batch_acquire(farmer, "probe", 5, 0, NULL, &batch, &client_error),
                 FARM_ENOFIT, "can never fit");
    lease = fleet_lease(farmer);
    ASSERT_FAILS(farmer_batch_acquire(farmer, "probe", 4, 0, NULL, &batch, &client_error),
                 FARM_EFULL, "the capacity in your list allows");
    ck_assert_uint_eq(fleet_count(first, "leased") + fleet_count(second, "leased"), 1);
    release();
    batch = fleet_batch(farmer, 4);
    ck_assert_uint_eq(fleet_envs_on(batch, first->address), 1);
    ck_assert_uint_eq(fleet_envs_on(batch, second->address), 3);
    ASSERT_FAILS(try_acquire(), FARM_EFULL, "the capacity in your list allows 0 more");
}
END_TEST

START_TEST(a_lock_step_is_one_message_to_each_farm_on_a_kept_connection)
{
    struct proxy *proxies[] = {proxy_start(fleet_farm(3, "30s")->port),
                               proxy_start(fleet_farm(3, "30s")->port)};
    size_t before[2];

    farmer = fleet_open(FLEET_LIST(proxy_address(proxies[0]), proxy_address(proxies[1])));
    batch = fleet_batch(farmer, 6);
    for (int i = 0; i < 2; i++)
        before[i] = proxy_requests(proxies[i], "run");
    for (int round = 0; round < ROUNDS; round++)
        ASSERT_OK(fleet_step_all(batch));
    for (int i = 0; i < 2; i++)
        ck_assert_uint_eq(proxy_requests(proxies[i], "run") - before[i], ROUNDS);

    for (int round = 0; round < 5; round++) {
        farmer_batch_release(batch);
        batch = fleet_batch(farmer, 6);
    }
    for (int i = 0; i < 2; i++) /* One for calls, and the keeper's. */
        ck_assert_uint_le(proxy_connections(proxies[i]), 2);
}
END_TEST

START_TEST(a_farm_may_be_listed_by_its_host_name)
{
    const char *address = test_format("localhost:%d", fleet_farm(1, "30s")->port);
    farmer = fleet_open(FLEET_LIST(address));
    lease = fleet_lease(farmer);
    fleet_count_to(lease, 1);
    ck_assert_str_eq(farmer_lease_farm(lease), address);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Placement");
    TCase *tests = tcase_create("placement");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, each_round_shuffles_the_list);
    tcase_add_test(tests, a_failing_farm_is_seldom_asked_even_across_reloads);
    tcase_add_test(tests, a_full_farm_is_passed_over_and_yet_tried_last);
    tcase_add_test(tests, a_farm_that_has_just_failed_serves_the_next_try);
    tcase_add_test(tests, a_farm_that_accepts_and_never_answers_holds_up_no_other);
    tcase_add_test(tests, a_wait_succeeds_when_a_farm_starts);
    tcase_add_test(tests, a_try_fails_and_a_wait_succeeds_when_a_slot_frees);
    tcase_add_test(tests, a_failure_says_what_was_wrong_with_each_farm);
    tcase_add_test(tests, a_released_slot_can_be_had_by_the_very_next_try);
    tcase_add_test(tests, a_release_that_fails_is_retried_in_the_background);
    tcase_add_test(tests, closing_releases_everything_though_one_farm_is_frozen);
    tcase_add_test(tests, a_batch_is_all_or_nothing_within_each_entrys_capacity);
    tcase_add_test(tests, a_lock_step_is_one_message_to_each_farm_on_a_kept_connection);
    tcase_add_test(tests, a_farm_may_be_listed_by_its_host_name);
    suite_add_tcase(suite, tests);
    return suite;
}
