/* Many batches, threads or farms on one farmer: what they share, and what stays bounded. */
#include <glob.h>
#include <poll.h>
#include <sys/resource.h>

#include "common/msgpack/writer.h"
#include "farmer/batch/batch.h"
#include "farmer/batch/c_results.h"
#include "farmer/net/context.h"
#include "tests/c/support/expect.h"
#include "tests/c/support/fleet.h"

enum { BATCHES = 200, STEPS = 5, THREADS = 200 };

static struct farmer *farmer;

static void finish(void)
{
    farmer_close(farmer);
}

static size_t open_descriptors(void)
{
    glob_t found;

    ck_assert_int_eq(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void send_step(struct farmer_batch *batch, double value, enum probe_command command)
{
    struct probe_action action = {value, command};
    ASSERT_OK(farmer_batch_send(batch, &(size_t){0}, 1, &action, sizeof action, &client_error));
}

static const struct probe_observation *seen_by(const struct farmer_batch *batch)
{
    return probe_of(farmer_batch_result(batch, 0));
}

/* ---- A program's own event loop ---- */

struct player {
    struct task observer;
    struct farmer_batch *batch;
    bool has_news;
    int number;
    int stage; /* How many it has finished of: opening, a reset, and its steps. */
};

/* It runs with the loop's lock, so the calls of the batch are left to the program's loop. */
static void note_news(struct task *task, mono_ms now)
{
    (void)now;
    list_item(task, struct player, observer)->has_news = true;
}

static void begin(struct player *player, const char *env, size_t count)
{
    struct batch_request request = {.env = env, .count = count, .timeout = FARMER_FOREVER};

    *player = (struct player){0};
    task_init(&player->observer, &farmer->loop, note_news);
    ASSERT_OK(batch_begin(farmer, &request, &player->observer, &player->batch, &client_error));
}

static void end(struct player *player)
{
    farmer_batch_release(player->batch);
    player->batch = NULL;
    loop_lock(&farmer->loop);
    task_stop(&player->observer);
    loop_unlock(&farmer->loop);
}

static void send_reset(struct farmer_batch *batch)
{
    struct buffer *argument = batch_stage(batch, 0, OP_RESET, &client_error);

    ck_assert_ptr_nonnull(argument);
    pack_array(argument, 2);
    pack_nil(argument);
    pack_nil(argument);
    ASSERT_OK(batch_submit(batch, BATCH_LOCK_STEP, &client_error));
}

/* Takes a result, if it has come, and sends what follows it. */
static void play(struct player *player)
{
    struct farmer_batch *batch = player->batch;
    enum farm_status status = player->stage == 0 ? batch_collect_open(batch, 0, &client_error)
                              : player->stage == 1
                                  ? batch_collect_all(batch, 0, &client_error)
                                  : farmer_batch_recv(batch, &(size_t){0}, 1, 0, &client_error);

    if (status == FARM_ETIMEOUT)
        return;
    ASSERT_OK(status);
    int steps = player->stage++ - 1;
    if (steps > 0)
        ck_assert_double_eq(seen_by(batch)->sum, steps * player->number);
    if (steps < 0) {
        ASSERT_OK(c_results_attach(batch, &client_error));
        send_reset(batch);
    } else if (steps < STEPS) {
        send_step(batch, player->number, PROBE_NONE);
    }
}

static void sleep_and_advance(void)
{
    struct loop *loop = &farmer->loop;

    poll(&(struct pollfd){.fd = loop_fd(loop), .events = POLLIN}, 1, loop_timeout(loop));
    loop_advance(loop);
}

START_TEST(a_poll_loop_drives_hundreds_of_batches_over_one_data_connection)
{
    static struct player players[BATCHES];
    struct proxy *proxy = proxy_start(fleet_farm(BATCHES, "30s")->port);

    farmer = fleet_open(FLEET_LIST(proxy_address(proxy)));
    for (int i = 0; i < BATCHES; i++) {
        begin(&players[i], "probe", 1);
        players[i].number = i + 1;
    }
    for (int finished = 0; finished < BATCHES;) {
        bool had_news = false;
        finished = 0;
        for (struct player *player = players; player < players + BATCHES; player++) {
            bool is_finished = player->stage == 2 + STEPS;
            finished += is_finished;
            if (is_finished || !player->has_news)
                continue;
            had_news = true;
            player->has_news = false;
            play(player);
        }
        if (!had_news && finished < BATCHES)
            sleep_and_advance();
    }
    ck_assert_uint_eq(proxy_connections(proxy), 2); /* The other is the heartbeat's. */
    for (int i = 0; i < BATCHES; i++)
        end(&players[i]);
}
END_TEST

/* ---- Waiting for slots ---- */

static size_t waiting_at(const struct test_farm *farm)
{
    loop_advance(&farmer->loop);
    return fleet_count(farm, "waiting");
}

START_TEST(more_acquires_can_wait_at_a_farm_than_one_connection_carries)
{
    static struct player players[MAX_RESERVATIONS + 16];
    struct test_farm *farm = client_start_farm(2);

    farmer = client_open(farm, NULL);
    struct farmer_batch *held = fleet_batch(farmer, 2);
    for (int i = 0; i < ROWS(players); i++) /* Four kinds, since alike ones queue in the farmer. */
        begin(&players[i], i % 2 ? "probe" : "cartpole", 1 + i / 2 % 2);
    WAIT_UNTIL(waiting_at(farm) == ROWS(players));
    farmer_batch_release(held);
    for (int served = 0; served < ROWS(players);) {
        struct player *player = players;
        while (player < players + ROWS(players) && !(player->batch && player->has_news))
            player++;
        if (player == players + ROWS(players)) {
            sleep_and_advance();
            continue;
        }
        player->has_news = false;
        enum farm_status status = batch_collect_open(player->batch, 0, &client_error);
        if (status == FARM_ETIMEOUT)
            continue;
        ASSERT_OK(status);
        end(player);
        served++;
    }
}
END_TEST

START_TEST(a_queue_for_one_env_does_not_hold_up_a_request_for_another)
{
    static struct player queued[100];
    struct test_farm *full = fleet_farm(1, "30s");
    struct player other;

    farmer = client_open(full, test_farm_start(ARGS("--env", "cartpole")));
    struct farmer_batch *held = fleet_batch(farmer, 1);
    for (int i = 0; i < ROWS(queued); i++)
        begin(&queued[i], "probe", 1);
    begin(&other, "cartpole", 1);
    ASSERT_OK(batch_collect_open(other.batch, FLEET_PATIENCE, &client_error));
    end(&other);
    for (int i = 0; i < ROWS(queued); i++)
        end(&queued[i]);
    farmer_batch_release(held);
}
END_TEST

struct customer {
    pthread_t thread;
    enum farm_status status;
    int turn;
};

static void *take_a_turn(void *context)
{
    static atomic_int turns;
    struct customer *customer = context;
    struct farmer_lease *lease;
    struct farm_error err;

    customer->status =
        farmer_acquire(farmer, "probe", FARMER_FOREVER, OPTIONS({"reuse", "true"}), &lease, &err);
    customer->turn = turns++;
    farmer_release(lease);
    return NULL;
}

/* While no slot is granted, this moves on only when an acquire begins. */
static uint64_t last_group(void)
{
    loop_lock(&farmer->loop);
    uint64_t group = farmer->last_group;
    loop_unlock(&farmer->loop);
    return group;
}

START_TEST(hundreds_of_waiting_threads_take_no_descriptors_and_are_served_in_order)
{
    static struct customer customers[THREADS];

    farmer = client_open(fleet_farm(1, "30s"), NULL);
    struct farmer_lease *held = fleet_lease(farmer);
    size_t before = open_descriptors();
    for (int i = 0; i < THREADS; i++) {
        uint64_t group = last_group();
        ck_assert_int_eq(pthread_create(&customers[i].thread, NULL, take_a_turn, &customers[i]), 0);
        WAIT_UNTIL(last_group() > group);
    }
    ck_assert_uint_le(open_descriptors(), before + 1); /* The heartbeat may have connected since. */
    farmer_release(held);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(customers[i].thread, NULL);
        ck_assert_int_eq(customers[i].status, FARM_OK);
        ck_assert_int_eq(customers[i].turn, i);
    }
    ck_assert_uint_le(open_descriptors(), before + 1);
}
END_TEST

/* ---- Connections and farms ---- */

START_TEST(a_release_in_mid_step_does_not_disturb_the_neighbours_on_its_connection)
{
    struct test_farm *farm = fleet_farm(3, "30s");
    struct proxy *proxy = proxy_start(farm->port);

    farmer = fleet_open(FLEET_LIST(proxy_address(proxy)));
    struct farmer_batch *neighbours[] = {fleet_batch(farmer, 1), fleet_batch(farmer, 1)};
    for (int round = 1; round <= 3; round++) {
        struct farmer_batch *leaver = fleet_batch(farmer, 1);
        send_step(neighbours[0], 100, PROBE_SLEEP);
        send_step(leaver, 30, PROBE_SLEEP);
        send_step(neighbours[1], 100, PROBE_SLEEP);
        farmer_batch_release(leaver);
        for (int i = 0; i < 2; i++) {
            ASSERT_OK(
                farmer_batch_recv(neighbours[i], &(size_t){0}, 1, FLEET_PATIENCE, &client_error));
            ck_assert_double_eq(seen_by(neighbours[i])->all_steps, round);
            ck_assert_double_eq(seen_by(neighbours[i])->sum, 100 * round);
        }
    }
    ck_assert_uint_eq(proxy_connections(proxy), 2); /* The other is the heartbeat's. */
    farmer_batch_release(neighbours[0]);
    farmer_batch_release(neighbours[1]);
}
END_TEST

START_TEST(idle_connections_take_at_most_an_eighth_of_the_descriptor_limit)
{
    enum { FARMS = 8, LIMIT = 64 };
    const char *addresses[FARMS + 1] = {NULL};
    struct rlimit limit;

    for (int i = 0; i < FARMS; i++)
        addresses[i] = fleet_farm(1, "30s")->address;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, limit.rlim_max}), 0);
    farmer = fleet_open(fleet_list(addresses));
    size_t before = open_descriptors();
    struct farmer_batch *batch = fleet_batch(farmer, FARMS);
    WAIT_UNTIL(open_descriptors() == before + (size_t)2 * FARMS);
    farmer_batch_release(batch);
    WAIT_UNTIL(open_descriptors() <= before + LIMIT / 8);
    farmer_batch_release(fleet_batch(farmer, FARMS));
}
END_TEST

