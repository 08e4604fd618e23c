#include <math.h>

#include "farmer/stats/profile.h"
#include "tests/c/support/expect.h"

#define MOST_ENVS 64
#define MS 1e-3

/* Like envs on one farm, and what a round of them was measured to take. */
static const struct situation {
    size_t envs, workers, cores;
    double mean, deviation, cpu;
    struct time_use round;
    struct setup setup;
    bool is_first_ready;
    enum advice_kind kind;
    double gain;
} situations[] = {
    /* Cheap envs with a worker each, and the same behind a learner's updates or a slow link. */
    {64,
     64,
     2,
     0.01 * MS,
     0,
     0.01 * MS,
     {.waiting = 1.5 * MS, .serial = 0.1 * MS},
     .kind = ADVICE_PACK,
     .gain = 3.7},
    {64,
     64,
     2,
     0.01 * MS,
     0,
     0.01 * MS,
     {.waiting = 1.5 * MS, .paused = 9 * MS},
     .kind = ADVICE_POLICY,
     .gain = 1.2},
    {8, 8, 2, 0.01 * MS, 0, 0.01 * MS, {.waiting = 5 * MS}, .kind = ADVICE_NONE, .gain = 1},
    /* Envs that sleep would only wait for each other if packed, and need no more cores. */
    {64, 64, 2, 1 * MS, 0, 0.01 * MS, {.waiting = 2.5 * MS}, .kind = ADVICE_NONE, .gain = 1},
    /* Envs that compute want cores, until each has one. */
    {16, 16, 2, 5 * MS, 0, 5 * MS, {.waiting = 41 * MS}, .kind = ADVICE_ADD_FARMS, .gain = 2},
    {16,
     2,
     2,
     5 * MS,
     0,
     5 * MS,
     {.waiting = 41 * MS},
     {.packs_by_core = true},
     .kind = ADVICE_ADD_FARMS,
     .gain = 2},
    {16, 16, 16, 5 * MS, 0, 5 * MS, {.waiting = 5.2 * MS}, .kind = ADVICE_NONE, .gain = 1},
    /* Uneven steps call for first-ready, unless it is in use, is not there, or the cores are full.
     */
    {16, 16, 2, 5 * MS, 6.5 * MS, 0, {.waiting = 21 * MS}, .kind = ADVICE_FIRST_READY, .gain = 3.2},
    {16,
     16,
     2,
     5 * MS,
     6.5 * MS,
     0,
     {.overlapped = 1 * MS, .waiting = 5 * MS},
     .is_first_ready = true,
     .kind = ADVICE_NONE,
     .gain = 1},
    {16,
     16,
     2,
     5 * MS,
     6.5 * MS,
     0,
     {.waiting = 21 * MS},
     {.lock_step_only = true},
     .kind = ADVICE_NONE,
     .gain = 1},
    {64,
     64,
     2,
     5 * MS,
     6.5 * MS,
     5 * MS,
     {.waiting = 165 * MS},
     .kind = ADVICE_ADD_FARMS,
     .gain = 1.9},
    /* A policy that hides the envs' time leaves nothing to gain. */
    {16,
     16,
     2,
     1 * MS,
     0,
     1 * MS,
     {.waiting = 0.1 * MS, .overlapped = 9 * MS},
     .kind = ADVICE_POLICY,
     .gain = 1},
};

static struct timing timing_of(double mean, double deviation, double cpu)
{
    return (struct timing){10, 10 * mean, 10 * (mean * mean + deviation * deviation), 10 * cpu,
                           mean + deviation};
}

START_TEST(each_situation_gets_the_advice_that_would_help)
{
    const struct situation *it = &situations[_i];
    struct env_load envs[MOST_ENVS];

    for (size_t i = 0; i < it->envs; i++)
        envs[i] = (struct env_load){
            i, {1, i % it->workers, it->cores}, timing_of(it->mean, it->deviation, it->cpu)};
    struct load load = load_of(envs, it->envs);
    struct advice advice =
        advice_for(&(struct advice_facts){it->setup, 100, it->round, it->is_first_ready, &load});
    ck_assert_str_eq(advice_name(advice.kind), advice_name(it->kind));
    ck_assert_double_eq_tol(advice.gain, it->gain, 0.2);
}
END_TEST

START_TEST(without_step_times_only_the_policy_can_be_named)
{
    struct advice_facts facts = {.rounds = 100, .round = {.waiting = 3, .serial = 1}};

    ck_assert_int_eq(advice_for(&facts).kind, ADVICE_UNKNOWN);
    facts.round.serial = 9;
    ck_assert_int_eq(advice_for(&facts).kind, ADVICE_POLICY);
    facts.rounds = 3;
    ck_assert_int_eq(advice_for(&facts).kind, ADVICE_UNKNOWN);
}
END_TEST

