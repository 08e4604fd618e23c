/* What a batch makes of a fault: "truncate" and "raise", in each autoreset mode. */
#include "common/base/random.h"
#include "common/msgpack/reader.h"
#include "tests/c/support/rig.h"

#define COUNT 3
#define VICTIM 1
#define MODE (_i % 3)
#define AUTORESET                                                                                  \
    {                                                                                              \
        "autoreset", rig_modes[MODE]                                                               \
    }

/* Every slot is taken, so a replacement needs that of the dead env. */
static void begin_and_step(const struct farmer_option *options)
{
    rig_start(COUNT, NULL);
    rig_begin(COUNT, options);
    ASSERT_OK(rig_step());
}

static bool are_equal(const struct probe_observation *a, const struct probe_observation *b)
{
    return a && a->steps == b->steps && a->sum == b->sum && a->pid == b->pid && a->draw == b->draw;
}

static void assert_truncated(size_t index, int mode, const struct probe_observation *last,
                             const char *cause)
{
    const struct farmer_result *result = rig_result(index);
    struct span info = {result->info, result->info_size};

    ck_assert(result->truncated && !result->terminated && result->reward == 0);
    ASSERT_SAYS(result->fault, cause);
    ck_assert(span_is(wire_text(wire_get(info, "fault")), result->fault));
    ck_assert(are_equal(mode == SAME_STEP ? result->final_observation : result->observation, last));
}

/* From the end of an episode to the start of the next. */
static void go_to_next_episode(size_t index, int mode)
{
    if (mode == NEXT_STEP)
        ASSERT_OK(rig_step());
    if (mode == DISABLED)
        ASSERT_OK(rig_reset_one(index));
    ck_assert_double_eq(rig_probe(index)->steps, 0);
}

static void assert_goes_on_afresh(size_t index, pid_t dead)
{
    ASSERT_OK(rig_step());
    const struct farmer_result *result = rig_result(index);
    ck_assert(!result->fault && !result->truncated && !result->final_observation);
    ck_assert(!wire_get((struct span){result->info, result->info_size}, "fault").size);
    ck_assert(rig_probe(index)->steps == 1 && rig_probe(index)->all_steps == 1);
    ck_assert(result->reward == rig.actions[index].value && rig_pid(index) != dead);
}

static void assert_others_have_taken(double steps)
{
    for (size_t i = 0; i < COUNT; i++) {
        if (i == VICTIM)
            continue;
        ck_assert(!rig_result(i)->fault && !rig_result(i)->truncated);
        ck_assert_double_eq(rig_probe(i)->all_steps, steps);
        ck_assert_double_eq(rig_probe(i)->sum, steps * rig.actions[i].value);
    }
}

START_TEST(a_fault_in_a_step_or_while_idle_truncates_that_episode_alone)
{
    bool idle = _i >= 3;
    begin_and_step(OPTIONS(AUTORESET));
    struct probe_observation last = *rig_probe(VICTIM);

    if (idle)
        process_kill(rig_pid(VICTIM));
    ASSERT_OK(rig_command(VICTIM, idle ? PROBE_NONE : PROBE_CRASH, 5));
    assert_truncated(VICTIM, MODE, &last, idle ? "SIGKILL" : "SIGSEGV");
    assert_others_have_taken(2);
    ASSERT_SAYS(rig_warnings(), "env 1 is being replaced");

    go_to_next_episode(VICTIM, MODE);
    assert_goes_on_afresh(VICTIM, (pid_t)last.pid);
    assert_others_have_taken(MODE == NEXT_STEP ? 4 : 3);
}
END_TEST

