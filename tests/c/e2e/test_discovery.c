/* A farmer whose list names folders and DNS names, with farms that come and go. */
#include <stdio.h>
#include <unistd.h>

#include "common/config/registry.h"
#include "common/net/key.h"
#include "tests/c/support/fleet.h"
#include "tests/c/support/netns.h"
#include "tests/c/support/rig.h"

#define BY_NAME "{\"dns\": \"farms.test\", \"port\": 7000}"

static const char *folder(void)
{
    return temp_path("farms");
}

static struct test_farm *register_farm(int capacity)
{
    return rig_farm(capacity, ARGS("--register", folder(), "--lease-ttl=1s"));
}

static void forge_entry(const char *name, uint16_t port, const char *only_on)
{
    struct registry_entry entry = {.address = {"127.0.0.1", port}, .life = REGISTRY_LONGEST_LIFE};

    span_copy_text(span_of_text(only_on), entry.only_on, sizeof entry.only_on);
    ASSERT_OK(registry_write(folder(), name, &entry, &client_error));
}

static const char *status_within(const char *timeout)
{
    char *json;

    ASSERT_OK(
        farmer_ask(rig.farmer, "status", OPTIONS({"timeout", timeout}), &json, &client_error));
    const char *copy = test_format("%s", json);
    free(json);
    return copy;
}

static bool is_listed(const char *address)
{
    return strstr(status_within("200ms"), test_format("\"%s\"", address)) != NULL;
}

static void step_until_all_are_on(const struct test_farm *farm)
{
    WAIT_UNTIL(rig_step() == FARM_OK && fleet_envs_on(rig.batch, farm->address) == rig.count);
}

START_TEST(a_single_try_finds_the_farms_that_are_there)
{
    struct test_farm *first = register_farm(2), *second = register_farm(2);
    const char *const lists[] = {folder(), test_format("{\"dir\": \"%s\"}", folder()),
                                 temp_file("list.json", "[{\"dir\": \"farms\"}]")};

    rig_open_list(lists[_i]);
    ASSERT_OK(rig_acquire(4, 0, NULL));
    ck_assert_uint_eq(fleet_envs_on(rig.batch, first->address), 2);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, second->address), 2);
    ASSERT_OK(rig_reset());
    ASSERT_OK(rig_step());
}
END_TEST

START_TEST(a_trainer_that_starts_first_waits_for_enough_farms)
{
    struct fleet_waiter waiter;

    rig_open_list(folder());
    ASSERT_FAILS(rig_acquire(3, 0, NULL), FARM_EUNREACHABLE, "farms: there is no such folder yet");
    struct test_farm *first = register_farm(2);
    ASSERT_OK(farmer_reload(rig.farmer, &client_error));
    ASSERT_FAILS(rig_acquire(3, 0, NULL), FARM_EFULL, "room for only 2");

    fleet_begin_waiting(&waiter, rig.farmer, 3);
    struct test_farm *second = register_farm(1);
    rig.batch = fleet_finish_waiting(&waiter);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, first->address), 2);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, second->address), 1);
}
END_TEST

START_TEST(a_list_that_is_growing_is_waited_for)
{
    const char *shape = "{\"growing\": %s, \"farms\": [[\"%s\", %d]]}";
    const char *address = rig_farm(2, NULL)->address;
    struct fleet_waiter waiter;

    rig_open_list(temp_file("list.json", test_format(shape, "false", address, 1)));
    ASSERT_FAILS(rig_acquire(2, 0, NULL), FARM_ENOFIT, "can never fit");
    temp_file("list.json", "{\"growing\": true, \"farms\": []}");
    ASSERT_FAILS(rig_acquire(2, 0, NULL), FARM_EUNREACHABLE, "it has no farms yet");
    temp_file("list.json", test_format(shape, "true", address, 1));
    ASSERT_FAILS(rig_acquire(2, 0.1, NULL), FARM_EFULL, "within 0.1 s");
    ASSERT_FAILS(farmer_batch_acquire(rig.farmer, "absent", 1, FARMER_FOREVER, NULL, &rig.batch,
                                      &client_error),
                 FARM_ENOENV, "absent");

    fleet_begin_waiting(&waiter, rig.farmer, 2);
    temp_file("list.json", test_format(shape, "true", address, 2));
    rig.batch = fleet_finish_waiting(&waiter);
}
END_TEST

START_TEST(a_farm_that_joins_later_replaces_a_lost_one)
{
    struct test_farm *first = register_farm(2);

    rig_open_list(folder());
    rig_begin(2, NULL);
    test_farm_kill(first);
    step_until_all_are_on(register_farm(2));
    WAIT_UNTIL(!is_listed(first->address));
}
END_TEST

START_TEST(a_trainer_clears_the_entry_of_a_dead_farm)
{
    test_farm_kill(register_farm(1));
    rig_open_list(folder());
    WAIT_UNTIL(rmdir(folder()) == 0);
}
END_TEST

