/* A program's own event loop, which learns from a completion queue which batches have finished. */
#include <poll.h>

#include "farmer/batch/batch.h"
#include "farmer/batch/completions.h"
#include "farmer/net/private_farm_api.h"
#include "tests/c/support/expect.h"
#include "tests/c/support/fleet.h"

#define NO_TAG UINT64_MAX

static struct farmer *farmer;
static struct completions *completions;

static void start(struct farmer *opened)
{
    farmer = opened;
    ASSERT_OK(completions_new(farmer, &completions, &client_error));
}

static void finish(void)
{
    completions_free(completions);
    farmer_close(farmer);
}

static bool is_readable(int timeout)
{
    return poll(&(struct pollfd){.fd = completions_fd(completions), .events = POLLIN}, 1, timeout);
}

static uint64_t try_next_tag(int *timeout)
{
    uint64_t tag;
    return completions_advance(completions, &tag, 1, timeout) ? tag : NO_TAG;
}

static uint64_t next_tag(void)
{
    uint64_t tag;

    for (int timeout; (tag = try_next_tag(&timeout)) == NO_TAG;)
        is_readable(timeout);
    return tag;
}

static void watch(struct farmer_batch *batch, uint64_t tag)
{
    ASSERT_OK(completions_watch(completions, batch, tag, &client_error));
}

static struct farmer_batch *begin(double timeout, uint64_t tag)
{
    struct batch_request request = {.env = "probe", .count = 1, .timeout = timeout, .single = true};
    struct farmer_batch *batch;

    ASSERT_OK(batch_begin(farmer, &request, NULL, &batch, &client_error));
    watch(batch, tag);
    return batch;
}

static void send_step(struct farmer_batch *batch, enum probe_command command, uint64_t tag)
{
    struct probe_action action = {1, command};

    ASSERT_OK(farmer_batch_send(batch, &(size_t){0}, 1, &action, sizeof action, &client_error));
    watch(batch, tag);
}

START_TEST(each_batch_is_reported_once_and_can_then_be_collected_at_once)
{
    static struct farmer_batch *batches[200];

    start(client_open(fleet_farm(8, "30s"), NULL));
    for (int i = 0; i < ROWS(batches); i++)
        batches[i] = begin(FARMER_FOREVER, (uint64_t)i);
    for (int served = 0; served < ROWS(batches); served++) {
        uint64_t tag = next_tag();
        ck_assert_ptr_nonnull(batches[tag]);
        ASSERT_OK(batch_collect_open(batches[tag], 0, &client_error));
        farmer_batch_release(batches[tag]);
        batches[tag] = NULL;
    }
    ck_assert_uint_eq(try_next_tag(&(int){0}), NO_TAG);
}
END_TEST

START_TEST(a_batch_that_is_still_running_or_was_released_is_not_reported)
{
    struct test_farm *farm = fleet_farm(3, "30s");

    start(client_open(farm, NULL));
    struct farmer_batch *batches[] = {fleet_batch(farmer, 1), fleet_batch(farmer, 1),
                                      fleet_batch(farmer, 1)};

    send_step(batches[0], PROBE_HANG, 0);
    watch(batches[1], 1); /* It has nothing pending, so it has finished already. */
    farmer_batch_release(batches[1]);
    send_step(batches[2], PROBE_NONE, 2);
    ck_assert_uint_eq(next_tag(), 2);
    ck_assert_uint_eq(try_next_tag(&(int){0}), NO_TAG);
    test_farm_kill(farm); /* It would wait for the step. */
    farmer_batch_release(batches[0]);
    farmer_batch_release(batches[2]);
}
END_TEST

START_TEST(what_a_blocking_call_has_finished_makes_the_descriptor_readable)
{
    const char *offer = test_format("probe=%s", built_plugin("probe"));
    struct farmer *opened = _i ? NULL : client_open(fleet_farm(2, "30s"), NULL);

    if (!opened)
        ASSERT_OK(farmer_open_private(built_program("farm"),
                                      ARGS("--env", offer, "--capacity", "2"), NULL, &opened,
                                      &client_error));
    start(opened);
    struct farmer_batch *watched = fleet_batch(farmer, 1);
    struct farmer_lease *blocking = fleet_lease(farmer);
    for (size_t round = 1; round <= 200; round++) {
        int timeout;
        ck_assert_uint_eq(try_next_tag(&timeout), NO_TAG);
        send_step(watched, PROBE_NONE, round);
        fleet_count_to(blocking, round);
        timeout = 1; /* Only a timeout of 0 is heeded, so no timer can hide a lost wake-up. */
        do
            ck_assert(!timeout || is_readable(FLEET_PATIENCE * 1000));
        while (try_next_tag(&timeout) != round);
        ASSERT_OK(farmer_batch_recv(watched, &(size_t){0}, 1, 0, &client_error));
    }
    farmer_release(blocking);
    farmer_batch_release(watched);
}
END_TEST

