/* Learns to balance CartPole from a libevent loop, on a private farm. There is no server to start.
 *
 *     event_loop [ENV]
 *
 * Each player has a lease, and plays episode after episode at its own pace. It tries a variation of
 * the best policy so far, which is kept if it does at least as well. No call blocks, so the loop is
 * free for the program's other work. Exits with 0 only if the policy has learnt. */
#include <stdio.h>
#include <stdlib.h>

#include <event2/event.h>
#include <farmer.h>

#define PLAYERS 16
#define WEIGHTS 4
#define SOLVED 475.0 /* Gymnasium's threshold for CartPole-v1, whose best return is 500. */
#define MOST_EPISODES 2000

struct policy {
    double weights[WEIGHTS];
    double score;
};

struct player {
    struct farmer_lease *lease;
    bool has_begun;
    struct policy policy;
};

struct trainer {
    struct event_base *base;
    struct event *wake;
    struct farmer_queue *queue;
    struct player players[PLAYERS];
    struct policy best;
    uint64_t episodes;
};

static void check(enum farm_status status, const struct farm_error *err)
{
    if (status == FARM_OK)
        return;
    (void)fprintf(stderr, "%s\n", err->message);
    exit(EXIT_FAILURE);
}

static void begin_episode(struct trainer *trainer, struct player *player)
{
    struct farm_error err;
    uint64_t seed = trainer->episodes++;

    player->has_begun = true;
    player->policy.score = 0;
    for (int i = 0; i < WEIGHTS; i++)
        player->policy.weights[i] = trainer->best.weights[i] / 2 + 2 * drand48() - 1;
    check(farmer_reset(player->lease, &seed, NULL, NULL, &err), &err);
}

static void act(struct player *player, const float *observation)
{
    struct farm_error err;
    double sum = 0;

    for (int i = 0; i < WEIGHTS; i++)
        sum += player->policy.weights[i] * observation[i];
    int64_t action = sum > 0;
    check(farmer_step(player->lease, &action, sizeof action, NULL, &err), &err);
}

/* The player's acquire, reset or step is done. */
static void take_turn(struct trainer *trainer, struct player *player)
{
    const struct farmer_result *result;
    struct farm_error err;

    check(farmer_finish(player->lease, &result, &err), &err);
    player->policy.score += result->reward;
    if (player->has_begun && !result->terminated && !result->truncated) {
        act(player, result->observation);
        return;
    }
    if (player->policy.score > trainer->best.score) {
        trainer->best = player->policy;
        printf("a return of %.0f\n", trainer->best.score);
    }
    begin_episode(trainer, player);
}

static void advance(evutil_socket_t fd, short events, void *context)
{
    struct trainer *trainer = context;
    uint64_t tags[PLAYERS];
    double timeout;
    (void)fd, (void)events;

    size_t count = farmer_queue_advance(trainer->queue, tags, PLAYERS, &timeout);
    for (size_t i = 0; i < count; i++)
        take_turn(trainer, &trainer->players[tags[i]]);
    struct timeval wait = {(time_t)timeout, (suseconds_t)(timeout * 1e6) % 1000000};
    if (trainer->best.score < SOLVED && trainer->episodes < MOST_EPISODES)
        event_add(trainer->wake, &wait);
}

int main(int argc, char **argv)
{
    const struct farmer_option options[] = {{"capacity", "16"}, {NULL, NULL}};
    const char *env = argc > 1 ? argv[1] : "cartpole";
    struct trainer trainer = {.base = event_base_new()};
    struct farmer *farmer;
    struct farm_error err;

    check(farmer_open_local(options, &farmer, &err), &err);
    check(farmer_queue_open(farmer, &trainer.queue, &err), &err);
    for (uint64_t i = 0; i < PLAYERS; i++) {
        struct farmer_lease **lease = &trainer.players[i].lease;
        check(farmer_queue_acquire(trainer.queue, i, env, 60, NULL, lease, &err), &err);
    }
    trainer.wake =
        event_new(trainer.base, farmer_queue_fd(trainer.queue), EV_READ, advance, &trainer);
    event_active(trainer.wake, EV_READ, 0);
    event_base_dispatch(trainer.base);

    for (int i = 0; i < PLAYERS; i++)
        farmer_release(trainer.players[i].lease);
    event_free(trainer.wake);
    event_base_free(trainer.base);
    farmer_queue_close(trainer.queue);
    farmer_close(farmer);
    puts(trainer.best.score >= SOLVED ? "solved" : "not solved");
    return trainer.best.score >= SOLVED ? EXIT_SUCCESS : EXIT_FAILURE;
}
