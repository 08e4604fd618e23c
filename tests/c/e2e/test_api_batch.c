/* Batches, through the public header, on two real farms. */
#include <signal.h>

#include "common/base/buffer.h"
#include "tests/c/support/client.h"

#define COUNT 6

static struct test_farm *farms[2];
static struct farmer *farmer;
static struct farmer_batch *batch;
static struct probe_action actions[COUNT];

static const uint64_t seeds[COUNT] = {10, 11, 12, 13, 14, 15};
static const char *const modes[] = {"next_step", "same_step", "disabled"};

/* Neither farm can hold the batch alone. */
static void start(void)
{
    farms[0] = client_start_farm(COUNT / 2);
    farms[1] = client_start_farm(COUNT / 2);
    farmer = client_open(farms[0], farms[1]);
    for (size_t i = 0; i < COUNT; i++)
        actions[i] = (struct probe_action){(double)i + 1, PROBE_NONE};
}

static void finish(void)
{
    farmer_batch_release(batch);
    farmer_close(farmer);
}

static void acquire(const char *env, const struct farmer_option *options)
{
    farmer_batch_release(batch);
    ASSERT_OK(farmer_batch_acquire(farmer, env, COUNT, 10, options, &batch, &client_error));
    ASSERT_OK(farmer_batch_reset(batch, seeds, NULL, NULL, &client_error));
}

static enum farm_status step(void)
{
    return farmer_batch_step(batch, actions, sizeof actions, &client_error);
}

static const struct farmer_result *result(size_t index)
{
    return farmer_batch_result(batch, index);
}

static const struct probe_observation *probe(size_t index)
{
    return probe_of(result(index));
}

static size_t count_workers(void)
{
    size_t workers = 0;
    for (size_t i = 0; i < COUNT; i++) {
        size_t first = 0;
        while (probe(first)->pid != probe(i)->pid)
            first++;
        workers += first == i;
    }
    return workers;
}

START_TEST(a_batch_spans_the_farms_and_each_env_gets_its_own_action)
{
    size_t on_first = 0;
    acquire("probe", OPTIONS({"envs_per_worker", _i ? "3" : NULL}));
    ck_assert_uint_eq(farmer_batch_count(batch), COUNT);
    ck_assert_uint_eq(count_workers(), _i ? 2 : COUNT);
    ASSERT_OK(step());
    ASSERT_OK(step());

    for (size_t i = 0; i < COUNT; i++) {
        on_first += strcmp(farmer_batch_farm(batch, i), farms[0]->address) == 0;
        ck_assert(probe(i)->steps == 2 && probe(i)->sum == 2 * actions[i].value);
        ck_assert_double_eq(result(i)->reward, actions[i].value);
        ck_assert_ptr_eq(probe(i), probe(0) + i);
    }
    ck_assert_uint_eq(on_first, COUNT / 2);
}
END_TEST

/* Ends the episode of env 4 alone, at its second step. */
static void end_one_episode(const char *mode, bool packed)
{
    acquire("probe", OPTIONS({"autoreset", mode}, {"envs_per_worker", packed ? "auto" : "1"}));
    ASSERT_OK(step());
    actions[4].command = PROBE_END;
    ASSERT_OK(step());
    actions[4].command = PROBE_NONE;
    for (size_t i = 0; i < COUNT; i++)
        ck_assert(result(i)->terminated == (i == 4) && result(i)->reward == actions[i].value);
}

START_TEST(next_step_spends_a_step_on_the_reset)
{
    end_one_episode("next_step", _i);
    ck_assert(probe(4)->steps == 2 && !result(4)->final_observation);
    ASSERT_OK(step());
    ck_assert(probe(4)->steps == 0 && probe(4)->episode == 2 && probe(3)->steps == 3);
    ck_assert(result(4)->reward == 0 && !result(4)->terminated);
}
END_TEST

START_TEST(same_step_gives_the_first_observation_beside_the_final_one)
{
    end_one_episode("same_step", _i);
    const struct probe_observation *final = result(4)->final_observation;
    ck_assert(final && final->steps == 2 && final->episode == 1 && !result(3)->final_observation);
    ck_assert(probe(4)->steps == 0 && probe(4)->episode == 2);
    ASSERT_OK(step());
    ck_assert(probe(4)->steps == 1 && !result(4)->final_observation);
}
END_TEST