START_TEST(a_replacement_keeps_saved_state_and_plays_another_episode)
{
    rig_start(COUNT, NULL);
    rig_begin(COUNT, OPTIONS(AUTORESET));
    ASSERT_OK(rig_command(VICTIM, PROBE_END, 0));
    go_to_next_episode(VICTIM, MODE);
    struct probe_observation start = *rig_probe(VICTIM);

    ASSERT_OK(rig_command(VICTIM, PROBE_CRASH, 0));
    go_to_next_episode(VICTIM, MODE);
    ck_assert_double_eq(start.episode, 2);
    ck_assert_double_eq(rig_probe(VICTIM)->episode, 2); /* It was saved before that reset. */
    ck_assert_double_ne(rig_probe(VICTIM)->draw, start.draw);
}
END_TEST

START_TEST(a_reset_that_meets_a_fault_is_made_on_a_replacement_with_the_same_seed)
{
    rig_start(COUNT, NULL);
    rig_begin(COUNT, OPTIONS(AUTORESET, {"env_kwargs", rig_trap("on_reset", "crash", 0)}));
    struct probe_observation first = *rig_probe(VICTIM);
    ASSERT_OK(rig_step());

    rig.on_warning = rig_disarm;
    rig_arm();
    ASSERT_OK(farmer_batch_reset(rig.batch, (uint64_t[]){0, 2, 0}, (bool[]){false, true, false},
                                 NULL, &client_error));
    ASSERT_SAYS(rig_warnings(), "probe: crash in reset");
    ck_assert(!rig_result(VICTIM)->truncated && rig_probe(VICTIM)->draw == first.draw);
    assert_goes_on_afresh(VICTIM, (pid_t)first.pid);
    assert_others_have_taken(2);
}
END_TEST

START_TEST(a_fault_in_a_next_step_autoreset_ends_no_second_episode)
{
    begin_and_step(OPTIONS({"env_kwargs", rig_trap("on_reset", "crash", 0)}));
    pid_t dead = rig_pid(VICTIM);
    ASSERT_OK(rig_command(VICTIM, PROBE_END, 0));

    rig.on_warning = rig_disarm;
    rig_arm();
    go_to_next_episode(VICTIM, NEXT_STEP);
    ASSERT_SAYS(rig_warnings(), "probe: crash in reset");
    ck_assert(!rig_result(VICTIM)->truncated && !rig_result(VICTIM)->terminated);
    assert_goes_on_afresh(VICTIM, dead);
    assert_others_have_taken(4);
}
END_TEST

START_TEST(a_fault_in_a_same_step_autoreset_is_not_passed_off_as_an_ordinary_end)
{
    begin_and_step(
        OPTIONS({"autoreset", "same_step"}, {"env_kwargs", rig_trap("on_reset", "crash", 0)}));
    struct probe_observation last = *rig_probe(VICTIM);

    rig.on_warning = rig_disarm;
    rig_arm();
    ASSERT_OK(rig_command(VICTIM, PROBE_END, 5));
    assert_truncated(VICTIM, SAME_STEP, &last, "probe: crash in reset");
    assert_goes_on_afresh(VICTIM, (pid_t)last.pid);
    assert_others_have_taken(3);
}
END_TEST

static void crash_and_recover(int times, int mode)
{
    while (times--) {
        ASSERT_OK(rig_command(VICTIM, PROBE_CRASH, 0));
        ck_assert_ptr_nonnull(rig_result(VICTIM)->fault);
        go_to_next_episode(VICTIM, mode);
    }
}

START_TEST(three_replacements_in_a_row_without_a_completed_step_raise)
{
    begin_and_step(OPTIONS(AUTORESET));
    crash_and_recover(3, MODE);
    ASSERT_OK(rig_step());
    crash_and_recover(3, MODE);

    ASSERT_FAILS(rig_command(VICTIM, PROBE_CRASH, 0), FARM_EFAULT,
                 "env 1: 3 replacements in a row");
    ASSERT_SAYS(client_error.message, "probe: crash in step");
    pid_t dead = rig_pid(VICTIM);
    ASSERT_OK(rig_reset());
    assert_goes_on_afresh(VICTIM, dead);
}
END_TEST

