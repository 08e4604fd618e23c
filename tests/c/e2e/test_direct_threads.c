/* Steps that bypass a private farm, driven by threads and by a program's own event loop, and what
 * the farm's meters make of them. `make tsan` runs it under ThreadSanitizer. */
#include <jansson.h>
#include <poll.h>
#include <signal.h>

#include "farmer/net/context.h"
#include "farmer/net/private_farm_api.h"
#include "tests/c/support/fleet.h"

enum { THREADS = 4, STEPS = 400, TROUBLE_EVERY = 50 };

static struct farmer *farmer;

static void start(void)
{
    const char *offer = test_format("probe=%s", built_plugin("probe"));

    ASSERT_OK(farmer_open_private(built_program("farm"), ARGS("--env", offer, "--capacity", "8"),
                                  NULL, &farmer, &client_error));
}

struct player {
    pthread_t thread;
    struct farmer_lease *lease;
    double value;
    int steps;
    enum farm_status status;
    struct farm_error err;
};

static atomic_uint finished_players;

/* Every so often a step fails, and so goes through the farm. It stops at a wrong result. */
static void *play(void *context)
{
    struct player *player = context;
    const struct farmer_result *result;

    for (int turn = 1;; turn++) {
        bool fails = turn % TROUBLE_EVERY == 0;
        struct probe_action action = {player->value, fails ? PROBE_ERROR : PROBE_NONE};
        player->status = farmer_step(player->lease, &action, sizeof action, &result, &player->err);
        if (fails && player->status == FARM_EENV)
            continue;
        if (fails || player->status != FARM_OK ||
            probe_of(result)->sum != (player->steps + 1) * player->value)
            break;
        if (++player->steps == STEPS)
            atomic_fetch_add_explicit(&finished_players, 1, memory_order_relaxed);
    }
    return NULL;
}

START_TEST(threads_step_their_own_envs_until_the_farmer_is_closed_under_them)
{
    struct player players[THREADS] = {0};

    start();
    for (int i = 0; i < THREADS; i++) {
        players[i] = (struct player){.lease = fleet_lease(farmer), .value = i + 1};
        ck_assert_int_eq(pthread_create(&players[i].thread, NULL, play, &players[i]), 0);
    }
    WAIT_UNTIL_WITHIN(FLEET_PATIENCE,
                      atomic_load_explicit(&finished_players, memory_order_relaxed) == THREADS);
    farmer_close(farmer);
    for (int i = 0; i < THREADS; i++) {
        ck_assert_int_eq(pthread_join(players[i].thread, NULL), 0);
        ck_assert_msg(players[i].status == FARM_ESTALE, "%s", players[i].err.message);
        farmer_release(players[i].lease);
    }
}
END_TEST

/* It ignores the loop's timers, which would make up for a ring that was lost. */
static void sleep_and_advance(int timeout)
{
    struct pollfd events = {.fd = loop_fd(&farmer->loop), .events = POLLIN};

    if (timeout)
        ck_assert_int_eq(poll(&events, 1, FLEET_PATIENCE * 1000), 1);
    loop_advance(&farmer->loop);
}

/* The worker is stopped for the send, so that its answer cannot be there already. */
START_TEST(an_outside_loop_is_woken_for_a_step_sent_before_or_after_it_planned_its_sleep)
{
    start();
    struct farmer_batch *batch = fleet_batch(farmer, 1);
    pid_t worker = (pid_t)probe_of(farmer_batch_result(batch, 0))->pid;
    struct probe_action action = {1, PROBE_SLEEP};

    for (int step = 1; step <= 100; step++) {
        bool plans_first = step % 2;
        int timeout = plans_first ? loop_timeout(&farmer->loop) : 0;
        ck_assert_int_eq(kill(worker, SIGSTOP), 0);
        ASSERT_OK(farmer_batch_send(batch, &(size_t){0}, 1, &action, sizeof action, &client_error));
        ck_assert_int_eq(kill(worker, SIGCONT), 0);
        sleep_and_advance(plans_first ? timeout : loop_timeout(&farmer->loop));
        enum farm_status status;
        while ((status = farmer_batch_recv(batch, &(size_t){0}, 1, 0, &client_error)) ==
               FARM_ETIMEOUT)
            sleep_and_advance(loop_timeout(&farmer->loop));
        ASSERT_OK(status);
        ck_assert_double_eq(probe_of(farmer_batch_result(batch, 0))->steps, step);
    }
    farmer_batch_release(batch);
    farmer_close(farmer);
}
END_TEST

/* Whether the farm's "status", or the first of its "leases", has these counts. */
static bool has_counts(const char *topic, int steps, int episodes)
{
    char *text;

    ASSERT_OK(farmer_ask(farmer, topic, NULL, &text, &client_error));
    json_t *answer = json_loads(text, 0, NULL);
    json_t *counts = strcmp(topic, "status") == 0
                         ? json_object_get(json_object_get(answer, "totals"), "counters")
                         : json_array_get(json_object_get(answer, "leases"), 0);
    ck_assert_msg(counts, "%.1000s", text);
    bool matches = json_integer_value(json_object_get(counts, "steps")) == steps &&
                   json_integer_value(json_object_get(counts, "episodes")) == episodes;
    json_decref(answer);
    free(text);
    return matches;
}

START_TEST(the_meters_count_each_step_once_and_keep_those_of_a_worker_that_died)
{
    start();
    struct farmer_lease *lease = fleet_lease(farmer);

    for (size_t step = 1; step <= 30; step++)
        fleet_count_to(lease, step);
    ASSERT_FAILS(fleet_step(lease, 0, PROBE_ERROR, NULL), FARM_EENV, "probe error");
    ASSERT_OK(fleet_step(lease, 0, PROBE_END, NULL));
    WAIT_UNTIL(has_counts("status", 31, 1));
    WAIT_UNTIL(has_counts("leases", 31, 1));

    struct farmer_lease *doomed = fleet_lease(farmer);
    fleet_count_to(doomed, 1);
    ASSERT_FAILS(fleet_step(doomed, 3, PROBE_EXIT, NULL), FARM_EFAULT, "the step may have run");
    ck_assert(has_counts("status", 32, 1));
    farmer_release(doomed);
    farmer_release(lease);
    farmer_close(farmer);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Direct steps");
    TCase *tests = tcase_create("direct");

    tcase_set_timeout(tests, 3 * FLEET_PATIENCE);
    tcase_add_test(tests, threads_step_their_own_envs_until_the_farmer_is_closed_under_them);
    tcase_add_test(tests,
                   an_outside_loop_is_woken_for_a_step_sent_before_or_after_it_planned_its_sleep);
    tcase_add_test(tests, the_meters_count_each_step_once_and_keep_those_of_a_worker_that_died);
    suite_add_tcase(suite, tests);
    return suite;
}
