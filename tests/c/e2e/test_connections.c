/* Connections that break and farms that go. Each test runs plain, then over TLS. */
#include <signal.h>
#include <unistd.h>

#include "tests/c/support/fleet.h"

#define SHORT_TTL "1.5s"
#define SHORT_TTL_SECONDS 1.5

/* A farmer's first connection carries its calls, and the second is its keeper's. */
enum { DATA_CONNECTION, CONTROL_CONNECTION };

static struct test_farm *farm;
static struct proxy *proxy;
static struct farmer *farmer;
static struct farmer_lease *lease;
static struct farmer_batch *batch;

static void finish(void)
{
    farmer_release(lease);
    farmer_batch_release(batch);
    farmer_close(farmer);
}

static void lease_through_proxy(bool keyed, const char *lease_ttl)
{
    fleet_use_key(keyed);
    farm = fleet_farm(4, lease_ttl);
    proxy = proxy_start(farm->port);
    farmer = fleet_open(FLEET_LIST(proxy_address(proxy)));
    lease = fleet_lease(farmer);
    WAIT_UNTIL(proxy_connections(proxy) > CONTROL_CONNECTION);
}

/* Cuts one step after 0 bytes, the next after 1, and so on until one is too short to be cut.
 * Returns how many were. */
static size_t cut_at_every_byte(enum proxy_direction direction, size_t *steps)
{
    for (size_t bytes = 0;; bytes++) {
        proxy_arm_cut(proxy, direction, bytes, CONTROL_CONNECTION);
        fleet_count_to(lease, ++*steps);
        if (!proxy_disarm_cut(proxy))
            return bytes;
    }
}

START_TEST(a_step_that_is_cut_at_any_byte_runs_exactly_once)
{
    size_t steps = 0;
    lease_through_proxy(_i, "never");
    size_t cuts = cut_at_every_byte(PROXY_REQUESTS, &steps);
    ck_assert_uint_gt(cuts, 32 + sizeof(struct probe_action)); /* The lease's id, at least. */
    cuts = cut_at_every_byte(PROXY_REPLIES, &steps);
    ck_assert_uint_gt(cuts, sizeof(struct probe_observation));
    ck_assert_uint_gt(proxy_connections(proxy), cuts);
}
END_TEST

/* A second failure in a row is redialled after a pause, so this takes a sample. */
START_TEST(a_redial_that_is_cut_in_its_greeting_is_made_again)
{
    size_t steps = 0;

    lease_through_proxy(_i, "never");
    for (int direction = PROXY_REQUESTS; direction <= PROXY_REPLIES; direction++) {
        size_t bytes = 0;
        do {
            proxy_hang_up_except(proxy, CONTROL_CONNECTION);
            proxy_arm_cut(proxy, (enum proxy_direction)direction, bytes, CONTROL_CONNECTION);
            fleet_count_to(lease, ++steps);
            bytes += bytes < 7 ? 1 : 41;
        } while (proxy_disarm_cut(proxy));
        ck_assert_uint_gt(bytes, 200);
    }
}
END_TEST

START_TEST(an_acquire_that_is_cut_anywhere_leaves_no_slot_behind)
{
    lease_through_proxy(_i, "never");
    for (int direction = PROXY_REQUESTS; direction <= PROXY_REPLIES; direction++) {
        size_t bytes = 0;
        do {
            proxy_arm_cut(proxy, (enum proxy_direction)direction, bytes += 23, CONTROL_CONNECTION);
            farmer_batch_release(fleet_batch(farmer, 3));
        } while (proxy_disarm_cut(proxy));
        ck_assert_uint_gt(bytes, 200);
    }
    WAIT_UNTIL(fleet_count(farm, "leased") == 1);
    fleet_count_to(lease, 1);
}
END_TEST

START_TEST(a_data_connection_that_dies_in_silence_is_replaced)
{
    lease_through_proxy(_i % 2, SHORT_TTL);
    fleet_count_to(lease, 1);
    size_t before = proxy_connections(proxy);
    proxy_swallow(proxy, DATA_CONNECTION, (enum proxy_direction)(_i / 2));
    fleet_count_to(lease, 2);
    fleet_count_to(lease, 3);
    ck_assert_uint_gt(proxy_connections(proxy), before);
}
END_TEST

START_TEST(a_control_connection_that_dies_in_silence_costs_no_lease)
{
    lease_through_proxy(_i, "2s");
    proxy_swallow(proxy, CONTROL_CONNECTION, PROXY_REQUESTS);
    usleep(2400 * 1000);
    fleet_count_to(lease, 1);
}
END_TEST

START_TEST(a_step_that_outlasts_the_lease_life_runs_once)
{
    struct probe_observation seen = {0};
    lease_through_proxy(_i, SHORT_TTL);
    ASSERT_OK(fleet_step(lease, SHORT_TTL_SECONDS * 1200, PROBE_SLEEP, &seen));
    ASSERT_OK(fleet_step(lease, 0, PROBE_NONE, &seen));
    ck_assert_double_eq(seen.all_steps, 2);
}
END_TEST

