/* Workers that crash, exit, hang or cannot start, and what their holder is told. */
#include "tests/c/support/rig.h"

#define DEADLINE "0.5"
#define OVERRAN(op) "overran the " op " deadline of " DEADLINE " s"

/* The loop tests go through these twice: with a worker for each env, and with one for both. */
static const struct death {
    const char *name;
    enum probe_command command;
    const char *cause;
    const char *last_words;
} deaths[] = {
    {"crash", PROBE_CRASH, "killed by signal 11 (SIGSEGV)", "probe: crash in"},
    {"exit", PROBE_EXIT, "exited with code 7", "probe: exit in"},
    {"fault", PROBE_FAULT, "the env reported a fault", "probe fault in"},
    {"hang", PROBE_HANG, "deadline of " DEADLINE " s", "probe: hang in"},
};

#define DEATH (&deaths[_i / 2])
#define PACKED (_i % 2 == 1)
#define PACKING                                                                                    \
    {                                                                                              \
        "envs_per_worker", PACKED ? "2" : "1"                                                      \
    }

static const char *deadline_for(const struct death *death)
{
    return death->command == PROBE_HANG ? DEADLINE : NULL;
}

static void assert_told(const char *message, const struct test_farm *farm,
                        const struct death *death, const char *where)
{
    ASSERT_SAYS(message, test_format("%s: slot ", farm->address));
    ASSERT_SAYS(message, death->cause);
    ASSERT_SAYS(message, test_format("%s %s", death->last_words, where));
}

START_TEST(a_death_in_a_step_is_explained_and_the_worker_replaced)
{
    struct test_farm *farm = rig_start(2, NULL);
    rig_begin(2, OPTIONS(PACKING, {"step_timeout", deadline_for(DEATH)}));
    pid_t dead = rig_pid(1);
    double slot = rig_probe(1)->slot;

    ASSERT_OK(rig_command(1, DEATH->command, 7));
    assert_told(rig_result(1)->fault, farm, DEATH, "step");
    ASSERT_SAYS(rig_result(1)->fault, test_format("slot %g: its worker", slot));
    ASSERT_SAYS(rig_result(1)->fault, "the step may have run");
    assert_told(rig_warnings(), farm, DEATH, "step");
    ASSERT_SAYS(test_farm_log(farm), DEATH->cause);
    ck_assert(!process_is_alive(dead));

    /* A reported fault comes with the neighbour's answer, so that one hears of it a step later. */
    if (PACKED && !rig_result(0)->fault)
        ASSERT_OK(rig_step());
    if (PACKED)
        ASSERT_SAYS(rig_result(0)->fault, test_format("(in slot %g, which shares it)", slot));
    else
        ck_assert(!rig_result(0)->fault && rig_probe(0)->steps == 1);

    ASSERT_OK(rig_step());
    ck_assert(!rig_result(0)->fault && !rig_result(1)->fault);
    ck_assert(rig_pid(1) != dead && process_is_alive(rig_pid(1)));
}
END_TEST

START_TEST(a_death_in_a_reset_is_explained)
{
    struct test_farm *farm = rig_start(2, NULL);
    rig_begin(2, OPTIONS(PACKING, {"on_fault", "raise"}, {"reset_timeout", deadline_for(DEATH)},
                         {"env_kwargs", rig_trap("on_reset", DEATH->name, 7)}));
    pid_t dead = rig_pid(1);

    rig_arm();
    ASSERT_FAILS(rig_reset_one(1), FARM_EFAULT, "the reset may have run");
    assert_told(client_error.message, farm, DEATH, "reset");
    ck_assert(!process_is_alive(dead));

    rig_disarm();
    ASSERT_OK(rig_reset());
    ASSERT_OK(rig_step());
}
END_TEST

START_TEST(a_death_in_a_constructor_is_explained_and_it_is_tried_again)
{
    struct test_farm *farm = rig_start(2, NULL);
    rig.on_warning = rig_disarm;
    rig_arm();
    rig_begin(2, OPTIONS(PACKING, {"construct_timeout", deadline_for(DEATH)},
                         {"env_kwargs", rig_trap("on_create", DEATH->name, 7)}));

    assert_told(rig_warnings(), farm, DEATH, "create");
    ASSERT_SAYS(rig_warnings(), "the env was being built");
    ASSERT_OK(rig_step());
}
END_TEST

START_TEST(a_death_in_a_close_costs_no_slot)
{
    struct test_farm *farm = rig_start(2, ARGS("--close-timeout", DEADLINE));
    rig_begin(2, OPTIONS(PACKING, {"env_kwargs", rig_trap("on_destroy", DEATH->name, 7)}));
    pid_t old[] = {rig_pid(0), rig_pid(1)};

    rig_arm();
    rig_begin(2, NULL);
    ck_assert(!process_is_alive(old[0]) && !process_is_alive(old[1]));
    if (DEATH->command == PROBE_HANG) {
        WAIT_UNTIL(strstr(test_farm_log(farm), OVERRAN("close")));
        ASSERT_SAYS(test_farm_log(farm), "probe: hang in destroy");
    }
}
END_TEST

START_TEST(a_holder_cannot_lengthen_the_operators_deadline)
{
    rig_start(1, ARGS("--step-timeout", DEADLINE));
    rig_begin(1, OPTIONS({"step_timeout", "1h"}));
    double began = test_seconds();

    ASSERT_OK(rig_command(0, PROBE_HANG, 0));
    ASSERT_SAYS(rig_result(0)->fault, OVERRAN("step"));
    ck_assert_double_ge(test_seconds() - began, 0.5);
}
END_TEST

