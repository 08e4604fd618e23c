#include "tests/c/support/client.h"

struct farm_error client_error;

void client_assert_fails(enum farm_status status, enum farm_status expected, const char *text,
                         const char *file, int line)
{
    ck_assert_msg(status == expected && client_error.status == expected &&
                      strstr(client_error.message, text),
                  "%s:%d: expected %s with \"%s\", and got %s: %.500s", file, line,
                  farmer_status_name(expected), text, farmer_status_name(status),
                  status == FARM_OK ? "" : client_error.message);
}

struct test_farm *client_start_farm(int capacity)
{
    return test_farm_start(ARGS("--env", "cartpole", "--env",
                                test_format("probe=%s", built_plugin("probe")), "--capacity",
                                test_format("%d", capacity)));
}

struct farmer *client_open(const struct test_farm *first, const struct test_farm *second)
{
    const char *list = second ? test_format("[\"%s\", \"%s\"]", first->address, second->address)
                              : test_format("[\"%s\"]", first->address);
    struct farmer *farmer;
    ASSERT_OK(farmer_open(list, NULL, &farmer, &client_error));
    return farmer;
}
