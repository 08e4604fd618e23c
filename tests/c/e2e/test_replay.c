/* Episodes that outlive their worker or farm: by replay, and by moving off a farm that drains. */
#include "tests/c/support/rig.h"

#define MODE (_i % 3)
#define AUTORESET                                                                                  \
    {                                                                                              \
        "autoreset", rig_modes[MODE]                                                               \
    }
#define REPLAY                                                                                     \
    {                                                                                              \
        "on_fault", "replay"                                                                       \
    }

static struct test_farm *farms[2];

static void open_two_farms(int capacity)
{
    for (int i = 0; i < 2; i++)
        farms[i] = rig_farm(capacity, ARGS("--env=cartpole", "--grace=1h"));
    rig_open(farms[0], farms[1]);
}

static struct test_farm *farm_at(const char *address)
{
    return farms[strcmp(address, farms[0]->address) != 0];
}

static struct test_farm *home(void)
{
    return farm_at(farmer_batch_farm(rig.batch, 0));
}

static struct test_farm *elsewhere(void)
{
    return farms[home() == farms[0]];
}

static void kill_a_worker(const struct test_farm *farm)
{
    pid_t pids[RIG_MOST_ENVS];
    ck_assert_uint_gt(rig_workers(farm, pids), 0);
    process_kill(pids[0]);
}

static uint64_t counted(const char *name)
{
    return farmer_batch_counter(rig.batch, name);
}

/* As rig_trap() on a reset, for a probe that can be replayed. */
static const char *replayable(const char *on_reset)
{
    return test_format("{\"replayable\": true, %s", rig_trap("on_reset", on_reset, 0) + 1);
}

static void assert_at_step(double steps)
{
    ck_assert(!rig_result(0)->fault && !rig_result(0)->truncated && !rig_result(0)->terminated);
    ck_assert_double_eq(rig_probe(0)->steps, steps);
}

enum { CARTS = 2, CART_STEPS = 90, CART_SIZE = 4 * sizeof(float) };

/* Steps both, and requires the same results. Returns how many episodes ended. */
static size_t step_carts(struct farmer_batch *const *both, int mode)
{
    bool ended[CARTS];
    size_t count = 0;

    for (int i = 0; i < 2; i++)
        ASSERT_OK(
            farmer_batch_step(both[i], (int64_t[]){0, 1}, CARTS * sizeof(int64_t), &client_error));
    for (size_t i = 0; i < CARTS; i++) {
        const struct farmer_result *a = farmer_batch_result(both[0], i);
        const struct farmer_result *b = farmer_batch_result(both[1], i);
        ck_assert_mem_eq(a->observation, b->observation, CART_SIZE);
        ck_assert(a->reward == b->reward && a->terminated == b->terminated && !a->truncated);
        ck_assert(!a->fault && !a->final_observation == !b->final_observation);
        count += ended[i] = a->terminated;
    }
    for (int i = 0; i < 2 && count && mode == DISABLED; i++)
        ASSERT_OK(farmer_batch_reset(both[i], NULL, ended, NULL, &client_error));
    return count;
}

START_TEST(a_batch_gives_the_undisturbed_stream_through_the_loss_of_workers_and_a_farm)
{
    struct farmer *calm = rig_farmer(rig_farm(CARTS, ARGS("--env=cartpole")), NULL);
    struct farmer_batch *both[2];
    size_t episodes = 0;

    open_two_farms(CARTS);
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(farmer_batch_acquire(i ? calm : rig.farmer, "cartpole", CARTS, 20,
                                       OPTIONS(AUTORESET, REPLAY, {"checkpoint_steps", "4"}),
                                       &both[i], &client_error));
        ASSERT_OK(farmer_batch_reset(both[i], (uint64_t[]){1, 2}, NULL, NULL, &client_error));
    }
    rig.batch = both[0];
    for (int step = 0; step < CART_STEPS; step++) {
        if (step == CART_STEPS / 2)
            test_farm_kill(home());
        else if (step % 7 == 0)
            kill_a_worker(home());
        episodes += step_carts(both, MODE);
    }
    ck_assert(episodes > 10 && counted("replays") > 10 && counted("fallbacks") == 0);
    farmer_batch_release(both[1]);
    farmer_close(calm);
}
END_TEST

