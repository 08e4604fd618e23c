/* A farm list that changes under a running farmer. */
#include <stdio.h>
#include <unistd.h>

#include "tests/c/support/fleet.h"

static struct test_farm *old_farm, *new_farm;
static struct farmer *farmer;
static struct farmer_lease *lease;
static const char *path;
static atomic_int complaints;

static void count_complaints(void *context, enum farmer_log_level level, const char *message)
{
    (void)context;
    complaints += level == FARMER_LOG_WARNING && strstr(message, "stays in force") &&
                  strstr(message, "farms.json");
}

static void start(void)
{
    old_farm = fleet_farm(2, "30s");
    new_farm = fleet_farm(2, "30s");
    path = temp_file("farms.json", FLEET_LIST(old_farm->address));
    farmer = fleet_open(path);
    farmer_set_logger(farmer, FARMER_LOG_WARNING, count_complaints, NULL);
    lease = fleet_lease(farmer);
}

static void finish(void)
{
    farmer_release(lease);
    farmer_close(farmer);
}

static void expect_leases_from(const struct test_farm *farm)
{
    for (int round = 0; round < 12; round++) {
        struct farmer_lease *next = fleet_lease(farmer);
        ck_assert_str_eq(farmer_lease_farm(next), farm->address);
        farmer_release(next);
    }
}

START_TEST(a_removed_farm_keeps_its_leases_and_gets_no_new_ones)
{
    fleet_count_to(lease, 1);
    temp_file("farms.json", FLEET_LIST(new_farm->address));
    ASSERT_OK(farmer_reload(farmer, &client_error));
    expect_leases_from(new_farm);
    fleet_count_to(lease, 2);

    farmer_release(lease);
    lease = NULL;
    WAIT_UNTIL(fleet_count(old_farm, "leased") == 0);
}
END_TEST

START_TEST(a_removed_farm_still_gets_heartbeats)
{
    struct test_farm *hasty = fleet_farm(1, "1.5s");

    farmer_release(lease);
    temp_file("farms.json", FLEET_LIST(hasty->address));
    lease = fleet_lease(farmer);
    ck_assert_str_eq(farmer_lease_farm(lease), hasty->address);
    temp_file("farms.json", "[]");
    ASSERT_OK(farmer_reload(farmer, &client_error));
    usleep(2200 * 1000);
    fleet_count_to(lease, 1);
}
END_TEST

START_TEST(a_waiting_acquire_finds_a_farm_that_is_added_to_the_file)
{
    struct fleet_waiter waiter;

    fleet_begin_waiting(&waiter, farmer, 2);
    WAIT_UNTIL(fleet_count(old_farm, "waiting") == 1);
    FILE *file = fopen(path, "we"); /* In place, as some editors do. */
    ck_assert_ptr_nonnull(file);
    fputs(FLEET_LIST(old_farm->address, new_farm->address), file);
    fclose(file);

    struct farmer_batch *batch = fleet_finish_waiting(&waiter);
    ck_assert_uint_ge(fleet_envs_on(batch, new_farm->address), 1);
    farmer_batch_release(batch);
}
END_TEST

START_TEST(a_broken_list_is_logged_and_the_old_one_stays_in_force)
{
    const char *broken[] = {"", test_format("[\"%s\", \"127.0", new_farm->address),
                            test_format("[\"%s\", {\"hots\": 1}]", new_farm->address), NULL};

    if (broken[_i])
        temp_file("farms.json", broken[_i]);
    else
        unlink(path);
    WAIT_UNTIL(complaints);
    ASSERT_FAILS(farmer_reload(farmer, &client_error), FARM_ECONFIG, "farms.json");
    expect_leases_from(old_farm);
    ck_assert_int_eq(complaints, 1);

    temp_file("farms.json", FLEET_LIST(new_farm->address));
    expect_leases_from(new_farm);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Reloading");
    TCase *tests = tcase_create("reloading");
    tcase_add_checked_fixture(tests, start, finish);
    tcase_add_test(tests, a_removed_farm_keeps_its_leases_and_gets_no_new_ones);
    tcase_add_test(tests, a_removed_farm_still_gets_heartbeats);
    tcase_add_test(tests, a_waiting_acquire_finds_a_farm_that_is_added_to_the_file);
    tcase_add_loop_test(tests, a_broken_list_is_logged_and_the_old_one_stays_in_force, 0, 4);
    suite_add_tcase(suite, tests);
    return suite;
}
