/* Closing a private farm from C. */
#include "farmer/net/blocking.h"
#include "farmer/net/private_farm_api.h"
#include "tests/c/support/fleet.h"

static bool interrupt_once(void *context)
{
    bool *is_armed = context;
    bool was_armed = *is_armed;

    *is_armed = false;
    return was_armed;
}

START_TEST(a_close_after_an_interrupt_does_not_wait_for_a_hung_step)
{
    const char *offer = test_format("probe=%s", built_plugin("probe"));
    struct farmer *farmer;
    bool is_armed = false;

    /* The close deadline is longer than a test may take. */
    ASSERT_OK(farmer_open_private(built_program("farm"),
                                  ARGS("--env", offer, "--close-timeout", "5m"), NULL, &farmer,
                                  &client_error));
    farmer_set_interrupt(farmer, interrupt_once, &is_armed);
    struct farmer_lease *lease = fleet_lease(farmer);
    is_armed = true;
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_HANG, NULL), FARM_EINTERRUPTED, "interrupted");
    double start = test_seconds();
    farmer_release(lease);
    farmer_close(farmer);
    ck_assert_double_lt(test_seconds() - start, FLEET_PATIENCE);
}
END_TEST

static bool says_no(void)
{
    return false;
}

static atomic_bool is_driving;

static void *drive(void *context)
{
    struct loop *loop = context;

    loop_lock(loop);
    for (is_driving = true; is_driving;)
        loop_poll(loop, NEVER);
    loop_unlock(loop);
    return NULL;
}

/* Python closes an env from another thread by arming the hook and asking for a recheck. A thread
 * that neither drives the loop nor takes signals would not otherwise call the hook. */
START_TEST(a_close_from_another_thread_ends_a_wait_that_is_just_beginning)
{
    const char *offer = test_format("probe=%s", built_plugin("probe"));
    struct farmer *farmer;
    bool is_armed = false;
    pthread_t driver;

    ASSERT_OK(farmer_open_private(built_program("farm"), ARGS("--env", offer), NULL, &farmer,
                                  &client_error));
    farmer_set_interrupt(farmer, interrupt_once, &is_armed);
    farmer->thread_takes_signals = says_no;
    struct farmer_lease *lease = fleet_lease(farmer);
    ck_assert_int_eq(pthread_create(&driver, NULL, drive, &farmer->loop), 0);
    WAIT_UNTIL(is_driving);

    is_armed = true;
    farmer_recheck_waits(farmer);
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_HANG, NULL), FARM_EINTERRUPTED, "interrupted");

    is_driving = false;
    loop_ring(&farmer->loop);
    ck_assert_int_eq(pthread_join(driver, NULL), 0);
    farmer_release(lease);
    farmer_close(farmer);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Closing a private farm");
    TCase *tests = tcase_create("closing");
    tcase_add_test(tests, a_close_after_an_interrupt_does_not_wait_for_a_hung_step);
    tcase_add_test(tests, a_close_from_another_thread_ends_a_wait_that_is_just_beginning);
    suite_add_tcase(suite, tests);
    return suite;
}
