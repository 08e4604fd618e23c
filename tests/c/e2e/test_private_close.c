/* Closing a private farm from C. */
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

Suite *test_suite(void)
{
    Suite *suite = suite_create("Closing a private farm");
    TCase *tests = tcase_create("closing");
    tcase_add_test(tests, a_close_after_an_interrupt_does_not_wait_for_a_hung_step);
    suite_add_tcase(suite, tests);
    return suite;
}
