/* Snapshots through farmer.h. */
#include "tests/c/support/rig.h"

#define STEPS 40
#define SNAPSHOTS ((const struct farmer_option[]){{"snapshots", "true"}, {NULL, NULL}})

static struct farm_error err;

static struct farmer *open_own_farm(int capacity)
{
    return rig_farmer(rig_farm(capacity, ARGS("--env=pendulum")), NULL);
}

static double play(struct farmer_lease *lease)
{
    const struct farmer_result *result;
    double total = 0;

    for (int step = 0; step < STEPS; step++) {
        float torque = (float)(step % 3 - 1);
        ck_assert_int_eq(farmer_step(lease, &torque, sizeof torque, &result, &err), FARM_OK);
        total += result->reward;
    }
    return total;
}

START_TEST(a_lease_goes_on_from_a_snapshot_on_another_farm_and_refuses_a_damaged_one)
{
    struct farmer *here = open_own_farm(1), *there = open_own_farm(1);
    struct farmer_lease *first, *second;
    const struct farmer_result *result;
    void *data;
    size_t size;

    ck_assert_int_eq(farmer_acquire(here, "pendulum", 20, SNAPSHOTS, &first, &err), FARM_OK);
    ck_assert_int_eq(farmer_acquire(there, "pendulum", 20, NULL, &second, &err), FARM_OK);
    ck_assert_int_eq(farmer_snapshot(first, &data, &size, &err), FARM_EINVAL);
    ck_assert_ptr_null(data);
    ck_assert_int_eq(farmer_reset(first, NULL, NULL, &result, &err), FARM_OK);
    play(first);
    float angle = *(const float *)result->observation;
    ck_assert_int_eq(farmer_snapshot(first, &data, &size, &err), FARM_OK);
    double expected = play(first);

    for (int again = 0; again < 2; again++) {
        ck_assert_int_eq(farmer_restore(second, data, size, NULL, &result, &err), FARM_OK);
        ck_assert_float_eq(*(const float *)result->observation, angle);
        ck_assert_int_eq(farmer_restore(second, data, size - 1, NULL, NULL, &err), FARM_EINVAL);
        ck_assert_ptr_nonnull(strstr(err.message, "damaged"));
        ck_assert_double_eq(play(second), expected);
    }
    free(data);
    farmer_release(first);
    farmer_release(second);
    farmer_close(here);
    farmer_close(there);
}
END_TEST

static bool shows_the_same(const struct farmer_batch *batch, size_t a, size_t b)
{
    return memcmp(farmer_batch_result(batch, a)->observation,
                  farmer_batch_result(batch, b)->observation, 3 * sizeof(float)) == 0;
}

START_TEST(a_batch_restores_the_envs_that_are_given_a_snapshot_and_seeds_part_their_ways)
{
    struct farmer *farmer = open_own_farm(4);
    struct farmer_batch *batch;
    void *data;
    size_t size;

    ck_assert_int_eq(farmer_batch_acquire(farmer, "pendulum", 4, 20, SNAPSHOTS, &batch, &err),
                     FARM_OK);
    ck_assert_int_eq(farmer_batch_reset(batch, NULL, NULL, NULL, &err), FARM_OK);
    ck_assert_int_eq(farmer_batch_snapshot(batch, 0, &data, &size, &err), FARM_OK);
    ck_assert_int_eq(farmer_batch_restore(batch, (const void *[]){NULL, data, data, NULL},
                                          (size_t[]){0, size, size, 0}, (uint64_t[]){0, 7, 7, 0},
                                          &err),
                     FARM_OK);
    ck_assert(shows_the_same(batch, 0, 1) && shows_the_same(batch, 0, 2));
    ck_assert(!shows_the_same(batch, 0, 3));

    ck_assert_int_eq(farmer_batch_reset(batch, NULL, NULL, NULL, &err), FARM_OK);
    ck_assert(shows_the_same(batch, 1, 2) && !shows_the_same(batch, 0, 1));
    free(data);
    farmer_batch_release(batch);
    farmer_close(farmer);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_test(tests,
                   a_lease_goes_on_from_a_snapshot_on_another_farm_and_refuses_a_damaged_one);
    tcase_add_test(tests,
                   a_batch_restores_the_envs_that_are_given_a_snapshot_and_seeds_part_their_ways);
}

Suite *test_suite(void)
{
    return rig_suite("snapshots", add_tests);
}
