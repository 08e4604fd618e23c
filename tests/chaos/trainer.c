/* trainer LIST CAPACITY PRIVATE_CAPACITY FARM_PROGRAM [FARM_FLAG]...
 *
 * Steps counting envs in several styles at once, on the listed farms and on a private one, and
 * checks every result. It prints "training" once all have begun.
 *
 * A line on standard input means that the faults are over. Then every env must step on without
 * one, and every slot must be there to lease. It prints its figures and "released", and closes its
 * farmers when standard input ends. */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

#include "farmer/net/private_farm_api.h"
#include "tests/chaos/style.h"

// clang-format off
#define PLAIN_ENV      {"env_kwargs", LEDGER_KWARGS(false)}
#define REPLAYABLE_ENV {"env_kwargs", LEDGER_KWARGS(true)}
#define RAISE          {"on_fault", "raise"}
#define REPLAY         {"on_fault", "replay"}
#define PACKED         {"envs_per_worker", "2"}
#define SAME_STEP      {"autoreset", "same_step"}
#define CHECKPOINTS    {"checkpoint_steps", "6"}
#define NO_CHECKPOINTS {"checkpoint_steps", "0"}

/* A style whose name begins with "private" runs on the private farm. */
static struct style styles[] = {
    {"lock step, with a spare", LOCK_STEP,
     .options = {PLAIN_ENV, {"spares", "1"}}},
    {"lock step, packed, recycled", LOCK_STEP,
     .options = {PLAIN_ENV, PACKED, SAME_STEP, {"recycle_episodes", "5"}}},
    {"lock step, raise", LOCK_STEP,
     .options = {PLAIN_ENV, RAISE}},
    {"first ready, recycled", FIRST_READY,
     .options = {PLAIN_ENV, SAME_STEP, {"recycle_steps", "200"}}},
    {"first ready, packed", FIRST_READY,
     .options = {PLAIN_ENV, PACKED}},
    {"a lease for each episode", SINGLE_LEASE,
     .options = {PLAIN_ENV, RAISE}, .episodes_per_lease = 1},

    {"replay: lock step, with a spare", LOCK_STEP,
     .options = {REPLAYABLE_ENV, REPLAY, NO_CHECKPOINTS, {"spares", "1"}}},
    {"replay: lock step, packed, checkpoints", LOCK_STEP,
     .options = {REPLAYABLE_ENV, REPLAY, CHECKPOINTS, PACKED, SAME_STEP, {"recycle_episodes", "5"}}},
    {"replay: first ready, small record", FIRST_READY,
     .options = {REPLAYABLE_ENV, REPLAY, NO_CHECKPOINTS, SAME_STEP, {"replay_limit", "600"}}},
    {"replay: first ready, packed, checkpoints", FIRST_READY,
     .options = {REPLAYABLE_ENV, REPLAY, CHECKPOINTS, PACKED, {"recycle_steps", "200"}}},
    {"replay: an env that never repeats", FIRST_READY,
     .options = {PLAIN_ENV, REPLAY, CHECKPOINTS}},
    {"replay: a single lease", SINGLE_LEASE,
     .options = {REPLAYABLE_ENV, REPLAY, CHECKPOINTS}, .episodes_per_lease = 10},

    {"private: lock step, packed, recycled", LOCK_STEP,
     .options = {PLAIN_ENV, PACKED, {"recycle_episodes", "5"}}},
    {"private, replay: lock step", LOCK_STEP,
     .options = {REPLAYABLE_ENV, REPLAY, NO_CHECKPOINTS, SAME_STEP}},
    {"private, replay: first ready, checkpoints", FIRST_READY,
     .options = {REPLAYABLE_ENV, REPLAY, CHECKPOINTS, PACKED}},
};
// clang-format on
#define STYLE_COUNT (sizeof styles / sizeof *styles)

_Static_assert(LEDGER_MOST_ENVS / STYLE_ENVS >= STYLE_COUNT, "each env needs an id of its own");

