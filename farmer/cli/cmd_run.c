/* farmer run: random episodes, to see that an env and its farms work, and how fast. */
#include <time.h>

#include "common/config/units.h"
#include "farmer/cli/run_report.h"
#include "farmer/cli/terminal.h"

#define DEFAULT_EPISODES 10
#define DEFAULT_TIMEOUT_MS 60000
#define MAX_ENVS 65536
#define MAX_EPISODES 1000000
#define MAX_EPISODES_LISTED 100
#define RANDOM_SEED_RANGE 1000000000

enum { ENVS, EPISODES, ENVS_PER_WORKER, ENV_KWARGS, SEED, TIMEOUT, FLAG_COUNT };

static const struct flag flags[FLAG_COUNT] = {
    [ENVS] = {"--envs", "N", "envs to step together (default: 1)"},
    [EPISODES] = {"--episodes", "N", "episodes in all (default: 10, or one for each env)"},
    [ENVS_PER_WORKER] = {"--envs-per-worker", "K|auto", "envs that share a process (default: 1)"},
    [ENV_KWARGS] = {"--env-kwargs", "JSON", "the env's arguments, as an object"},
    [SEED] = {"--seed", "S", "seeds the actions, and env i with S + i (default: any)"},
    [TIMEOUT] = {"--timeout", "T", "how long to wait for slots, or a replacement (default: 60s)"},
};

struct settings {
    uint64_t envs, episodes, seed;
    mono_ms timeout;
};

/* Each env plays an equal share of the episodes. Taking those that end first would favour short
 * ones. */
struct env_progress {
    struct episode episode;
    uint64_t episodes_left;
};

static enum farm_status read_count(const struct invocation *invocation, size_t flag, uint64_t least,
                                   uint64_t most, uint64_t *count, struct farm_error *err)
{
    const char *text = invocation->values[flag];
    if (!text || units_parse_count(text, least, most, count, err) == FARM_OK)
        return FARM_OK;
    error_prefix(err, "%s", flags[flag].name);
    return FARM_EINVAL;
}

static enum farm_status read_settings(const struct invocation *invocation,
                                      struct settings *settings, struct farm_error *err)
{
    *settings = (struct settings){
        .envs = 1, .seed = clock_wall_us() % RANDOM_SEED_RANGE, .timeout = DEFAULT_TIMEOUT_MS};
    if (read_count(invocation, ENVS, 1, MAX_ENVS, &settings->envs, err) != FARM_OK)
        return FARM_EINVAL;
    settings->episodes = settings->envs > DEFAULT_EPISODES ? settings->envs : DEFAULT_EPISODES;
    if (read_count(invocation, EPISODES, 1, MAX_EPISODES, &settings->episodes, err) != FARM_OK ||
        read_count(invocation, SEED, 0, INT64_MAX, &settings->seed, err) != FARM_OK)
        return FARM_EINVAL;

    const char *timeout = invocation->values[TIMEOUT];
    if (!timeout || units_parse_duration(timeout, &settings->timeout, err) == FARM_OK)
        return FARM_OK;
    error_prefix(err, "%s", flags[TIMEOUT].name);
    return FARM_EINVAL;
}

/* Tries once first, so that the user is told what a wait is for. */
static enum farm_status acquire(struct farmer *farmer, const struct invocation *invocation,
                                const struct settings *settings, struct farmer_batch **batch,
                                struct farm_error *err)
{
    const struct farmer_option options[] = {
        {"envs_per_worker", invocation->values[ENVS_PER_WORKER]},
        {"env_kwargs", invocation->values[ENV_KWARGS]},
        {"autoreset", "same_step"},
        {NULL, NULL}};
    const char *env = invocation->operand;
    enum farm_status status =
        farmer_batch_acquire(farmer, env, settings->envs, 0, options, batch, err);
    bool lacks_room = status == FARM_EFULL || status == FARM_EUNREACHABLE;
    /* It is worth asking again after a refusal. A fixed list refuses again at once, but one with a
     * folder or a name waits for other farms, and logs why. */
    bool refused = status == FARM_EDENIED || status == FARM_ENOENV || status == FARM_EVERSION;
    double timeout =
        settings->timeout >= NEVER ? FARMER_FOREVER : clock_to_seconds(settings->timeout);
    if (status == FARM_OK)
        return farmer_batch_set_timeout(*batch, timeout, err);
    if (settings->timeout == 0 || !(lacks_room || refused))
        return status;

    if (lacks_room)
        terminal_print(stderr, "farmer: waiting: ", err->message);
    return farmer_batch_acquire(farmer, env, settings->envs, timeout, options, batch, err);
}