START_TEST(an_env_whose_every_reset_crashes_raises)
{
    rig_start(1, NULL);
    ASSERT_OK(rig_acquire(1, 20, OPTIONS({"env_kwargs", "{\"on_reset\": \"crash\"}"})));
    ASSERT_FAILS(rig_reset(), FARM_EFAULT, "3 replacements in a row");
}
END_TEST

START_TEST(a_replacement_whose_constructor_fails_raises_and_the_truncation_is_still_owed)
{
    begin_and_step(OPTIONS({"env_kwargs", rig_trap("on_create", "error", 0)}));
    struct probe_observation last = *rig_probe(VICTIM);

    rig_arm();
    ASSERT_FAILS(rig_command(VICTIM, PROBE_CRASH, 0), FARM_EBUILD, "probe error in create");
    rig_disarm();
    ASSERT_OK(rig_step());
    assert_truncated(VICTIM, NEXT_STEP, &last, "SIGSEGV");
    assert_others_have_taken(3);
}
END_TEST

START_TEST(with_raise_the_call_fails_and_a_reset_makes_the_batch_whole)
{
    begin_and_step(OPTIONS(AUTORESET, {"on_fault", "raise"}));
    pid_t dead = rig_pid(VICTIM);

    ASSERT_FAILS(rig_command(VICTIM, PROBE_CRASH, 0), FARM_EFAULT, "env 1: ");
    ASSERT_SAYS(client_error.message, "SIGSEGV");
    ASSERT_FAILS(rig_step(), FARM_ESTALE, "a reset replaces it");
    assert_others_have_taken(2);

    ASSERT_OK(rig_reset_one(VICTIM));
    assert_goes_on_afresh(VICTIM, dead);
    assert_others_have_taken(3);
}
END_TEST

START_TEST(that_reset_also_replaces_the_envs_that_were_lost_unnoticed)
{
    begin_and_step(OPTIONS({"on_fault", "raise"}, {"envs_per_worker", "3"}));
    pid_t dead = rig_pid(0);

    ASSERT_FAILS(rig_command(COUNT - 1, PROBE_FAULT, 0), FARM_EFAULT, "env 2: ");
    ASSERT_OK(rig_reset());
    assert_goes_on_afresh(0, dead);
    ASSERT_SAYS(rig_warnings(), "is being replaced");
    ASSERT_FAILS(rig_command(0, PROBE_CRASH, 0), FARM_EFAULT, "env 0: ");
}
END_TEST

static void send_to_all_with_a_crash(void)
{
    rig.actions[VICTIM].command = PROBE_CRASH;
    ASSERT_OK(farmer_batch_send(rig.batch, (size_t[]){0, 1, 2}, COUNT, rig.actions,
                                COUNT * sizeof *rig.actions, &client_error));
    rig.actions[VICTIM].command = PROBE_NONE;
}

START_TEST(in_first_ready_stepping_the_others_do_not_wait_for_a_replacement)
{
    size_t ready[2];
    begin_and_step(OPTIONS({"env_kwargs", rig_trap("on_create", "hang", 0)}));

    rig_arm();
    send_to_all_with_a_crash();
    for (int steps = 2; steps < 50; steps++) {
        ASSERT_OK(farmer_batch_recv(rig.batch, ready, 2, 20, &client_error));
        assert_others_have_taken(steps);
        struct probe_action actions[] = {rig.actions[ready[0]], rig.actions[ready[1]]};
        ASSERT_OK(farmer_batch_send(rig.batch, ready, 2, actions, sizeof actions, &client_error));
    }
}
END_TEST

START_TEST(first_ready_stepping_truncates_as_lock_step_does)
{
    size_t ready[COUNT];
    begin_and_step(OPTIONS(AUTORESET));
    struct probe_observation last = *rig_probe(VICTIM);

    send_to_all_with_a_crash();
    ASSERT_OK(farmer_batch_recv(rig.batch, ready, COUNT, 20, &client_error));
    assert_truncated(VICTIM, MODE, &last, "SIGSEGV");
    assert_others_have_taken(2);
    go_to_next_episode(VICTIM, MODE);
    assert_goes_on_afresh(VICTIM, (pid_t)last.pid);
}
END_TEST