START_TEST(leases_outlast_the_folder)
{
    struct test_farm *farm = rig_farm(2, ARGS("--register", folder(), "--lease-ttl=5m"));

    rig_open_list(folder());
    rig_begin(2, NULL);
    ck_assert_int_eq(rename(folder(), temp_path("moved")), 0);
    temp_file("farms", "in the way");
    WAIT_UNTIL(strstr(rig_warnings(), "cannot read the folder"));
    ASSERT_OK(rig_step());
    ck_assert_double_eq(rig_probe(1)->steps, 1);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, farm->address), 2);
}
END_TEST

START_TEST(stale_entries_stand_in_nobodys_way)
{
    struct test_farm *gone = rig_farm(1, NULL);
    struct fleet_waiter waiter;

    ASSERT_OK(key_generate(temp_path("other.key"), &client_error));
    struct test_farm *stranger =
        test_farm_start(ARGS("--env=cartpole", "--key-file", temp_path("other.key")));
    forge_entry("port-taken.farm", stranger->port, "");
    rig_open_list(folder());
    ASSERT_FAILS(rig_acquire(1, 0, NULL), FARM_EDENIED, "key");

    fleet_begin_waiting(&waiter, rig.farmer, 2);
    WAIT_UNTIL(strstr(rig_warnings(), "waiting for more farms"));
    ASSERT_SAYS(rig_warnings(), "key");
    test_farm_kill(gone);
    forge_entry("gone.farm", gone->port, "");
    struct test_farm *farm = register_farm(2);
    rig.batch = fleet_finish_waiting(&waiter);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, farm->address), 2);
}
END_TEST

START_TEST(an_address_that_refused_is_asked_again)
{
    struct fleet_waiter waiter;

    netns_enter();
    struct test_farm *stranger = test_farm_start(ARGS("--env=cartpole", "--listen=127.0.0.1:7000"));
    forge_entry("a.farm", 7000, "");
    rig_open_list(folder());
    fleet_begin_waiting(&waiter, rig.farmer, 1);
    WAIT_UNTIL(strstr(rig_warnings(), "waiting for more farms"));
    test_farm_kill(stranger);
    rig_farm(1, ARGS("--listen=127.0.0.1:7000"));
    rig.batch = fleet_finish_waiting(&waiter);
}
END_TEST

START_TEST(another_hosts_loopback_is_never_dialled)
{
    forge_entry("a.farm", rig_farm(1, NULL)->port, "elsewhere");
    rig_open_list(folder());
    ASSERT_FAILS(rig_acquire(1, 0, NULL), FARM_EUNREACHABLE,
                 "a farm on elsewhere listens only on its loopback");
}
END_TEST

START_TEST(a_folders_capacity_is_for_each_farm_and_a_host_entry_overrides_it)
{
    struct test_farm *shunned = register_farm(4), *first = register_farm(4);

    register_farm(4);
    rig_open_list(test_format("[{\"dir\": \"%s\", \"capacity\": 2}, [\"%s\", 0]]", folder(),
                              shunned->address));
    ASSERT_FAILS(rig_acquire(5, 0, NULL), FARM_EFULL, "the capacity in your list allows 2 more");
    rig_begin(4, NULL);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, shunned->address), 0);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, first->address), 2);
}
END_TEST

START_TEST(a_list_can_gain_and_lose_a_folder)
{
    struct test_farm *farm = register_farm(1);

    rig_open_list(temp_file("list.json", "[{\"dir\": \"none\"}]"));
    temp_file("list.json", "[{\"dir\": \"farms\"}, {\"dir\": \"none\"}]");
    ASSERT_OK(farmer_reload(rig.farmer, &client_error));
    ASSERT_SAYS(status_within("10s"), farm->address);
    temp_file("list.json", "[{\"dir\": \"none\"}]");
    WAIT_UNTIL(!is_listed(farm->address));
}
END_TEST

START_TEST(relative_paths_outlast_a_change_of_folder)
{
    struct test_farm *farm = register_farm(1);

    ck_assert_int_eq(chdir(temp_dir()), 0);
    rig_open_list("farms");
    ck_assert_int_eq(chdir("/"), 0);
    ASSERT_OK(farmer_reload(rig.farmer, &client_error));
    ASSERT_SAYS(status_within("10s"), farm->address);
}
END_TEST

/* ---- DNS ---- */

static struct test_farm *farm_at(const char *host)
{
    return rig_farm(2, ARGS("--listen", test_format("%s:7000", host)));
}

START_TEST(a_name_stands_for_every_address)
{
    const char *hosts[21] = {0};

    netns_enter();
    for (int i = 0; i < 20; i++)
        hosts[i] = test_format("127.0.0.%d", i + 2);
    struct test_farm *first = farm_at(hosts[0]), *last = farm_at(hosts[19]);
    netns_answer(hosts);
    rig_open_list(BY_NAME);
    rig_begin(4, NULL);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, first->address), 2);
    ck_assert_uint_eq(fleet_envs_on(rig.batch, last->address), 2);
}
END_TEST