static int warnings_left;

static void disarm_in_time(void)
{
    if (--warnings_left == 0)
        rig_disarm();
}

START_TEST(a_worker_that_dies_in_a_replay_is_not_held_against_the_operation)
{
    rig_start(1, NULL);
    rig_begin(1, OPTIONS(REPLAY, {"env_kwargs", replayable("crash")}));
    ASSERT_OK(rig_step());

    warnings_left = 2; /* The reset, and then the replay of the reset before it. */
    rig.on_warning = disarm_in_time;
    rig_arm();
    ASSERT_OK(rig_reset_one(0));
    ck_assert(counted("faults") == 2 && counted("replays") == 1 && counted("fallbacks") == 0);
    ck_assert_double_eq(rig_probe(0)->episode, 2);
}
END_TEST

static const struct farmer_result *step_lease(struct farmer_lease *lease, double command)
{
    const struct farmer_result *result;
    struct probe_action action = {1, command};

    ASSERT_OK(farmer_step(lease, &action, sizeof action, &result, &client_error));
    return result;
}

static struct farmer_lease *begin_lease(const char *kwargs)
{
    struct farmer_lease *lease;

    open_two_farms(1);
    ASSERT_OK(farmer_acquire(rig.farmer, "probe", 20, OPTIONS(REPLAY, {"env_kwargs", kwargs}),
                             &lease, &client_error));
    ASSERT_OK(farmer_reset(lease, NULL, NULL, NULL, &client_error));
    step_lease(lease, PROBE_NONE);
    return lease;
}

START_TEST(a_single_lease_outlives_its_farm_and_an_action_that_kills_gets_one_more_try)
{
    struct farmer_lease *lease = begin_lease(replayable("none"));

    test_farm_kill(farm_at(farmer_lease_farm(lease)));
    ck_assert_double_eq(probe_of(step_lease(lease, PROBE_NONE))->sum, 2);
    ASSERT_SAYS(step_lease(lease, PROBE_CRASH)->fault, "a second time");
    ck_assert_uint_eq(farmer_lease_counter(lease, "faults"), 3);
    ck_assert_uint_eq(farmer_lease_counter(lease, "replays"), 2);
    ck_assert_uint_eq(farmer_lease_counter(lease, "fallbacks"), 1);
    farmer_release(lease);
}
END_TEST

START_TEST(a_single_lease_that_cannot_be_replayed_begins_no_episode_until_it_is_reset)
{
    struct farmer_lease *lease = begin_lease(NULL);
    bool was_over = _i;

    step_lease(lease, was_over ? PROBE_END : PROBE_NONE);
    kill_a_worker(farm_at(farmer_lease_farm(lease)));
    for (int i = 0; i < 2; i++) {
        const struct farmer_result *result = step_lease(lease, PROBE_NONE);
        ASSERT_SAYS(result->fault, "gave other results");
        ck_assert(result->truncated && probe_of(result)->steps == 2);
    }
    ASSERT_OK(farmer_reset(lease, NULL, NULL, NULL, &client_error));
    ck_assert_double_eq(probe_of(step_lease(lease, PROBE_NONE))->steps, 1);
    farmer_release(lease);
}
END_TEST

/* Steps until the env's new place is built, which a batch does not show, but soon follows the
 * start of its worker. */
static void drain_and_step(void)
{
    kill(home()->pid, SIGTERM);
    WAIT_UNTIL(rig_step() == FARM_OK && rig_workers(elsewhere(), NULL));
    for (int i = 0; i < 20; i++)
        ASSERT_OK(rig_command(0, PROBE_SLEEP, 5));
}