START_TEST(each_env_of_a_packed_worker_has_a_deadline_of_its_own)
{
    rig_start(8, NULL);
    rig_begin(8, OPTIONS({"envs_per_worker", "8"}, {"step_timeout", DEADLINE}));
    for (size_t i = 0; i < 8; i++)
        rig.actions[i] = (struct probe_action){100, PROBE_SLEEP};

    ASSERT_OK(rig_step());
    for (size_t i = 0; i < 8; i++)
        ck_assert(!rig_result(i)->fault && rig_probe(i)->steps == 1 && rig_pid(i) == rig_pid(0));
}
END_TEST

START_TEST(a_stopped_worker_is_killed_at_the_deadline_of_its_next_step)
{
    rig_start(1, NULL);
    rig_begin(1, OPTIONS({"step_timeout", DEADLINE}));
    pid_t stopped = rig_pid(0);

    ck_assert_int_eq(kill(stopped, SIGSTOP), 0);
    ASSERT_OK(rig_step());
    ASSERT_SAYS(rig_result(0)->fault, OVERRAN("step"));
    ck_assert(!process_is_alive(stopped));
}
END_TEST

static size_t occurrences(const char *text, const char *fragment)
{
    size_t count = 0;
    for (; (text = strstr(text, fragment)); text++)
        count++;
    return count;
}

START_TEST(an_env_that_cannot_start_is_tried_at_a_slowing_pace_and_reported)
{
    struct test_farm *farm = rig_start(1, NULL);
    const struct farmer_option *options =
        OPTIONS({"env_kwargs", rig_trap("on_create", "crash", 0)});
    double began = test_seconds();

    rig_arm();
    ASSERT_FAILS(rig_acquire(1, 20, options), FARM_EFAULT, "3 replacements in a row have failed");
    assert_told(client_error.message, farm, &deaths[0], "create");
    ck_assert_double_ge(test_seconds() - began, 0.1 + 0.2 + 0.4 - 0.01);
    WAIT_UNTIL(occurrences(test_farm_log(farm), "probe: crash in create") == 4);
}
END_TEST

START_TEST(a_holder_that_asks_in_a_loop_for_a_broken_env_is_slowed_and_others_are_not_kept_out)
{
    struct test_farm *farm = rig_start(1, NULL);
    struct farmer *other = rig_farmer(farm, NULL);
    struct farmer_lease *lease;
    double began = test_seconds();

    for (int i = 0; i < 4; i++)
        ASSERT_FAILS(rig_acquire(1, 20, OPTIONS({"env_kwargs", "{\"on_create\": \"error\"}"})),
                     FARM_EBUILD, "probe error in create");
    ck_assert_double_ge(test_seconds() - began, 0.1 + 0.2 + 0.4 - 0.01);

    ASSERT_OK(farmer_acquire(other, "probe", 20, NULL, &lease, &client_error));
    farmer_release(lease);
    farmer_close(other);
}
END_TEST

START_TEST(a_flood_of_output_blocks_nothing_and_only_its_end_is_kept)
{
    struct test_farm *farm = rig_start(1, NULL);
    rig_begin(1, NULL);

    ASSERT_OK(rig_command(0, PROBE_PRINT, 50000));
    ck_assert_ptr_null(rig_result(0)->fault);
    ASSERT_OK(rig_command(0, PROBE_CRASH, 0));
    ASSERT_SAYS(rig_result(0)->fault, "probe line 49999\nprobe line 50000\nprobe: crash in step");
    ck_assert_uint_lt(strlen(rig_result(0)->fault), 1000);
    ck_assert_uint_lt(strlen(test_farm_log(farm)), 10000);
}
END_TEST

START_TEST(an_env_that_prints_without_end_holds_up_no_other)
{
    struct probe_action flood = {1e9, PROBE_PRINT};
    size_t ready;
    rig_start(2, NULL);
    rig_begin(2, NULL);

    ASSERT_OK(farmer_batch_send(rig.batch, (size_t[]){0}, 1, &flood, sizeof flood, &client_error));
    for (int steps = 1; steps <= 50; steps++) {
        ASSERT_OK(farmer_batch_send(rig.batch, (size_t[]){1}, 1, rig.actions, sizeof flood,
                                    &client_error));
        ASSERT_OK(farmer_batch_recv(rig.batch, &ready, 1, 20, &client_error));
        ck_assert(ready == 1 && rig_probe(1)->steps == steps);
    }
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_death_in_a_step_is_explained_and_the_worker_replaced, 0,
                        2 * ROWS(deaths));
    tcase_add_loop_test(tests, a_death_in_a_reset_is_explained, 0, 2 * ROWS(deaths));
    tcase_add_loop_test(tests, a_death_in_a_constructor_is_explained_and_it_is_tried_again, 0,
                        2 * ROWS(deaths));
    tcase_add_loop_test(tests, a_death_in_a_close_costs_no_slot, 0, 2 * ROWS(deaths));
    tcase_add_test(tests, a_holder_cannot_lengthen_the_operators_deadline);
    tcase_add_test(tests, each_env_of_a_packed_worker_has_a_deadline_of_its_own);
    tcase_add_test(tests, a_stopped_worker_is_killed_at_the_deadline_of_its_next_step);
    tcase_add_test(tests, an_env_that_cannot_start_is_tried_at_a_slowing_pace_and_reported);
    tcase_add_test(
        tests, a_holder_that_asks_in_a_loop_for_a_broken_env_is_slowed_and_others_are_not_kept_out);
    tcase_add_test(tests, a_flood_of_output_blocks_nothing_and_only_its_end_is_kept);
    tcase_add_test(tests, an_env_that_prints_without_end_holds_up_no_other);
}

Suite *test_suite(void)
{
    return rig_suite("worker faults", add_tests);
}