START_TEST(a_name_is_looked_up_again_as_time_passes)
{
    netns_enter();
    struct test_farm *first = farm_at("127.0.0.2"), *second = farm_at("127.0.0.3");
    rig_open_list(BY_NAME);
    ASSERT_FAILS(rig_acquire(2, 0, NULL), FARM_EUNREACHABLE,
                 "farms.test:7000: the name has no address");

    netns_answer(ARGS("127.0.0.2"));
    rig_begin(2, NULL);
    test_farm_kill(first);
    netns_answer(ARGS("127.0.0.3"));
    step_until_all_are_on(second);
    ck_assert(!is_listed(first->address));
}
END_TEST

static const char *status_of(const char *farm)
{
    char *json;

    ASSERT_OK(farmer_ask(rig.farmer, "status", OPTIONS({"farm", farm}), &json, &client_error));
    const char *copy = test_format("%s", json);
    free(json);
    return copy;
}

START_TEST(a_found_farm_can_be_asked_after_by_its_hosts_name_and_once_it_has_left)
{
    netns_enter();
    struct test_farm *farm = rig_farm(1, ARGS("--listen=127.0.0.2:0", "--register", folder()));
    register_farm(1);
    netns_answer(ARGS("127.0.0.2"));
    rig_open_list(folder());
    ASSERT_SAYS(status_of("node7"), farm->address);

    ck_assert_int_eq(test_farm_stop(farm), 0);
    WAIT_UNTIL(!is_listed(farm->address));
    ASSERT_SAYS(status_of(farm->address), "unreachable");
    char *json;
    ASSERT_FAILS(
        farmer_ask(rig.farmer, "status", OPTIONS({"farm", "127.0.0.9"}), &json, &client_error),
        FARM_EINVAL, "the list has no farm");
}
END_TEST

START_TEST(a_resolver_that_fails_leaves_the_farms_in_use)
{
    netns_enter();
    farm_at("127.0.0.2");
    netns_answer(ARGS("127.0.0.2"));
    rig_open_list(BY_NAME);
    rig_begin(1, NULL);
    netns_answer_with_failure();
    ASSERT_OK(farmer_reload(rig.farmer, &client_error));
    ASSERT_SAYS(status_within("10s"), "cannot look it up");
    rig_begin(2, NULL);
}
END_TEST

/* The resolver would wait for as long as the whole test may take. */
START_TEST(a_resolver_that_hangs_holds_up_nothing)
{
    netns_enter();
    struct test_farm *first = farm_at("127.0.0.2");
    netns_stall();
    rig_open_list(
        test_format("[" BY_NAME ", {\"dir\": \"%s\"}, \"%s\"]", folder(), first->address));
    WAIT_UNTIL(netns_questions() > 0);
    for (int i = 0; i < 3; i++)
        ASSERT_OK(farmer_reload(rig.farmer, &client_error));

    rig_begin(2, NULL);
    ASSERT_SAYS(status_within("200ms"), "the resolver has not answered yet");
    test_farm_kill(first);
    step_until_all_are_on(register_farm(2));
    rig_release();
    farmer_close(rig.farmer);
    rig.farmer = NULL;
    ck_assert_uint_le(netns_questions(), 2); /* One look-up, for IPv4 and IPv6. */
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_single_try_finds_the_farms_that_are_there, 0, 3);
    tcase_add_test(tests, a_trainer_that_starts_first_waits_for_enough_farms);
    tcase_add_test(tests, stale_entries_stand_in_nobodys_way);
    tcase_add_test(tests, an_address_that_refused_is_asked_again);
    tcase_add_test(tests, a_found_farm_can_be_asked_after_by_its_hosts_name_and_once_it_has_left);
    tcase_add_test(tests, a_list_that_is_growing_is_waited_for);
    tcase_add_test(tests, a_name_stands_for_every_address);
    tcase_add_test(tests, a_farm_that_joins_later_replaces_a_lost_one);
    tcase_add_test(tests, a_trainer_clears_the_entry_of_a_dead_farm);
    tcase_add_test(tests, leases_outlast_the_folder);
    tcase_add_test(tests, another_hosts_loopback_is_never_dialled);
    tcase_add_test(tests, a_folders_capacity_is_for_each_farm_and_a_host_entry_overrides_it);
    tcase_add_test(tests, a_list_can_gain_and_lose_a_folder);
    tcase_add_test(tests, relative_paths_outlast_a_change_of_folder);
    tcase_add_test(tests, a_name_is_looked_up_again_as_time_passes);
    tcase_add_test(tests, a_resolver_that_fails_leaves_the_farms_in_use);
    tcase_add_test(tests, a_resolver_that_hangs_holds_up_nothing);
}

Suite *test_suite(void)
{
    return rig_suite("discovery", add_tests);
}