/* Requires an ordinary end, and the start of the next. */
static bool play_to_next_episode(int mode)
{
    double episode = rig_probe(0)->episode;

    ASSERT_OK(rig_command(0, PROBE_END, 0));
    ck_assert(rig_result(0)->terminated && !rig_result(0)->fault);
    if (mode != SAME_STEP)
        ASSERT_OK(mode == NEXT_STEP ? rig_step() : rig_reset_one(0));
    ck_assert(rig_probe(0)->steps == 0 && rig_probe(0)->episode == episode + 1);
    return true;
}

START_TEST(an_env_whose_new_place_has_died_loses_nothing_and_moves_later)
{
    open_two_farms(1);
    rig_begin(1, OPTIONS(AUTORESET));
    drain_and_step();
    kill_a_worker(elsewhere());

    WAIT_UNTIL_WITHIN(20, play_to_next_episode(MODE) && counted("moves"));
    ASSERT_OK(rig_step());
    assert_at_step(1);
    ck_assert(counted("faults") == 0 && rig_probe(0)->all_steps == 1);
}
END_TEST

START_TEST(a_move_by_replay_is_tried_again_if_the_new_place_dies)
{
    open_two_farms(1);
    rig_begin(1, OPTIONS(REPLAY, {"env_kwargs", replayable("none")}));
    ASSERT_OK(rig_step());
    kill(home()->pid, SIGTERM);

    /* Calls that wait build the new place, but only the next one that is made can move to it. */
    WAIT_UNTIL(strstr(test_farm_log(home()), "draining"));
    ASSERT_OK(rig_command(0, PROBE_SLEEP, 700));
    if (rig_workers(elsewhere(), NULL))
        kill_a_worker(elsewhere());
    double steps = 2;
    WAIT_UNTIL_WITHIN(20, (steps++, rig_step() == FARM_OK && counted("moves")));
    assert_at_step(steps);
    ck_assert_uint_eq(counted("faults"), 0);
}
END_TEST

START_TEST(an_autoreset_that_raised_is_made_at_the_next_step_and_the_end_is_still_shown)
{
    bool same_step = _i % 2;

    rig_start(1, NULL);
    rig_begin(1, OPTIONS({"autoreset", rig_modes[same_step]}, {"env_kwargs", replayable("error")},
                         {"recycle_episodes", _i < 2 ? NULL : "1"}));
    if (!same_step)
        ASSERT_OK(rig_command(0, PROBE_END, 5));
    rig_arm();
    ASSERT_FAILS(rig_command(0, PROBE_END, 5), FARM_EENV, "probe error in reset");
    rig_disarm();

    ASSERT_OK(rig_step());
    ck_assert(rig_probe(0)->steps == 0 && rig_probe(0)->episode == 2);
    ck_assert(rig_result(0)->terminated == same_step && rig_result(0)->reward == 5 * same_step);
    ASSERT_OK(rig_step());
    assert_at_step(1);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(
        tests, a_batch_gives_the_undisturbed_stream_through_the_loss_of_workers_and_a_farm, 0, 3);
    tcase_add_test(tests, a_worker_that_dies_in_a_replay_is_not_held_against_the_operation);
    tcase_add_test(tests,
                   a_single_lease_outlives_its_farm_and_an_action_that_kills_gets_one_more_try);
    tcase_add_loop_test(
        tests, a_single_lease_that_cannot_be_replayed_begins_no_episode_until_it_is_reset, 0, 2);
    tcase_add_loop_test(tests, an_env_whose_new_place_has_died_loses_nothing_and_moves_later, 0, 3);
    tcase_add_test(tests, a_move_by_replay_is_tried_again_if_the_new_place_dies);
    tcase_add_loop_test(
        tests, an_autoreset_that_raised_is_made_at_the_next_step_and_the_end_is_still_shown, 0, 4);
}

Suite *test_suite(void)
{
    return rig_suite("replay", add_tests);
}
