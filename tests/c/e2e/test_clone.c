/* Clones of a C plug-in, through the public header, on a real farm. */
#include "tests/c/support/fleet.h"

static struct test_farm *farm;
static struct farmer *farmer;
static struct farmer_lease *parent;

static struct probe_observation step(struct farmer_lease *lease, double value)
{
    struct probe_observation seen;

    ck_assert_int_eq(fleet_step(lease, value, PROBE_NONE, &seen), FARM_OK);
    return seen;
}

static void start(int capacity, const struct farmer_option *options)
{
    farm = client_start_farm(capacity);
    farmer = client_open(farm, NULL);
    ASSERT_OK(farmer_acquire(farmer, "probe", 10, options, &parent, &client_error));
    ASSERT_OK(farmer_reset(parent, &(uint64_t){7}, NULL, NULL, &client_error));
    step(parent, 1);
    step(parent, 2);
}

START_TEST(clones_go_on_from_their_parent_apart_and_outlive_it)
{
    struct farmer_lease *clones[2];
    start(3, NULL);

    ASSERT_OK(farmer_clone(parent, 2, 0, clones, &client_error));
    struct probe_observation original = step(parent, 10);
    farmer_release(parent);
    for (int i = 0; i < 2; i++) {
        struct probe_observation seen = step(clones[i], 100 + i);
        ck_assert(seen.steps == 3 && seen.sum == 103 + i && seen.draw == original.draw);
        ck_assert(seen.pid != original.pid);
        farmer_release(clones[i]);
    }
    farmer_close(farmer);
}
END_TEST

START_TEST(a_clone_that_is_refused_leases_nothing_and_leaves_the_parent_good)
{
    struct farmer_lease *clones[2];
    struct probe_observation seen;
    start(3, NULL);

    ASSERT_FAILS(farmer_clone(parent, 0, 0, clones, &client_error), FARM_EINVAL, "from 1 to");
    ck_assert_int_eq(fleet_step(parent, 0, PROBE_CHILD, &seen), FARM_OK);
    clones[0] = clones[1] = NULL;
    ASSERT_FAILS(farmer_clone(parent, 2, 0, clones, &client_error), FARM_EINVAL, "a child process");
    ck_assert(!clones[0] && !clones[1]);
    ck_assert_int_eq(farmer_clone(parent, 2, 0, clones, NULL), FARM_EINVAL);
    ck_assert(step(parent, 4).sum == 7);

    ASSERT_OK(farmer_try_acquire(farmer, "probe", NULL, &clones[0], &client_error));
    ASSERT_OK(farmer_try_acquire(farmer, "probe", NULL, &clones[1], &client_error));
    farmer_release(clones[0]);
    farmer_release(clones[1]);
    farmer_close(farmer);
    ASSERT_FAILS(farmer_clone(parent, 1, 0, clones, &client_error), FARM_ESTALE, "closed");
    farmer_release(parent);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("clone");
    TCase *tests = tcase_create("clone");

    tcase_add_test(tests, clones_go_on_from_their_parent_apart_and_outlive_it);
    tcase_add_test(tests, a_clone_that_is_refused_leases_nothing_and_leaves_the_parent_good);
    suite_add_tcase(suite, tests);
    return suite;
}
