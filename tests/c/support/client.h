/* libfarmer's public calls against real farms, for tests that expect them to succeed. */
#ifndef TESTS_SUPPORT_CLIENT_H
#define TESTS_SUPPORT_CLIENT_H

#include <string.h>

#include "farmer.h"
#include "tests/c/support/support.h"

/* The observation and the commands of tests/plugins/probe.c. */
struct probe_observation {
    double steps, all_steps, sum, last, pid, slot, episode, draw;
};
struct probe_action {
    double value, command;
};
enum probe_command {
    PROBE_NONE,
    PROBE_CRASH,
    PROBE_EXIT,
    PROBE_HANG,
    PROBE_SLEEP,
    PROBE_ERROR,
    PROBE_FAULT,
    PROBE_END,
    PROBE_PRINT,
    PROBE_LEAK,
    PROBE_CHILD,
    PROBE_REPORT
};

/* Pass its address to the calls in the macros below. */
extern struct farm_error client_error;

#define ASSERT_OK(call) ck_assert_msg((call) == FARM_OK, "%s: %s", #call, client_error.message)
#define ASSERT_FAILS(call, expected, text)                                                         \
    client_assert_fails((call), (expected), (text), __FILE__, __LINE__)
void client_assert_fails(enum farm_status status, enum farm_status expected, const char *text,
                         const char *file, int line);

/* OPTIONS({"autoreset", "disabled"}, {"envs_per_worker", "2"}) */
#define OPTIONS(...) ((const struct farmer_option[]){__VA_ARGS__, {NULL, NULL}})

/* A farm that offers "cartpole" and "probe". */
struct test_farm *client_start_farm(int capacity);
/* `second` may be NULL. */
struct farmer *client_open(const struct test_farm *first, const struct test_farm *second);

static inline const struct probe_observation *probe_of(const struct farmer_result *result)
{
    return result->observation;
}

#endif