START_TEST(first_ready_stepping_raises_for_one_env_and_keeps_the_others_results)
{
    size_t ready[COUNT];
    begin_and_step(OPTIONS({"on_fault", "raise"}));
    pid_t dead = rig_pid(VICTIM);

    send_to_all_with_a_crash();
    ASSERT_FAILS(farmer_batch_recv(rig.batch, ready, COUNT, 20, &client_error), FARM_EFAULT,
                 "SIGSEGV");
    ck_assert_uint_eq(ready[0], VICTIM);
    ASSERT_OK(farmer_batch_recv(rig.batch, ready, COUNT - 1, 20, &client_error));
    assert_others_have_taken(2);
    ASSERT_OK(rig_reset());
    assert_goes_on_afresh(VICTIM, dead);
}
END_TEST

/* What each env's next result must follow from. */
struct ledger {
    double steps, sum;
    bool ended;
    int faults;
};

static void check_against(struct ledger *ledger, size_t index, int mode)
{
    const struct farmer_result *result = rig_result(index);
    const struct probe_observation *seen =
        result->final_observation ? result->final_observation : result->observation;
    bool stepped = !ledger->ended && !result->fault;

    if (ledger->ended)
        ledger->steps = ledger->sum = 0;
    ledger->steps += stepped;
    ledger->sum += stepped ? rig.actions[index].value : 0;
    ck_assert(seen->steps == ledger->steps && seen->sum == ledger->sum);
    ck_assert(result->truncated == (result->fault != NULL));
    ck_assert(result->terminated == (stepped && rig.actions[index].command == PROBE_END));

    ledger->faults += result->truncated;
    ledger->ended = result->terminated || result->truncated;
    if (ledger->ended && mode != NEXT_STEP) {
        go_to_next_episode(index, mode);
        *ledger = (struct ledger){.faults = ledger->faults};
    }
}

START_TEST(no_step_is_lost_or_doubled_where_faults_recycling_packing_and_spares_meet)
{
    struct ledger ledgers[6] = {0};
    uint64_t state = (uint64_t)_i;
    int faults = 0;

    rig_open(rig_farm(4, ARGS("--max-starts", "1")), rig_farm(3, NULL));
    rig_begin(6, OPTIONS(AUTORESET, {"envs_per_worker", "3"}, {"recycle_episodes", "1"},
                         {"spares", _i < 3 ? "0" : "1"}));
    for (int step = 1; step <= 60; step++) {
        for (size_t i = 0; i < 6; i++)
            rig.actions[i] = (struct probe_action){(double)(random_next(&state) % 1000),
                                                   random_unit(&state) < 0.15 ? PROBE_END : 0};
        if (step % 6 == 0)
            rig.actions[random_next(&state) % 6].command = step % 12 ? PROBE_CRASH : PROBE_FAULT;
        ASSERT_OK(rig_step());
        for (size_t i = 0; i < 6; i++)
            check_against(&ledgers[i], i, MODE);
    }
    for (size_t i = 0; i < 6; i++)
        faults += ledgers[i].faults;
    ck_assert_int_ge(faults, 5);
}
END_TEST

static bool is_on(size_t index, const struct test_farm *farm)
{
    return strcmp(farmer_batch_farm(rig.batch, index), farm->address) == 0;
}

enum loss { KILLED, STOPPED, FROZEN };

