/* How workers start, wait and end: process trees, the limit on starts, spares and reuse. */
#include "tests/c/support/rig.h"

struct tree {
    pid_t template, guardian, worker, child;
};

/* The child is in a session of its own. */
static struct tree grow_tree(size_t index)
{
    struct tree tree = {.worker = rig_pid(index)};

    ASSERT_OK(rig_command(index, PROBE_CHILD, 0));
    tree.child = (pid_t)rig_info(index, "child");
    tree.guardian = process_parent(tree.worker);
    tree.template = process_parent(tree.guardian);
    ck_assert(process_is_alive(tree.child));
    return tree;
}

static void await_end_of(const struct tree *tree)
{
    WAIT_UNTIL(!process_is_alive(tree->worker));
    WAIT_UNTIL(!process_is_alive(tree->child));
    WAIT_UNTIL(!process_is_alive(tree->guardian));
}

static void get_stuck(pid_t worker)
{
    struct probe_action hang = {0, PROBE_HANG};
    const char *status = test_format("/proc/%d/status", worker);

    ASSERT_OK(farmer_batch_send(rig.batch, (size_t[]){0}, 1, &hang, sizeof hang, &client_error));
    WAIT_UNTIL(!strstr(file_text(status), "SigBlk:\t0000000000000000"));
}

enum ending { RELEASED, CRASHED, RECYCLED, RELEASED_WHILE_STUCK };

START_TEST(the_whole_tree_has_ended_before_the_slots_next_env_runs)
{
    rig_start(1, ARGS("--close-timeout", "0.3"));
    rig_begin(1, OPTIONS({"recycle_steps", _i == RECYCLED ? "1" : NULL}));
    struct tree tree = grow_tree(0);

    if (_i == RELEASED_WHILE_STUCK)
        get_stuck(tree.worker);
    if (_i == CRASHED)
        ASSERT_OK(rig_command(0, PROBE_CRASH, 0));
    else if (_i == RECYCLED)
        ASSERT_OK(rig_reset());
    else
        rig_begin(1, NULL);
    ck_assert(!process_is_alive(tree.worker) && !process_is_alive(tree.child));
    await_end_of(&tree);
}
END_TEST

START_TEST(the_whole_tree_ends_with_the_farm_though_the_env_is_stuck)
{
    struct test_farm *farm = rig_start(1, ARGS("--close-timeout", "0.3"));
    rig_begin(1, NULL);
    struct tree tree = grow_tree(0);

    get_stuck(tree.worker);
    if (_i) {
        test_farm_kill(farm);
    } else {
        ck_assert_int_eq(test_farm_stop(farm), 0);
        ck_assert(!process_is_alive(tree.worker) && !process_is_alive(tree.child));
    }
    await_end_of(&tree);
    WAIT_UNTIL(!process_is_alive(tree.template));
}
END_TEST

START_TEST(a_killed_template_costs_no_env_and_is_started_again)
{
    struct test_farm *farm = rig_start(2, NULL);
    rig_begin(2, NULL);
    struct tree tree = grow_tree(0);

    process_kill(tree.template);
    ASSERT_OK(rig_command(1, PROBE_CRASH, 0));
    ASSERT_OK(rig_step());
    ck_assert(rig_probe(0)->steps == 3 && process_is_alive(tree.child));
    ck_assert(!rig_result(1)->fault && rig_probe(1)->all_steps == 0);

    test_farm_kill(farm);
    await_end_of(&tree);
}
END_TEST

START_TEST(a_killed_guardian_takes_its_own_tree_with_it_and_no_other)
{
    rig_start(2, NULL);
    rig_begin(2, NULL);
    struct tree lost = grow_tree(0);
    struct tree other = grow_tree(1);

    if (_i) /* Then the other guardian is the farm's child, as the orphans will be. */
        process_kill(lost.template);
    process_kill(lost.guardian);
    await_end_of(&lost);
    ASSERT_OK(rig_step());
    ASSERT_SAYS(rig_result(0)->fault, "lost its guardian");
    ASSERT_OK(rig_step());
    ck_assert(!rig_result(0)->fault && rig_probe(1)->steps == 4 && process_is_alive(other.child));
}
END_TEST

