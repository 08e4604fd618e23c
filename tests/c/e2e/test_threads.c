/* Many threads on one farmer, while all that can change under them does. `make tsan` runs it under
 * ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "tests/c/support/client.h"

#define THREADS 8
#define STEPS 10
#define EPISODES_IN_A_PHASE 24
#define PATIENCE 60

/* Each only ever moves forward, so relaxed accesses do. They also order nothing, which leaves every
 * race inside the library in ThreadSanitizer's sight. */
#define PEEK(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define BUMP(variable) atomic_fetch_add_explicit(&(variable), 1, memory_order_relaxed)

struct player {
    pthread_t thread;
    size_t index;
    char complaint[sizeof(struct farm_error)]; /* Check's assertions would order the threads. */
};

static struct farmer *farmer;
static struct player players[THREADS];
static const char *doomed_address;
static atomic_uint episodes, doomed_episodes, complaints, killed, winding_down, log_lines;
static atomic_uint holding;

static void complain(struct player *player, const char *text)
{
    snprintf(player->complaint, sizeof player->complaint, "%s", text);
    BUMP(complaints);
}

static bool is_loss(enum farm_status status)
{
    return status == FARM_ELOST || status == FARM_ESTALE || status == FARM_EFAULT;
}

static void check_result(struct player *player, const struct farmer_result *result, int steps)
{
    const struct probe_observation *seen = probe_of(result);
    if (seen->steps != steps || seen->sum != steps * (double)player->index)
        complain(player, "a step was lost, doubled or given to another thread's env");
}

static void play_with_a_lease(struct player *player)
{
    struct probe_action action = {.value = (double)player->index};
    const struct farmer_result *result;
    struct farmer_lease *lease;
    struct farm_error err;

    if (farmer_acquire(farmer, "probe", PATIENCE,
                       OPTIONS({"reuse", player->index % 2 ? "true" : "false"}), &lease,
                       &err) != FARM_OK) {
        complain(player, err.message);
        return;
    }
    bool doomed = strcmp(farmer_lease_farm(lease), doomed_address) == 0;
    enum farm_status status = farmer_reset(lease, NULL, NULL, &result, &err);
    for (int step = 1; step <= STEPS && status == FARM_OK; step++) {
        status = farmer_step(lease, &action, sizeof action, &result, &err);
        if (status == FARM_OK)
            check_result(player, result, step);
    }
    if (status != FARM_OK && !(doomed && PEEK(killed) && is_loss(status)))
        complain(player, err.message);
    if (doomed)
        BUMP(doomed_episodes);
    farmer_release(lease);
}

static void play_with_a_batch(struct player *player)
{
    struct probe_action actions[2] = {{.value = (double)player->index},
                                      {.value = (double)player->index}};
    struct farmer_batch *batch;
    struct farm_error err;
    bool faulted = false;

    if (farmer_batch_acquire(farmer, "probe", 2, PATIENCE, NULL, &batch, &err) != FARM_OK) {
        complain(player, err.message);
        return;
    }
    enum farm_status status = farmer_batch_reset(batch, NULL, NULL, NULL, &err);
    for (int step = 1; step <= STEPS && status == FARM_OK && !faulted; step++) {
        status = farmer_batch_step(batch, actions, sizeof actions, &err);
        for (size_t i = 0; i < 2 && status == FARM_OK; i++) {
            const struct farmer_result *result = farmer_batch_result(batch, i);
            faulted |= result->fault != NULL;
            if (!result->fault)
                check_result(player, result, step);
            else if (!PEEK(killed))
                complain(player, result->fault);
        }
    }
    if (status != FARM_OK)
        complain(player, err.message);
    farmer_batch_release(batch);
}

/* Steps until the farmer is closed under it. */
static void hold_to_the_end(struct player *player)
{
    struct probe_action action = {0};
    const struct farmer_result *result;
    struct farmer_lease *lease;
    struct farm_error err;

    enum farm_status status = farmer_acquire(farmer, "probe", PATIENCE, NULL, &lease, &err);
    atomic_fetch_add(&holding, 1); /* Ordered: the farmer must outlive the acquire. */
    if (status != FARM_OK) {
        complain(player, err.message);
        return;
    }
    status = farmer_reset(lease, NULL, NULL, &result, &err);
    while (status == FARM_OK)
        status = farmer_step(lease, &action, sizeof action, &result, &err);
    if (status != FARM_ESTALE)
        complain(player, err.message);
    farmer_release(lease);
}

static void *play(void *context)
{
    struct player *player = context;

    while (!PEEK(winding_down) && !PEEK(complaints)) {
        if (player->index < 2)
            play_with_a_batch(player);
        else
            play_with_a_lease(player);
        BUMP(episodes);
    }
    hold_to_the_end(player);
    return NULL;
}

static void count_log_line(void *context, enum farmer_log_level level, const char *message)
{
    (void)context, (void)level, (void)message;
    BUMP(log_lines);
}

/* The doomed farm is found through a folder, so scouts start and stop all the while. */
static const char *write_list(const struct test_farm *lasting, bool with_doomed)
{
    return temp_file("farms.json", test_format("[\"%s\", {\"dir\": \"%s\"}]", lasting->address,
                                               with_doomed ? "doomed" : "absent"));
}

static void let_them_play(void)
{
    unsigned goal = PEEK(episodes) + EPISODES_IN_A_PHASE;
    WAIT_UNTIL_WITHIN(PATIENCE, PEEK(episodes) >= goal || PEEK(complaints));
}

START_TEST(threads_share_a_farmer_through_reloads_a_killed_farm_and_its_closing)
{
    struct test_farm *lasting = client_start_farm(THREADS + 1); /* At times too few. */
    struct test_farm *doomed =
        test_farm_start(ARGS(test_format("--env=probe=%s", built_plugin("probe")), "--capacity=4",
                             "--register", temp_path("doomed")));

    doomed_address = doomed->address;
    ASSERT_OK(farmer_open(write_list(lasting, true), NULL, &farmer, &client_error));
    farmer_set_logger(farmer, FARMER_LOG_DEBUG, count_log_line, NULL);
    for (size_t i = 0; i < THREADS; i++) {
        players[i].index = i;
        ck_assert_int_eq(pthread_create(&players[i].thread, NULL, play, &players[i]), 0);
    }
    for (int round = 0; round < 6; round++) {
        let_them_play();
        write_list(lasting, round % 2);
        ASSERT_OK(farmer_reload(farmer, &client_error));
    }
    unsigned before = PEEK(doomed_episodes);
    WAIT_UNTIL_WITHIN(PATIENCE, PEEK(doomed_episodes) > before || PEEK(complaints));
    BUMP(killed);
    test_farm_kill(doomed);
    let_them_play();
    write_list(lasting, false); /* For the farmer to notice by itself. */
    let_them_play();

    BUMP(winding_down);
    WAIT_UNTIL_WITHIN(2 * PATIENCE, atomic_load(&holding) == THREADS);
    farmer_close(farmer);
    for (size_t i = 0; i < THREADS; i++) {
        ck_assert_int_eq(pthread_join(players[i].thread, NULL), 0);
        ck_assert_msg(!players[i].complaint[0], "thread %zu: %.1000s", i, players[i].complaint);
    }
    ck_assert_uint_gt(PEEK(log_lines), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("threads");
    TCase *tests = tcase_create("threads");

    tcase_set_timeout(tests, 4 * PATIENCE);
    tcase_add_test(tests, threads_share_a_farmer_through_reloads_a_killed_farm_and_its_closing);
    suite_add_tcase(suite, tests);
    return suite;
}