START_TEST(without_autoreset_an_ended_env_waits_for_a_masked_reset)
{
    end_one_episode("disabled", _i);
    ASSERT_FAILS(step(), FARM_EINVAL, "4");
    ASSERT_OK(farmer_batch_reset(batch, NULL, (bool[COUNT]){[4] = true}, NULL, &client_error));
    ASSERT_OK(step());
    ck_assert(probe(4)->steps == 1 && probe(4)->episode == 2);
    ck_assert(probe(3)->steps == 3 && probe(3)->episode == 1);
}
END_TEST

static uint64_t hash_bytes(const void *data, size_t size, uint64_t hash)
{
    return span_hash((struct span){data, data ? size : 0}, hash);
}

/* A digest of all that 150 seeded steps of CartPole give. */
static uint64_t play_cartpole(const char *mode, const char *envs_per_worker)
{
    uint64_t digest = 0, random_state = 1;
    size_t episodes = 0;
    acquire("cartpole", OPTIONS({"autoreset", mode}, {"envs_per_worker", envs_per_worker}));
    for (int round = 0; round < 150; round++) {
        int64_t pushes[COUNT];
        bool ended[COUNT];
        size_t before = episodes;
        for (size_t i = 0; i < COUNT; i++)
            farmer_space_sample(farmer_batch_action_space(batch), &random_state, &pushes[i]);
        ASSERT_OK(farmer_batch_step(batch, pushes, sizeof pushes, &client_error));
        for (size_t i = 0; i < COUNT; i++) {
            ended[i] = result(i)->terminated || result(i)->truncated;
            episodes += ended[i];
            digest = hash_bytes(result(i)->observation, 4 * sizeof(float), digest);
            digest = hash_bytes(result(i)->final_observation, 4 * sizeof(float), digest);
            digest = hash_bytes(&result(i)->reward, sizeof(double), digest);
        }
        digest = hash_bytes(ended, sizeof ended, digest);
        if (episodes > before && strcmp(mode, "disabled") == 0)
            ASSERT_OK(farmer_batch_reset(batch, NULL, ended, NULL, &client_error));
    }
    ck_assert_uint_gt(episodes, COUNT);
    return digest;
}

START_TEST(seeded_results_do_not_depend_on_placement)
{
    uint64_t digest = play_cartpole(modes[_i], "1");
    ck_assert_uint_eq(play_cartpole(modes[_i], "2"), digest);
    ck_assert_uint_eq(play_cartpole(modes[_i], "auto"), digest);

    farmer_close(farmer);
    farmer = client_open(client_start_farm(COUNT), NULL);
    ck_assert_uint_eq(play_cartpole(modes[_i], "6"), digest);
    ck_assert_uint_ne(play_cartpole(modes[(_i + 1) % 3], "6"), digest);
}
END_TEST

static enum farm_status send_to(const size_t *indices, size_t count)
{
    return farmer_batch_send(batch, indices, count, actions, count * sizeof *actions,
                             &client_error);
}

START_TEST(recv_gives_the_envs_that_are_ready_while_another_is_not)
{
    size_t ready[2];
    acquire("probe", NULL);
    pid_t slow = (pid_t)probe(5)->pid;
    ck_assert_int_eq(kill(slow, SIGSTOP), 0);
    ASSERT_OK(send_to((size_t[]){5, 0, 3}, 3));

    ASSERT_OK(farmer_batch_recv(batch, ready, 2, 10, &client_error));
    ck_assert((ready[0] == 0 && ready[1] == 3) || (ready[0] == 3 && ready[1] == 0));
    ck_assert(probe(0)->last == 2 && probe(3)->last == 3 && probe(1)->steps == 0);
    ASSERT_FAILS(farmer_batch_recv(batch, ready, 1, 0.05, &client_error), FARM_ETIMEOUT, "");
    ASSERT_FAILS(send_to((size_t[]){5}, 1), FARM_EBUSY, "5");

    ck_assert_int_eq(kill(slow, SIGCONT), 0);
    ASSERT_OK(farmer_batch_recv(batch, ready, 1, FARMER_FOREVER, &client_error));
    ck_assert(ready[0] == 5 && probe(5)->last == 1 && probe(5)->steps == 1);
}
END_TEST

START_TEST(a_wrong_call_is_refused_before_any_env_steps)
{
    size_t ready[1];
    acquire("probe", NULL);
    ASSERT_FAILS(farmer_batch_step(batch, actions, sizeof actions - 1, &client_error), FARM_EINVAL,
                 "95 bytes, but 6 of 16");
    ASSERT_FAILS(send_to((size_t[]){0, COUNT}, 2), FARM_EINVAL, "6");
    ck_assert_int_ne(send_to((size_t[]){1, 1}, 2), FARM_OK);
    ASSERT_FAILS(farmer_batch_recv(batch, ready, 1, FARMER_FOREVER, &client_error), FARM_EINVAL,
                 "");

    ASSERT_OK(step());
    for (size_t i = 0; i < COUNT; i++)
        ck_assert_double_eq(probe(i)->all_steps, 1);
}
END_TEST