START_TEST(ports_are_unique_across_the_farms_of_a_host)
{
    rig_open(rig_farm(3, NULL), rig_farm(3, NULL));
    rig_begin(6, OPTIONS({"envs_per_worker", "2"}));
    for (size_t i = 0; i < 6; i++)
        rig.actions[i].command = PROBE_REPORT;

    ASSERT_OK(rig_step());
    for (size_t i = 0; i < 6; i++) {
        for (size_t j = 0; j < i; j++) {
            double apart = rig_info(i, "port") - rig_info(j, "port");
            ck_assert(apart >= 16 || apart <= -16);
            ck_assert(rig_probe(i)->slot != rig_probe(j)->slot ||
                      strcmp(farmer_batch_farm(rig.batch, i), farmer_batch_farm(rig.batch, j)) !=
                          0);
        }
    }
}
END_TEST

static size_t most_at_once;

/* Watches constructors that hang. When two have been seen for a while, it lets the rest pass. */
static bool watch_starts(void *farm)
{
    static int looks;
    pid_t pids[RIG_MOST_ENVS];
    size_t count = rig_workers(farm, pids);

    if (looks == 3 || count < 2)
        return false;
    most_at_once = count > most_at_once ? count : most_at_once;
    if (++looks < 3)
        return false;
    rig_disarm();
    while (count)
        kill(pids[--count], SIGKILL);
    return false;
}

START_TEST(no_more_envs_are_built_at_once_than_the_operator_allows)
{
    struct test_farm *farm = rig_start(5, ARGS("--max-starts", "2"));
    farmer_set_interrupt(rig.farmer, watch_starts, farm);
    rig_arm();

    rig_begin(5, OPTIONS({"env_kwargs", rig_trap("on_create", "hang", 0)}));
    ck_assert_uint_eq(most_at_once, 2);
    ck_assert_uint_eq(rig_workers(farm, NULL), 5);
}
END_TEST

/* The one worker of the farm that runs no env of the batch. */
static pid_t find_spare(const struct test_farm *farm)
{
    pid_t pids[RIG_MOST_ENVS];

    for (size_t left = rig_workers(farm, pids); left--;) {
        if (pids[left] != rig_pid(0) && pids[left] != rig_pid(1))
            return pids[left];
    }
    return 0;
}

START_TEST(a_spare_takes_over_while_no_constructor_can_finish)
{
    struct test_farm *farm = rig_start(3, NULL);
    rig_begin(2, OPTIONS({"spares", "1"}, {"autoreset", "same_step"},
                         {"env_kwargs", rig_trap("on_create", "hang", 0)}));
    pid_t spare = find_spare(farm);

    rig_arm();
    ASSERT_OK(rig_command(0, PROBE_CRASH, 0));
    ck_assert(rig_result(0)->fault && rig_pid(0) == spare);
    WAIT_UNTIL(rig_step() == FARM_OK && find_spare(farm));
    ASSERT_OK(rig_step());
    ck_assert_double_eq(rig_probe(1)->steps, rig_probe(0)->steps + 1);
}
END_TEST

START_TEST(a_spare_that_has_died_is_passed_over)
{
    struct test_farm *farm = rig_start(3, NULL);
    rig_begin(2, OPTIONS({"spares", "1"}, {"autoreset", "same_step"}));

    process_kill(find_spare(farm));
    ASSERT_OK(rig_command(0, PROBE_CRASH, 0));
    ASSERT_SAYS(rig_result(0)->fault, "SIGSEGV");
    WAIT_UNTIL(rig_step() == FARM_OK && find_spare(farm));
    ck_assert(!rig_result(0)->fault && !rig_result(1)->fault);
}
END_TEST