static enum farm_status reset_all(struct farmer_batch *batch, uint64_t seed, struct farm_error *err)
{
    size_t count = farmer_batch_count(batch);
    uint64_t *seeds = must_allocate(count, sizeof *seeds);
    for (size_t i = 0; i < count; i++)
        seeds[i] = seed + i;
    enum farm_status status = farmer_batch_reset(batch, seeds, NULL, NULL, err);
    free(seeds);
    return status;
}

/* True if the step ended an episode that counts towards the env's share. */
static bool count_step(struct env_progress *progress, const struct farmer_result *result,
                       struct run_report *report)
{
    if (!result->fault) {
        progress->episode.total += result->reward;
        progress->episode.length++;
        report->steps++;
    }
    if (!progress->episodes_left || !(result->terminated || result->truncated))
        return false;
    progress->episodes_left--;
    progress->episode.faulted = result->fault != NULL;
    report->episodes[report->episode_count++] = progress->episode;
    progress->episode = (struct episode){.env = progress->episode.env};
    return true;
}

/* Finer than clock_now(): a short run takes under a millisecond. */
static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static enum farm_status play(struct farmer_batch *batch, const struct settings *settings,
                             bool list_episodes, struct run_report *report, struct farm_error *err)
{
    const struct farmer_space *space = farmer_batch_action_space(batch);
    size_t size = farmer_space_size(space);
    size_t count = settings->envs;
    uint8_t *actions = must_allocate(count, size);
    struct env_progress *progress = must_allocate(count, sizeof *progress);
    for (size_t i = 0; i < count; i++)
        progress[i] = (struct env_progress){
            .episode = {.env = i}, .episodes_left = (settings->episodes + count - 1 - i) / count};

    uint64_t random_state = settings->seed;
    enum farm_status status = reset_all(batch, settings->seed, err);
    double start = seconds_now();
    while (status == FARM_OK && report->episode_count < settings->episodes) {
        for (size_t i = 0; i < count; i++)
            farmer_space_sample(space, &random_state, actions + i * size);
        status = terminal_stop_signal() ? farm_fail(err, FARM_EINTERRUPTED, "interrupted")
                                        : farmer_batch_step(batch, actions, count * size, err);
        for (size_t i = 0; status == FARM_OK && i < count; i++)
            if (count_step(&progress[i], farmer_batch_result(batch, i), report) && list_episodes)
                run_report_print_last_episode(report);
    }
    report->seconds = seconds_now() - start;
    report->interrupted = status == FARM_EINTERRUPTED;
    free(progress);
    free(actions);
    return status;
}

static enum farm_status play_and_report(struct farmer_batch *batch,
                                        const struct invocation *invocation,
                                        const struct settings *settings, struct farm_error *err)
{
    if (farmer_space_size(farmer_batch_action_space(batch)) == 0)
        return farm_fail(err, FARM_ECONFIG,
                         "cannot draw random actions for %s: its action space has no fixed layout",
                         invocation->operand);

    struct run_report report = {.env = invocation->operand,
                                .seed = settings->seed,
                                .shares = must_allocate(settings->envs, sizeof *report.shares),
                                .episodes =
                                    must_allocate(settings->episodes, sizeof *report.episodes)};
    for (size_t i = 0; i < settings->envs; i++)
        run_report_add_env(&report, farmer_batch_farm(batch, i));
    if (!invocation->json)
        run_report_print_start(&report);

    bool list_episodes = !invocation->json && settings->episodes <= MAX_EPISODES_LISTED;
    enum farm_status status = play(batch, settings, list_episodes, &report, err);
    if (status == FARM_OK || status == FARM_EINTERRUPTED)
        (invocation->json ? run_report_print_json : run_report_print_summary)(&report);
    run_report_free(&report);
    return status;
}

static enum farm_status run(const struct invocation *invocation, struct farm_error *err)
{
    struct settings settings;
    struct farmer *farmer = NULL;
    struct farmer_batch *batch = NULL;

    enum farm_status status = read_settings(invocation, &settings, err);
    if (status == FARM_OK)
        status = terminal_open_farmer(invocation, &farmer, err);
    if (status == FARM_OK)
        status = acquire(farmer, invocation, &settings, &batch, err);
    if (status == FARM_OK)
        status = play_and_report(batch, invocation, &settings, err);
    farmer_batch_release(batch);
    farmer_close(farmer);
    return status;
}

const struct command run_command = {
    .name = "run",
    .operand = "ENV",
    .summary = "Play random episodes of ENV, and print returns and steps per second.",
    .example = "farmer run cartpole --envs 2 --episodes 20 --list '[\"127.0.0.1:20099\"]'",
    .flags = flags,
    .flag_count = FLAG_COUNT,
    .run = run,
};
