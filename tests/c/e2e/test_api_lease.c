/* One lease, through the public header, on a real farm. */
#include <math.h>
#include <pthread.h>

#include "tests/c/support/client.h"

static struct test_farm *farm;
static struct farmer *farmer;
static struct farmer_lease *lease;
static const struct farmer_result *result;

static void start(int capacity)
{
    farm = client_start_farm(capacity);
    farmer = client_open(farm, NULL);
}

static void finish(void)
{
    farmer_release(lease);
    farmer_close(farmer);
}

static enum farm_status acquire(const char *env, const struct farmer_option *options)
{
    return farmer_acquire(farmer, env, 10, options, &lease, &client_error);
}

static enum farm_status reset(const uint64_t *seed, const char *options)
{
    return farmer_reset(lease, seed, options, &result, &client_error);
}

static enum farm_status step(double value, enum probe_command command)
{
    struct probe_action action = {value, command};
    return farmer_step(lease, &action, sizeof action, &result, &client_error);
}

static void start_probe(const struct farmer_option *options)
{
    start(1);
    ASSERT_OK(acquire("probe", options));
    ASSERT_OK(reset(NULL, NULL));
}

START_TEST(a_lease_knows_its_farm_and_its_spaces)
{
    const size_t *dims;
    double low, high;
    start(1);
    ASSERT_OK(acquire("cartpole", NULL));
    ck_assert_str_eq(farmer_lease_farm(lease), farm->address);

    const struct farmer_space *space = farmer_observation_space(lease);
    ck_assert_int_eq(farmer_space_kind(space), FARMER_SPACE_BOX);
    ck_assert_int_eq(farmer_space_dtype(space), FARMER_FLOAT32);
    ck_assert_uint_eq(farmer_space_size(space), 4 * sizeof(float));
    ck_assert(farmer_space_shape(space, &dims) == 1 && dims[0] == 4);
    farmer_space_bounds(space, 0, &low, &high);
    ck_assert(low == -4.8F && high == 4.8F);
    farmer_space_bounds(space, 1, &low, &high);
    ck_assert(low == -INFINITY && high == INFINITY);

    space = farmer_action_space(lease);
    ck_assert_int_eq(farmer_space_kind(space), FARMER_SPACE_DISCRETE);
    farmer_space_bounds(space, 0, &low, &high);
    ck_assert(low == 0 && high == 1);
}
END_TEST

START_TEST(each_step_runs_once_until_the_episode_ends)
{
    start_probe(OPTIONS({"env_kwargs", "{\"episode_length\": 3}"}));
    ck_assert(result->reward == 0 && !result->terminated && !result->truncated);
    for (int i = 1; i <= 3; i++) {
        ASSERT_OK(step(i, PROBE_NONE));
        ck_assert(probe_of(result)->steps == i && result->reward == i);
        ck_assert(!result->terminated && result->truncated == (i == 3));
    }
    ck_assert_double_eq(probe_of(result)->sum, 6);

    ASSERT_OK(reset(NULL, NULL));
    ASSERT_OK(step(0, PROBE_END));
    ck_assert(result->terminated && probe_of(result)->episode == 2);
}
END_TEST

START_TEST(a_seed_repeats_an_episode)
{
    start_probe(NULL);
    ASSERT_OK(reset(&(uint64_t){UINT64_MAX}, NULL));
    double draw = probe_of(result)->draw;
    ASSERT_OK(reset(NULL, NULL));
    ck_assert_double_ne(probe_of(result)->draw, draw);
    ASSERT_OK(reset(&(uint64_t){UINT64_MAX}, NULL));
    ck_assert_double_eq(probe_of(result)->draw, draw);
}
END_TEST

START_TEST(reset_options_reach_the_env_and_its_info_comes_back)
{
    double port = 0;
    start_probe(NULL);
    ck_assert(!farmer_info_number(result, "port", &port));
    ASSERT_OK(reset(NULL, "{\"command\": \"report\"}"));
    ck_assert(farmer_info_number(result, "port", &port) && port >= 1024);
}
END_TEST

START_TEST(a_released_slot_is_leased_again_with_a_new_env)
{
    struct farmer_lease *second;
    start_probe(NULL);
    ASSERT_OK(step(1, PROBE_NONE));
    pid_t worker = (pid_t)probe_of(result)->pid;
    ASSERT_FAILS(farmer_try_acquire(farmer, "probe", NULL, &second, &client_error), FARM_EFULL,
                 farm->address);

    farmer_release(lease);
    ASSERT_OK(acquire("probe", NULL));
    ASSERT_OK(reset(NULL, NULL));
    ck_assert(probe_of(result)->all_steps == 0 && probe_of(result)->pid != worker);
    WAIT_UNTIL(!process_is_alive(worker));
}
END_TEST