/* With a capacity of 0, none of them is dialled. */
static const char *list_of_strangers(int round, uint16_t port)
{
    struct buffer entries = {0};

    for (int i = 1; i <= 200; i++)
        buffer_printf(&entries, "[\"127.1.%d.%d:%d\", 0],", round, i, port);
    const char *list = test_format("[%s]", buffer_text(&entries));
    buffer_free(&entries);
    return list;
}

START_TEST(farms_that_have_left_the_list_are_forgotten_unless_a_lease_is_there)
{
    struct test_farm *farm = fleet_farm(1, "30s");

    farmer = fleet_open(temp_file("list.json", FLEET_LIST(farm->address)));
    struct farmer_lease *lease = fleet_lease(farmer);
    for (int round = 0; round < 10; round++) {
        temp_file("list.json", list_of_strangers(round, farm->port));
        ASSERT_OK(farmer_reload(farmer, &client_error));
    }
    farmer_lock(farmer);
    size_t listed = farmer->farm_count, former = farmer->former_count;
    farmer_unlock(farmer);
    ck_assert_uint_eq(listed, 200);
    ck_assert_uint_le(former, 256);
    fleet_count_to(lease, 1);
    farmer_release(lease);
    WAIT_UNTIL(fleet_count(farm, "leased") == 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Many batches");
    TCase *tests = tcase_create("many");
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, a_poll_loop_drives_hundreds_of_batches_over_one_data_connection);
    tcase_add_test(tests, more_acquires_can_wait_at_a_farm_than_one_connection_carries);
    tcase_add_test(tests, a_queue_for_one_env_does_not_hold_up_a_request_for_another);
    tcase_add_test(tests, hundreds_of_waiting_threads_take_no_descriptors_and_are_served_in_order);
    tcase_add_test(tests, a_release_in_mid_step_does_not_disturb_the_neighbours_on_its_connection);
    tcase_add_test(tests, idle_connections_take_at_most_an_eighth_of_the_descriptor_limit);
    tcase_add_test(tests, farms_that_have_left_the_list_are_forgotten_unless_a_lease_is_there);
    suite_add_tcase(suite, tests);
    return suite;
}