START_TEST(an_error_names_its_env_and_the_others_have_stepped)
{
    acquire("probe", OPTIONS({"envs_per_worker", _i ? "3" : "1"}));
    actions[4].command = PROBE_ERROR;
    ASSERT_FAILS(step(), FARM_EENV, "probe error in step");
    ck_assert_ptr_nonnull(strstr(client_error.message, "env 4"));

    actions[4].command = PROBE_NONE;
    ASSERT_OK(step());
    for (size_t i = 0; i < COUNT; i++)
        ck_assert_double_eq(probe(i)->steps, i == 4 ? 1 : 2);
}
END_TEST

START_TEST(a_crash_truncates_one_episode_and_the_batch_goes_on)
{
    acquire("probe", NULL);
    ASSERT_OK(step());
    actions[2].command = PROBE_CRASH;
    ASSERT_OK(step());
    ck_assert(result(2)->truncated && result(2)->reward == 0 && probe(2)->steps == 1);
    ck_assert(result(2)->fault && strstr(result(2)->fault, "probe: crash in step"));
    ck_assert(!result(1)->fault && probe(1)->steps == 2);

    actions[2].command = PROBE_NONE;
    ASSERT_OK(step());
    ck_assert(!result(2)->fault && probe(2)->steps == 0 && probe(2)->all_steps == 0);
}
END_TEST

START_TEST(acquiring_is_all_or_nothing)
{
    struct farmer_lease *lease;
    ASSERT_FAILS(farmer_batch_acquire(farmer, "probe", COUNT + 1, 10, NULL, &batch, &client_error),
                 FARM_ENOFIT, farms[1]->address);
    ASSERT_OK(farmer_acquire(farmer, "probe", 10, NULL, &lease, &client_error));
    ASSERT_FAILS(farmer_batch_acquire(farmer, "probe", COUNT, 0, NULL, &batch, &client_error),
                 FARM_EFULL, farms[0]->address);
    ASSERT_OK(farmer_batch_acquire(farmer, "probe", COUNT - 1, 3, NULL, &batch, &client_error));
    farmer_release(lease);
}
END_TEST

START_TEST(each_worker_seeds_the_c_library_anew_and_each_env_has_its_own_ports)
{
    static const char *const keys[] = {"rand", "drand48", "port"};
    acquire("probe", NULL);
    ASSERT_OK(farmer_batch_reset(batch, NULL, NULL, "{\"command\": \"report\"}", &client_error));
    for (size_t key = 0; key < 3; key++) {
        double numbers[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            ck_assert(farmer_info_number(result(i), keys[key], &numbers[i]));
            for (size_t other = 0; other < i; other++)
                ck_assert_double_ne(numbers[i], numbers[other]);
        }
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("C API: batches");
    TCase *tests = tcase_create("batches");
    tcase_add_checked_fixture(tests, start, finish);
    /* Where a test runs twice, the second run packs envs into shared workers. */
    tcase_add_loop_test(tests, a_batch_spans_the_farms_and_each_env_gets_its_own_action, 0, 2);
    tcase_add_loop_test(tests, next_step_spends_a_step_on_the_reset, 0, 2);
    tcase_add_loop_test(tests, same_step_gives_the_first_observation_beside_the_final_one, 0, 2);
    tcase_add_loop_test(tests, without_autoreset_an_ended_env_waits_for_a_masked_reset, 0, 2);
    tcase_add_loop_test(tests, seeded_results_do_not_depend_on_placement, 0, 3);
    tcase_add_test(tests, recv_gives_the_envs_that_are_ready_while_another_is_not);
    tcase_add_test(tests, a_wrong_call_is_refused_before_any_env_steps);
    tcase_add_loop_test(tests, an_error_names_its_env_and_the_others_have_stepped, 0, 2);
    tcase_add_test(tests, a_crash_truncates_one_episode_and_the_batch_goes_on);
    tcase_add_test(tests, acquiring_is_all_or_nothing);
    tcase_add_test(tests, each_worker_seeds_the_c_library_anew_and_each_env_has_its_own_ports);
    suite_add_tcase(suite, tests);
    return suite;
}