START_TEST(a_refused_call_runs_nothing_and_leaves_the_lease_good)
{
    start(1);
    ASSERT_OK(acquire("probe", NULL));
    ASSERT_FAILS(step(1, PROBE_NONE), FARM_EINVAL, "reset");
    ASSERT_OK(reset(NULL, NULL));
    ASSERT_FAILS(farmer_step(lease, "abc", 3, &result, &client_error), FARM_EINVAL, "16");
    ASSERT_FAILS(reset(NULL, "[1]"), FARM_EINVAL, "object");
    ASSERT_FAILS(step(1, PROBE_ERROR), FARM_EENV, "probe error in step");

    ASSERT_OK(step(1, PROBE_NONE));
    ck_assert(probe_of(result)->all_steps == 1 && probe_of(result)->episode == 1);
}
END_TEST

START_TEST(a_failed_acquire_says_why_and_holds_no_slot)
{
    start(1);
    ASSERT_FAILS(acquire("cartpol", NULL), FARM_ENOENV, "cartpole");
    ASSERT_FAILS(acquire("probe", OPTIONS({"env_kwarg", "{}"})), FARM_EINVAL, "env_kwarg");
    ASSERT_FAILS(acquire("probe", OPTIONS({"step_timeout", "soon"})), FARM_EINVAL, "soon");
    ASSERT_FAILS(acquire("probe", OPTIONS({"env_kwargs", "{\"lenght\": 1}"})), FARM_EBUILD,
                 "unknown kwarg \"lenght\"");
    ck_assert_ptr_null(lease);
    ASSERT_OK(acquire("probe", NULL));
}
END_TEST

START_TEST(a_farm_that_is_not_there_is_named)
{
    start(1);
    ck_assert_int_eq(test_farm_stop(farm), 0);
    ASSERT_FAILS(farmer_try_acquire(farmer, "probe", NULL, &lease, &client_error),
                 FARM_EUNREACHABLE, farm->address);
}
END_TEST

static const struct {
    enum probe_command command;
    const char *cause;
} faults[] = {{PROBE_CRASH, "probe: crash in step"}, {PROBE_FAULT, "probe fault in step"}};

START_TEST(a_fault_ends_the_lease_and_names_its_cause)
{
    start_probe(NULL);
    ASSERT_FAILS(step(0, faults[_i].command), FARM_EFAULT, faults[_i].cause);
    ASSERT_FAILS(step(0, PROBE_NONE), FARM_ESTALE, "");
}
END_TEST

START_TEST(closing_the_farmer_frees_its_slots_and_ends_its_handles)
{
    start_probe(NULL);
    farmer_close(farmer);
    ASSERT_FAILS(step(0, PROBE_NONE), FARM_ESTALE, "");
    farmer_release(lease);

    farmer = client_open(farm, NULL);
    ASSERT_OK(farmer_acquire(farmer, "probe", 3, NULL, &lease, &client_error));
}
END_TEST

#define THREADS 4
#define THREAD_STEPS 200

/* Adds `*sum` to a probe of its own THREAD_STEPS times, and leaves the probe's total there. */
static void *add_up(void *sum)
{
    struct probe_action action = {*(double *)sum, PROBE_NONE};
    struct farmer_lease *own = NULL;
    const struct farmer_result *latest;
    enum farm_status status = farmer_acquire(farmer, "probe", 10, NULL, &own, NULL);
    if (status == FARM_OK)
        status = farmer_reset(own, NULL, NULL, &latest, NULL);
    for (int i = 0; status == FARM_OK && i < THREAD_STEPS; i++)
        status = farmer_step(own, &action, sizeof action, &latest, NULL);
    *(double *)sum = status == FARM_OK ? probe_of(latest)->sum : -(double)status;
    farmer_release(own);
    return NULL;
}

START_TEST(threads_share_a_farmer_and_take_turns_at_its_slots)
{
    pthread_t threads[THREADS];
    double sums[THREADS];
    start(THREADS / 2);
    for (int i = 0; i < THREADS; i++) {
        sums[i] = i + 1;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, add_up, &sums[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        ck_assert_double_eq(sums[i], (i + 1) * THREAD_STEPS);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("C API: leases");
    TCase *tests = tcase_create("leases");
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, a_lease_knows_its_farm_and_its_spaces);
    tcase_add_test(tests, each_step_runs_once_until_the_episode_ends);
    tcase_add_test(tests, a_seed_repeats_an_episode);
    tcase_add_test(tests, reset_options_reach_the_env_and_its_info_comes_back);
    tcase_add_test(tests, a_released_slot_is_leased_again_with_a_new_env);
    tcase_add_test(tests, a_refused_call_runs_nothing_and_leaves_the_lease_good);
    tcase_add_test(tests, a_failed_acquire_says_why_and_holds_no_slot);
    tcase_add_test(tests, a_farm_that_is_not_there_is_named);
    tcase_add_loop_test(tests, a_fault_ends_the_lease_and_names_its_cause, 0, 2);
    tcase_add_test(tests, closing_the_farmer_frees_its_slots_and_ends_its_handles);
    tcase_add_test(tests, threads_share_a_farmer_and_take_turns_at_its_slots);
    suite_add_tcase(suite, tests);
    return suite;
}