START_TEST(closing_the_farmer_finishes_every_watch)
{
    start(client_open(fleet_farm(1, "30s"), NULL));
    struct farmer_lease *held = fleet_lease(farmer);
    struct farmer_batch *batch = begin(FARMER_FOREVER, 7);

    farmer_close(farmer);
    farmer = NULL;
    ck_assert_uint_eq(next_tag(), 7);
    ASSERT_FAILS(batch_collect_open(batch, 0, &client_error), FARM_ESTALE, "closed");
    farmer_batch_release(batch);
    farmer_release(held);
}
END_TEST

START_TEST(thousands_that_time_out_together_need_no_connections_of_their_own)
{
    static struct farmer_batch *batches[3000];
    struct proxy *proxy = proxy_start(fleet_farm(1, "30s")->port);

    start(fleet_open(FLEET_LIST(proxy_address(proxy))));
    struct farmer_lease *held = fleet_lease(farmer);
    for (int i = 0; i < ROWS(batches); i++)
        batches[i] = begin(i < 100 ? FARMER_FOREVER : _i * 0.2, (uint64_t)i);
    for (int i = 100; i < ROWS(batches); i++) {
        uint64_t tag = next_tag();
        ASSERT_FAILS(batch_collect_open(batches[tag], 0, &client_error), FARM_EFULL,
                     "full, and you hold 1 of its 1");
    }
    ck_assert_uint_eq(proxy_connections(proxy), 2); /* The other is the heartbeat's. */
    farmer_release(held);
    ck_assert_uint_eq(next_tag(), 0);
    for (int i = 0; i < ROWS(batches); i++)
        farmer_batch_release(batches[i]);
}
END_TEST

START_TEST(single_tries_that_come_together_get_every_free_slot)
{
    static struct farmer_batch *batches[200];
    int granted = 0;

    start(client_open(fleet_farm(80, "30s"), NULL));
    for (int i = 0; i < ROWS(batches); i++)
        batches[i] = begin(0, (uint64_t)i);
    for (int i = 0; i < ROWS(batches); i++)
        granted += batch_collect_open(batches[next_tag()], 0, &client_error) == FARM_OK;
    ck_assert_int_eq(granted, 80);
    for (int i = 0; i < ROWS(batches); i++)
        farmer_batch_release(batches[i]);
}
END_TEST

static bool always(void *context)
{
    (void)context;
    return true;
}

START_TEST(a_lone_lease_that_is_released_in_mid_step_does_not_wait_for_the_close_deadline)
{
    const char *offer = test_format("probe=%s", built_plugin("probe"));
    struct test_farm *farm =
        test_farm_start(ARGS("--env", offer, "--capacity", "1", "--close-timeout", "5m"));

    start(client_open(farm, NULL));
    struct farmer_lease *lease = fleet_lease(farmer);
    farmer_set_interrupt(farmer, always, NULL);
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_HANG, NULL), FARM_EINTERRUPTED, "interrupted");
    farmer_release(lease);
    WAIT_UNTIL(fleet_count(farm, "free") == 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Completions");
    TCase *tests = tcase_create("completions");
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, each_batch_is_reported_once_and_can_then_be_collected_at_once);
    tcase_add_test(tests, a_batch_that_is_still_running_or_was_released_is_not_reported);
    tcase_add_loop_test(tests, what_a_blocking_call_has_finished_makes_the_descriptor_readable, 0,
                        2);
    tcase_add_test(tests, closing_the_farmer_finishes_every_watch);
    tcase_add_loop_test(tests, thousands_that_time_out_together_need_no_connections_of_their_own, 0,
                        2);
    tcase_add_test(tests, single_tries_that_come_together_get_every_free_slot);
    tcase_add_test(tests,
                   a_lone_lease_that_is_released_in_mid_step_does_not_wait_for_the_close_deadline);
    suite_add_tcase(suite, tests);
    return suite;
}
