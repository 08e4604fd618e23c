/* Trainers that compete for slots. Each has a farmer of its own unless the test says otherwise. */
#include <unistd.h>

#include "tests/c/support/expect.h"
#include "tests/c/support/fleet.h"

enum { TRAINERS = 5, ROUNDS = 12, MOST_FARMERS = 8 };

static struct farmer *farmers[MOST_FARMERS];
static size_t farmer_count;

static struct farmer *new_farmer(const char *list)
{
    ck_assert_uint_lt(farmer_count, MOST_FARMERS);
    return farmers[farmer_count++] = fleet_open(list);
}

static void finish(void)
{
    while (farmer_count)
        farmer_close(farmers[--farmer_count]);
}

static void join_queue(struct fleet_waiter *waiter, const struct test_farm *farm, const char *list,
                       size_t count)
{
    size_t ahead = fleet_count(farm, "waiting");
    fleet_begin_waiting(waiter, new_farmer(list), count);
    WAIT_UNTIL(fleet_count(farm, "waiting") == ahead + 1);
}

START_TEST(waiters_are_served_in_order_of_arrival)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    const char *list = FLEET_LIST(farm->address);
    struct farmer_batch *held = fleet_batch(new_farmer(list), 1);
    struct fleet_waiter waiters[TRAINERS];

    for (int i = 0; i < TRAINERS; i++)
        join_queue(&waiters[i], farm, list, 1);
    for (int i = 0; i < TRAINERS; i++) {
        farmer_batch_release(held);
        held = fleet_finish_waiting(&waiters[i]);
        for (int later = i + 1; later < TRAINERS; later++)
            ck_assert(!waiters[later].done);
    }
    farmer_batch_release(held);
}
END_TEST

START_TEST(a_waiter_does_not_poll)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    struct proxy *proxy = proxy_start(farm->port);
    struct farmer_batch *held = fleet_batch(new_farmer(FLEET_LIST(farm->address)), 1);
    struct fleet_waiter waiter;

    join_queue(&waiter, farm, FLEET_LIST(proxy_address(proxy)), 1);
    sleep(2);
    ck_assert_uint_le(proxy_requests(proxy, NULL), 3); /* Hello, the question, and the watch. */
    farmer_batch_release(held);
    farmer_batch_release(fleet_finish_waiting(&waiter));
    ck_assert_uint_eq(proxy_requests(proxy, "reserve"), 2);
}
END_TEST

START_TEST(slots_that_come_free_are_saved_for_an_earlier_and_larger_request)
{
    struct test_farm *farms[] = {fleet_farm(_i ? 1 : 3, "30s"), fleet_farm(2, "30s")};
    const char *list = FLEET_LIST(farms[0]->address, _i ? farms[1]->address : NULL);
    struct farmer *small = new_farmer(list);
    struct farmer_lease *leases[] = {fleet_lease(small), fleet_lease(small), fleet_lease(small)};
    struct fleet_waiter large;

    join_queue(&large, farms[0], list, 3);
    WAIT_UNTIL(!_i || fleet_count(farms[1], "waiting") == 1);
    farmer_release(leases[0]);
    farmer_release(leases[1]);
    ASSERT_FAILS(farmer_try_acquire(small, "probe", NULL, &leases[0], &client_error), FARM_EFULL,
                 "promised to earlier requests");
    farmer_release(leases[2]);
    farmer_batch_release(fleet_finish_waiting(&large));
}
END_TEST

struct rival {
    pthread_t thread;
    struct farmer *farmer;
    size_t count;
    enum farm_status status;
    struct farm_error err;
};

static void *compete(void *context)
{
    struct rival *rival = context;
    struct farmer_batch *batch;

    for (int round = 0; round < ROUNDS && rival->status == FARM_OK; round++) {
        rival->status =
            farmer_batch_acquire(rival->farmer, "probe", rival->count, FLEET_PATIENCE,
                                 OPTIONS({"envs_per_worker", "6"}), &batch, &rival->err);
        if (rival->status == FARM_OK)
            rival->status = farmer_batch_reset(batch, NULL, NULL, NULL, &rival->err);
        farmer_batch_release(batch);
    }
    return NULL;
}

/* Six slots in all. Where the list sets the limit, it is the threads of one farmer that compete. */
static const struct {
    int farms;
    bool one_farmer, limited_by_list;
} contests[] = {
    {1, false, false}, {2, false, false}, {3, false, false}, {3, true, false}, {3, true, true}};