START_TEST(the_busiest_farm_sets_the_compute_time)
{
    struct env_load envs[6];

    for (size_t i = 0; i < 6; i++)
        envs[i] =
            (struct env_load){i, {i % 2, i, i % 2 ? 1 : 8}, timing_of((double)i, 0, (double)i)};
    struct load load = load_of(envs, 6);
    ck_assert_double_eq(load.compute, 1 + 3 + 5);
    ck_assert_double_eq(load.slowest_worker, 5);
    ck_assert_uint_eq(load.cores, 9);

    struct step_times times = step_times_of(envs, 6);
    ck_assert_double_eq(times.median, 2.5);
    ck_assert_uint_eq(times.slowest[0].index, 5);
    ck_assert_uint_eq(times.slowest[SLOWEST_ENVS - 1].index, 1);
}
END_TEST

START_TEST(a_timing_that_no_clock_could_give_is_refused)
{
    static const struct timing timings[] = {{0, 1, 1, 1, 1},
                                            {1, -1, 1, 1, 1},
                                            {1, 1, NAN, 1, 1},
                                            {1, 1, 1, INFINITY, 1},
                                            {2, 1, 1, 1, 1}};
    struct timing read;

    for (int i = 0; i < ROWS(timings); i++) {
        struct buffer packed = {0};
        timing_pack(&packed, &timings[i]);
        ck_assert_int_eq(timing_read(buffer_span(&packed), &read), i == ROWS(timings) - 1);
        buffer_free(&packed);
    }
    ck_assert_double_eq(read.steps, 2);
}
END_TEST

static struct profile *profile;
static uint64_t now;

static void open_profile(void)
{
    profile = profile_new(8, (struct setup){.is_private = false});
    now = 1;
}

static void close_profile(void)
{
    profile_free(profile);
}

/* Eight envs of 5 ms share a core, and the policy takes 10 ms: 20 rounds in a second. Returns how
 * often the user was told something. */
static int run_seconds(int seconds)
{
    struct timing timing = timing_of(5 * MS, 0, 5 * MS);
    struct advice advice;
    int told = 0;

    for (int round = 0; round < 20 * seconds; round++) {
        profile_switch(profile, ACTIVITY_STEPS, now += 10000);
        profile_count_steps(profile, 8, 8, false);
        for (size_t env = 0; env < 8; env++)
            profile_add_timing(profile, env, (struct placement){1, env, 1}, &timing);
        profile_switch(profile, ACTIVITY_SERIAL, now += 40000);
        told += profile_review(profile, &advice);
    }
    return told;
}

START_TEST(advice_is_told_once_and_never_in_a_short_run)
{
    ck_assert_int_eq(run_seconds(19), 0);
    ck_assert_int_eq(profile_read(profile, now).advice.kind, ADVICE_ADD_FARMS);
    ck_assert_int_eq(run_seconds(2), 1);
    ck_assert_int_eq(run_seconds(100), 0);
}
END_TEST

START_TEST(updates_that_are_windows_apart_still_count_against_the_gain)
{
    for (int update = 0; update < 4; update++) {
        ck_assert_int_eq(run_seconds(update ? 45 : 15), 0);
        now += 60000000;
    }
}
END_TEST

START_TEST(the_figures_are_recent_and_count_a_wait_that_is_under_way)
{
    run_seconds(1);
    now += 60000000;
    run_seconds(25);
    struct stats stats = profile_read(profile, now + 60000000);
    ck_assert_double_eq_tol(stats.steps_per_second, 160, 0.1);
    ck_assert_double_eq_tol(stats.waiting, 0.8, 0.001);

    profile_switch(profile, ACTIVITY_STEPS, now);
    ck_assert_double_eq_tol(profile_read(profile, now + (uint64_t)(stats.seconds * 1e6)).waiting,
                            0.9, 0.001);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("stats");
    TCase *tests = tcase_create("stats");

    tcase_add_checked_fixture(tests, open_profile, close_profile);
    tcase_add_loop_test(tests, each_situation_gets_the_advice_that_would_help, 0, ROWS(situations));
    tcase_add_test(tests, without_step_times_only_the_policy_can_be_named);
    tcase_add_test(tests, the_busiest_farm_sets_the_compute_time);
    tcase_add_test(tests, a_timing_that_no_clock_could_give_is_refused);
    tcase_add_test(tests, advice_is_told_once_and_never_in_a_short_run);
    tcase_add_test(tests, updates_that_are_windows_apart_still_count_against_the_gain);
    tcase_add_test(tests, the_figures_are_recent_and_count_a_wait_that_is_under_way);
    suite_add_tcase(suite, tests);
    return suite;
}