/* The proxy accepts all the while, and the lease life is long: only the boot id can tell. */
START_TEST(a_restarted_farm_is_recognised_at_once)
{
    lease_through_proxy(_i, "1h");
    test_farm_kill(farm);
    fleet_restart(farm);
    ASSERT_FAILS(fleet_step(lease, 1, PROBE_NONE, NULL), FARM_ELOST, "the farm has restarted");
    farmer_release(lease);
    lease = fleet_lease(farmer);
    fleet_count_to(lease, 1);
}
END_TEST

static void expect_move(const char *lost, const char *cause)
{
    bool was_there[4];

    ck_assert_uint_eq(fleet_envs_on(batch, lost), 2);
    for (size_t i = 0; i < 4; i++)
        was_there[i] = strcmp(farmer_batch_farm(batch, i), lost) == 0;
    ASSERT_OK(fleet_step_all(batch));
    for (size_t i = 0; i < 4; i++) {
        const struct farmer_result *result = farmer_batch_result(batch, i);
        ck_assert(result->truncated == was_there[i] && !result->fault == !was_there[i]);
        ck_assert_double_eq(probe_of(result)->steps, was_there[i] ? 1 : 2);
        ck_assert_msg(!result->fault ||
                          (strstr(result->fault, lost) && strstr(result->fault, cause)),
                      "%s", result->fault);
    }
    ck_assert_uint_eq(fleet_envs_on(batch, lost), 0);
    ASSERT_OK(fleet_step_all(batch));
    ASSERT_OK(fleet_step_all(batch));
    for (size_t i = 0; i < 4; i++)
        ck_assert_double_eq(probe_of(farmer_batch_result(batch, i))->steps, was_there[i] ? 1 : 4);
}

static void span_two_farms(bool keyed, const char *lease_ttl)
{
    fleet_use_key(keyed);
    struct test_farm *other = fleet_farm(4, "30s");
    farm = fleet_farm(2, lease_ttl);
    farmer = fleet_open(temp_file(
        "farms.json", test_format("[\"%s\", [\"%s\", 2]]", farm->address, other->address)));
    batch = fleet_batch(farmer, 4);
    ASSERT_OK(fleet_step_all(batch));
    temp_file("farms.json", FLEET_LIST(farm->address, other->address));
    ASSERT_OK(farmer_reload(farmer, &client_error));
}

START_TEST(a_silent_farms_envs_move_after_a_lease_life)
{
    span_two_farms(_i, SHORT_TTL);
    kill(farm->pid, SIGSTOP);
    expect_move(farm->address, "silent for 1.5 s");
    kill(farm->pid, SIGCONT);
    WAIT_UNTIL(fleet_count(farm, "free") == 2);
}
END_TEST

START_TEST(a_dead_farms_envs_move_at_once)
{
    span_two_farms(_i, "1h");
    test_farm_kill(farm);
    expect_move(farm->address, "refuses connections");
}
END_TEST

START_TEST(with_no_room_to_move_the_call_says_so_and_the_next_one_tries_again)
{
    fleet_use_key(_i);
    farm = fleet_farm(1, "30s");
    farmer = fleet_open(FLEET_LIST(farm->address));
    ASSERT_OK(farmer_batch_acquire(farmer, "probe", 1, 1, NULL, &batch, &client_error));
    ASSERT_OK(farmer_batch_reset(batch, NULL, NULL, NULL, &client_error));
    test_farm_kill(farm);
    ASSERT_FAILS(fleet_step_all(batch), FARM_EUNREACHABLE, "has no replacement");
    ck_assert_ptr_nonnull(strstr(client_error.message, "within 1 s"));
    fleet_restart(farm);
    ASSERT_OK(fleet_step_all(batch));
    ck_assert_ptr_nonnull(farmer_batch_result(batch, 0)->fault);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Connections");
    TCase *tests = tcase_create("connections");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_loop_test(tests, a_step_that_is_cut_at_any_byte_runs_exactly_once, 0, 2);
    tcase_add_loop_test(tests, a_redial_that_is_cut_in_its_greeting_is_made_again, 0, 2);
    tcase_add_loop_test(tests, an_acquire_that_is_cut_anywhere_leaves_no_slot_behind, 0, 2);
    tcase_add_loop_test(tests, a_data_connection_that_dies_in_silence_is_replaced, 0, 4);
    tcase_add_loop_test(tests, a_control_connection_that_dies_in_silence_costs_no_lease, 0, 2);
    tcase_add_loop_test(tests, a_step_that_outlasts_the_lease_life_runs_once, 0, 2);
    tcase_add_loop_test(tests, a_restarted_farm_is_recognised_at_once, 0, 2);
    tcase_add_loop_test(tests, a_silent_farms_envs_move_after_a_lease_life, 0, 2);
    tcase_add_loop_test(tests, a_dead_farms_envs_move_at_once, 0, 2);
    tcase_add_loop_test(tests, with_no_room_to_move_the_call_says_so_and_the_next_one_tries_again,
                        0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