static size_t count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;

    if (!directory)
        abort();
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void log_line(void *context, enum farmer_log_level level, const char *message)
{
    struct timespec now;
    (void)context, (void)level;
    clock_gettime(CLOCK_MONOTONIC, &now);
    fprintf(stderr, "%lld.%03ld %s\n", (long long)now.tv_sec, now.tv_nsec / 1000000, message);
}

static struct farmer *open_listed(const char *list)
{
    struct farmer *farmer;
    struct farm_error err;

    must(farmer_open(list, NULL, &farmer, &err), "the listed farms", &err);
    farmer_set_logger(farmer, FARMER_LOG_DEBUG, log_line, NULL);
    return farmer;
}

/* `command` is the farm's program and then its flags, and ends with NULL. */
static struct farmer *open_private(const char *const *command)
{
    struct farmer *farmer;
    struct farm_error err;

    must(farmer_open_private(command[0], command + 1, NULL, &farmer, &err), "the private farm",
         &err);
    farmer_set_logger(farmer, FARMER_LOG_DEBUG, log_line, NULL);
    return farmer;
}

/* Tells run.py of a stage, and waits until it sends a character or closes the pipe. */
static void announce_and_wait(const char *stage)
{
    puts(stage);
    fflush(stdout);
    (void)getchar();
}

static void *train_style(void *style)
{
    style_train(style);
    return NULL;
}

static void train(struct farmer *listed, struct farmer *private)
{
    pthread_t threads[STYLE_COUNT];

    for (unsigned i = 0; i < STYLE_COUNT; i++) {
        bool is_private = strncmp(styles[i].name, "private", strlen("private")) == 0;
        style_begin(&styles[i], is_private ? private : listed, i * STYLE_ENVS);
        if (pthread_create(&threads[i], NULL, train_style, &styles[i]) != 0)
            abort();
    }
    announce_and_wait("training");
    style_faults_over = true;
    style_print_heading();
    for (size_t i = 0; i < STYLE_COUNT; i++) {
        pthread_join(threads[i], NULL);
        style_print_figures(&styles[i]);
    }
}

static void lease_everything(struct farmer *farmer, const char *capacity)
{
    size_t count = strtoul(capacity, NULL, 10);
    struct farmer_batch *batch;
    struct farm_error err;

    must(farmer_batch_acquire(farmer, "probe", count, STYLE_TIMEOUT, NULL, &batch, &err),
         "full capacity", &err);
    must(farmer_batch_reset(batch, NULL, NULL, NULL, &err), "full capacity", &err);
    farmer_batch_release(batch);
}

static bool maps_an_arena(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    bool found = false;

    if (!maps)
        abort();
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, "envfarm-arena");
    fclose(maps);
    return found;
}

/* Names what the closed farmers have left in this process, or returns NULL. */
static const char *find_leftover(size_t first_descriptors)
{
    if (count_descriptors() != first_descriptors)
        return "a descriptor";
    if (maps_an_arena())
        return "the private farm's shared memory";
    return waitpid(-1, NULL, WNOHANG) >= 0 ? "a child process" : NULL;
}

int main(int argc, char **argv)
{
    size_t descriptors = count_descriptors();

    if (argc < 5) {
        fputs("usage: trainer LIST CAPACITY PRIVATE_CAPACITY FARM_PROGRAM [FARM_FLAG]...\n",
              stderr);
        return EXIT_FAILURE;
    }
    struct farmer *listed = open_listed(argv[1]);
    struct farmer *private = open_private((const char *const *)argv + 4);
    train(listed, private);
    lease_everything(listed, argv[2]);
    lease_everything(private, argv[3]);
    announce_and_wait("released");
    farmer_close(listed);
    farmer_close(private);

    const char *leftover = find_leftover(descriptors);
    if (leftover)
        fprintf(stderr, "%s is left after the farmers have closed\n", leftover);
    return leftover ? EXIT_FAILURE : EXIT_SUCCESS;
}