START_TEST(batches_that_fit_singly_but_not_together_all_get_their_turns)
{
    static const size_t counts[TRAINERS] = {4, 4, 5, 6, 1};
    static struct rival rivals[TRAINERS];
    int share = 6 / contests[_i].farms;
    const char *list = "";

    for (int i = 0; i < contests[_i].farms; i++) {
        struct test_farm *farm = fleet_farm(contests[_i].limited_by_list ? 6 : share, "30s");
        list = test_format("%s[\"%s\", %d],", list, farm->address, share);
    }
    list = test_format("[%s]", list);
    for (int i = 0; i < TRAINERS; i++) {
        rivals[i].farmer = i && contests[_i].one_farmer ? rivals[0].farmer : new_farmer(list);
        rivals[i].count = counts[i];
        ck_assert_int_eq(pthread_create(&rivals[i].thread, NULL, compete, &rivals[i]), 0);
    }
    for (int i = 0; i < TRAINERS; i++) {
        pthread_join(rivals[i].thread, NULL);
        ck_assert_msg(rivals[i].status == FARM_OK, "%s", rivals[i].err.message);
    }
}
END_TEST

START_TEST(a_request_that_can_never_fit_says_so_without_waiting)
{
    struct test_farm *first = fleet_farm(2, "30s");
    struct farmer *farmer = new_farmer(FLEET_LIST(first->address, fleet_farm(3, "30s")->address));
    struct farmer_batch *batch;

    ASSERT_FAILS(
        farmer_batch_acquire(farmer, "probe", 6, FARMER_FOREVER, NULL, &batch, &client_error),
        FARM_ENOFIT, "can never fit");
    ASSERT_OK(farmer_batch_acquire(farmer, "probe", 5, 0, NULL, &batch, &client_error));
    farmer_batch_release(batch);
}
END_TEST

START_TEST(a_request_that_needs_a_farm_which_is_down_blocks_nobody)
{
    struct test_farm *up = fleet_farm(2, "30s");
    struct test_farm *down = fleet_farm(2, "30s");
    struct proxy *proxy = proxy_start(up->port);
    struct fleet_waiter large;

    test_farm_kill(down);
    fleet_begin_waiting(&large, new_farmer(FLEET_LIST(proxy_address(proxy), down->address)), 4);
    WAIT_UNTIL(proxy_requests(proxy, "reserve") > 0);
    farmer_batch_release(fleet_batch(new_farmer(FLEET_LIST(up->address)), 2));
    ck_assert(!large.done);
    fleet_restart(down);
    farmer_batch_release(fleet_finish_waiting(&large));
}
END_TEST

START_TEST(a_crashed_slot_goes_to_its_holders_replacement_and_not_to_a_waiter)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    struct farmer_batch *batch = fleet_batch(new_farmer(FLEET_LIST(farm->address)), 1);
    struct probe_action crash = {0, PROBE_CRASH};
    struct fleet_waiter waiter;

    join_queue(&waiter, farm, FLEET_LIST(farm->address), 1);
    for (int round = 0; round < 5; round++) {
        ASSERT_OK(farmer_batch_step(batch, &crash, sizeof crash, &client_error));
        ck_assert_ptr_nonnull(farmer_batch_result(batch, 0)->fault);
        ASSERT_OK(fleet_step_all(batch));
        ASSERT_OK(fleet_step_all(batch));
        ck_assert(!waiter.done);
    }
    farmer_batch_release(batch);
    farmer_batch_release(fleet_finish_waiting(&waiter));
}
END_TEST

START_TEST(a_crashed_slot_that_its_holder_does_not_want_is_kept_only_briefly)
{
    struct test_farm *farm = fleet_farm(1, "30s");
    struct farmer_lease *lease = fleet_lease(new_farmer(FLEET_LIST(farm->address)));
    struct fleet_waiter waiter;

    join_queue(&waiter, farm, FLEET_LIST(farm->address), 1);
    double crashed = test_seconds();
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_CRASH, NULL), FARM_EFAULT, "SIGSEGV");
    farmer_batch_release(fleet_finish_waiting(&waiter));
    ck_assert_double_ge(test_seconds() - crashed, 2);
    farmer_release(lease);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Fair waiting");
    TCase *tests = tcase_create("waiting");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, waiters_are_served_in_order_of_arrival);
    tcase_add_test(tests, a_waiter_does_not_poll);
    tcase_add_loop_test(tests, slots_that_come_free_are_saved_for_an_earlier_and_larger_request, 0,
                        2);
    tcase_add_loop_test(tests, batches_that_fit_singly_but_not_together_all_get_their_turns, 0,
                        ROWS(contests));
    tcase_add_test(tests, a_request_that_can_never_fit_says_so_without_waiting);
    tcase_add_test(tests, a_request_that_needs_a_farm_which_is_down_blocks_nobody);
    tcase_add_test(tests, a_crashed_slot_goes_to_its_holders_replacement_and_not_to_a_waiter);
    tcase_add_test(tests, a_crashed_slot_that_its_holder_does_not_want_is_kept_only_briefly);
    suite_add_tcase(suite, tests);
    return suite;
}