/* Leases an env, resets it, releases it, and returns its worker. */
static pid_t visit(struct farmer *farmer, const char *reuse, const char *kwargs)
{
    const struct farmer_result *result;
    struct farmer_lease *lease;

    ASSERT_OK(farmer_acquire(farmer, "probe", 20, OPTIONS({"reuse", reuse}, {"env_kwargs", kwargs}),
                             &lease, &client_error));
    ASSERT_OK(farmer_reset(lease, NULL, NULL, &result, &client_error));
    pid_t pid = (pid_t)probe_of(result)->pid;
    farmer_release(lease);
    return pid;
}

START_TEST(reuse_gives_a_holder_its_warm_env_at_once)
{
    rig_start(_i ? 4 : 1, NULL);
    pid_t warm = visit(rig.farmer, "true", NULL);

    for (int i = 0; i < 20; i++)
        ck_assert_int_eq(visit(rig.farmer, "true", NULL), warm);
}
END_TEST

START_TEST(a_warm_env_is_only_for_the_same_holder_and_kwargs_and_on_request)
{
    struct test_farm *farm = rig_start(8, NULL);
    struct farmer *other = rig_farmer(farm, NULL);
    pid_t warm = visit(rig.farmer, "true", NULL);

    ck_assert_int_ne(visit(rig.farmer, "true", "{\"episode_length\": 9}"), warm);
    ck_assert_int_ne(visit(rig.farmer, "false", NULL), warm);
    ck_assert_int_ne(visit(other, "true", NULL), warm);
    ck_assert_int_eq(visit(rig.farmer, "true", NULL), warm);
    farmer_close(other);

    farmer_close(rig.farmer);
    rig.farmer = NULL;
    WAIT_UNTIL(rig_workers(farm, NULL) == 0);
}
END_TEST

START_TEST(a_warm_env_gives_way_to_another_holder)
{
    struct farmer *other = rig_farmer(rig_start(1, NULL), NULL);
    pid_t warm = visit(rig.farmer, "true", NULL);

    ck_assert_int_ne(visit(other, "true", NULL), warm);
    ck_assert(!process_is_alive(warm));
    farmer_close(other);
}
END_TEST

START_TEST(a_warm_env_that_has_died_is_built_anew)
{
    rig_start(1, NULL);
    pid_t warm = visit(rig.farmer, "true", NULL);

    process_kill(warm);
    ck_assert_int_ne(visit(rig.farmer, "true", NULL), warm);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_whole_tree_has_ended_before_the_slots_next_env_runs, RELEASED,
                        RELEASED_WHILE_STUCK + 1);
    tcase_add_loop_test(tests, the_whole_tree_ends_with_the_farm_though_the_env_is_stuck, 0, 2);
    tcase_add_test(tests, a_killed_template_costs_no_env_and_is_started_again);
    tcase_add_loop_test(tests, a_killed_guardian_takes_its_own_tree_with_it_and_no_other, 0, 2);
    tcase_add_test(tests, ports_are_unique_across_the_farms_of_a_host);
    tcase_add_test(tests, no_more_envs_are_built_at_once_than_the_operator_allows);
    tcase_add_test(tests, a_spare_takes_over_while_no_constructor_can_finish);
    tcase_add_test(tests, a_spare_that_has_died_is_passed_over);
    tcase_add_loop_test(tests, reuse_gives_a_holder_its_warm_env_at_once, 0, 2);
    tcase_add_test(tests, a_warm_env_is_only_for_the_same_holder_and_kwargs_and_on_request);
    tcase_add_test(tests, a_warm_env_gives_way_to_another_holder);
    tcase_add_test(tests, a_warm_env_that_has_died_is_built_anew);
}

Suite *test_suite(void)
{
    return rig_suite("workers' lives", add_tests);
}