START_TEST(the_envs_of_a_lost_farm_move_to_another)
{
    const char *const *flags = _i == FROZEN ? ARGS("--lease-ttl", "1s") : NULL;
    struct test_farm *lost = rig_farm(4, flags);
    struct test_farm *other = rig_farm(4, NULL);
    struct probe_observation last[4];
    bool moves[4];
    size_t moving = 0;

    rig_open(lost, other);
    rig_begin(4, NULL);
    ASSERT_OK(rig_step());
    for (size_t i = 0; i < 4; i++) {
        last[i] = *rig_probe(i);
        moving += moves[i] = is_on(i, lost);
    }
    ck_assert_uint_eq(moving, 2);

    if (_i == KILLED)
        test_farm_kill(lost);
    else if (_i == STOPPED)
        test_farm_stop(lost);
    else
        ck_assert_int_eq(kill(lost->pid, SIGSTOP), 0);
    ASSERT_OK(rig_step());
    for (size_t i = 0; i < 4; i++) {
        if (moves[i])
            assert_truncated(i, NEXT_STEP, &last[i], lost->address);
        ck_assert(is_on(i, other) && (moves[i] || !rig_result(i)->fault));
    }
    ASSERT_OK(rig_step());
    ASSERT_OK(rig_step());
    for (size_t i = 0; i < 4; i++)
        ck_assert_double_eq(rig_probe(i)->all_steps, moves[i] ? 1 : 4);
}
END_TEST

START_TEST(with_no_room_the_call_waits_for_the_acquire_timeout_and_says_so)
{
    struct test_farm *lost = rig_farm(1, NULL);
    struct test_farm *other = rig_farm(1, NULL);
    rig_open(lost, other);
    ASSERT_OK(rig_acquire(2, 1, NULL));
    ASSERT_OK(rig_reset());
    size_t moves = is_on(1, lost);
    struct probe_observation last = *rig_probe(moves);

    test_farm_kill(lost);
    double began = test_seconds();
    ck_assert_int_ne(rig_step(), FARM_OK);
    ck_assert_double_ge(test_seconds() - began, 0.99);
    ASSERT_SAYS(client_error.message, test_format("env %zu: it was lost, and has no repl", moves));
    ASSERT_SAYS(client_error.message, lost->address);
    ASSERT_SAYS(client_error.message, other->address);

    rig_farm(1, ARGS("--listen", lost->address));
    ASSERT_OK(rig_step());
    assert_truncated(moves, NEXT_STEP, &last, lost->address);
    ck_assert_double_eq(rig_probe(1 - moves)->steps, 2);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_fault_in_a_step_or_while_idle_truncates_that_episode_alone, 0, 6);
    tcase_add_loop_test(tests, a_replacement_keeps_saved_state_and_plays_another_episode, 0, 3);
    tcase_add_loop_test(
        tests, a_reset_that_meets_a_fault_is_made_on_a_replacement_with_the_same_seed, 0, 3);
    tcase_add_test(tests, a_fault_in_a_next_step_autoreset_ends_no_second_episode);
    tcase_add_test(tests, a_fault_in_a_same_step_autoreset_is_not_passed_off_as_an_ordinary_end);
    tcase_add_loop_test(tests, three_replacements_in_a_row_without_a_completed_step_raise, 0, 3);
    tcase_add_test(tests, an_env_whose_every_reset_crashes_raises);
    tcase_add_test(tests,
                   a_replacement_whose_constructor_fails_raises_and_the_truncation_is_still_owed);
    tcase_add_loop_test(tests, with_raise_the_call_fails_and_a_reset_makes_the_batch_whole, 0, 3);
    tcase_add_test(tests, that_reset_also_replaces_the_envs_that_were_lost_unnoticed);
    tcase_add_test(tests, in_first_ready_stepping_the_others_do_not_wait_for_a_replacement);
    tcase_add_loop_test(tests, first_ready_stepping_truncates_as_lock_step_does, 0, 3);
    tcase_add_test(tests, first_ready_stepping_raises_for_one_env_and_keeps_the_others_results);
    tcase_add_loop_test(
        tests, no_step_is_lost_or_doubled_where_faults_recycling_packing_and_spares_meet, 0, 6);
    tcase_add_loop_test(tests, the_envs_of_a_lost_farm_move_to_another, KILLED, FROZEN + 1);
    tcase_add_test(tests, with_no_room_the_call_waits_for_the_acquire_timeout_and_says_so);
}

Suite *test_suite(void)
{
    return rig_suite("on_fault", add_tests);
}
