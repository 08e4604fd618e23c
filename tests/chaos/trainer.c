/* trainer LIST CAPACITY
 *
 * Steps counting envs in several styles at once, and checks every result. Prints "training" once
 * all have begun. The end of standard input means that the faults are over: then every env must
 * step on without one, and all CAPACITY slots of the listed farms must be there to lease. */
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/chaos/ledger.h"

#define ENVS 4
#define FINAL_STEPS 50
#define TIMEOUT 60.0

struct style {
    const char *name;
    void (*play)(struct style *style);
    const char *packing, *autoreset;
    struct farmer_option extra;

    size_t count;
    struct farmer_batch *batch;
    struct ledger ledgers[ENVS];
    unsigned long raised;
    pthread_t thread;
};

static struct farmer *farmer;
static pthread_barrier_t begun;
static atomic_bool faults_over;

static void must(enum farm_status status, const char *who, const struct farm_error *err)
{
    if (status == FARM_OK)
        return;
    fprintf(stderr, "%s: %s: %s\n", who, farmer_status_name(status), err->message);
    _Exit(EXIT_FAILURE);
}

static bool is_fault(enum farm_status status)
{
    return status == FARM_EFAULT || status == FARM_ELOST || status == FARM_ESTALE;
}

static bool is_finished(struct style *style)
{
    bool finished = faults_over;

    for (size_t i = 0; i < style->count; i++) {
        if (!faults_over)
            style->ledgers[i].steps_since_fault = 0;
        finished &= style->ledgers[i].steps_since_fault >= FINAL_STEPS;
    }
    return finished;
}

static void take_step(struct style *style, size_t index)
{
    ledger_take_step(&style->ledgers[index], farmer_batch_result(style->batch, index),
                     strcmp(style->autoreset, "same_step") == 0);
}

static void reset_all(struct style *style)
{
    struct farm_error err;
    enum farm_status status;

    while (is_fault(status = farmer_batch_reset(style->batch, NULL, NULL, NULL, &err)))
        style->raised++;
    must(status, style->name, &err);
    for (size_t i = 0; i < ENVS; i++) {
        const struct farmer_result *result = farmer_batch_result(style->batch, i);
        /* Results that the failed call hid may have moved the env on. */
        style->ledgers[i].last = *probe_of(result);
        ledger_take_reset(&style->ledgers[i], result);
    }
}

/* With on_fault "truncate", only a run of replacements that fail may be raised. */
static void take_raised_fault(struct style *style, enum farm_status status,
                              const struct farm_error *err)
{
    bool raises = style->extra.name && strcmp(style->extra.name, "on_fault") == 0;

    if (!is_fault(status) || !(raises || strstr(err->message, "replacements in a row")))
        must(status, style->name, err);
    fprintf(stderr, "%s: raised: %s\n", style->name, err->message);
    style->raised++;
    for (size_t i = 0; i < ENVS; i++)
        style->ledgers[i].steps_since_fault = 0;
    reset_all(style);
}

static void play_lock_step(struct style *style)
{
    struct probe_action actions[ENVS];
    struct farm_error err;

    while (!is_finished(style)) {
        for (size_t i = 0; i < ENVS; i++)
            actions[i] = ledger_next_action(&style->ledgers[i]);
        enum farm_status status = farmer_batch_step(style->batch, actions, sizeof actions, &err);
        if (status != FARM_OK)
            take_raised_fault(style, status, &err);
        for (size_t i = 0; i < ENVS && status == FARM_OK; i++)
            take_step(style, i);
    }
}

static void play_first_ready(struct style *style)
{
    struct probe_action actions[ENVS];
    size_t ready[ENVS];
    struct farm_error err;

    for (size_t count = 0; !is_finished(style);) {
        for (size_t i = 0; i < ENVS && !count; i++)
            ready[i] = i;
        count = count ? count : ENVS;
        for (size_t i = 0; i < count; i++)
            actions[i] = ledger_next_action(&style->ledgers[ready[i]]);
        must(farmer_batch_send(style->batch, ready, count, actions, count * sizeof *actions, &err),
             style->name, &err);
        enum farm_status status = farmer_batch_recv(style->batch, ready, ENVS / 2, TIMEOUT, &err);
        if (status != FARM_OK)
            take_raised_fault(style, status, &err);
        count = status == FARM_OK ? ENVS / 2 : 0;
        for (size_t i = 0; i < count; i++)
            take_step(style, ready[i]);
    }
}

static enum farm_status play_episode(struct ledger *ledger, struct farm_error *err)
{
    const struct farmer_result *result;
    struct farmer_lease *lease;
    enum farm_status status = farmer_acquire(farmer, "probe", TIMEOUT,
                                             OPTIONS({"env_kwargs", LEDGER_KWARGS}), &lease, err);

    ledger->replaced = true;
    if (status == FARM_OK && (status = farmer_reset(lease, NULL, NULL, &result, err)) == FARM_OK)
        ledger_take_reset(ledger, result);
    while (status == FARM_OK && !ledger->over) {
        struct probe_action action = ledger_next_action(ledger);
        if ((status = farmer_step(lease, &action, sizeof action, &result, err)) == FARM_OK)
            ledger_take_step(ledger, result, false);
    }
    farmer_release(lease);
    return status;
}

static void play_a_lease_an_episode(struct style *style)
{
    struct farm_error err;

    while (!is_finished(style)) {
        enum farm_status status = play_episode(&style->ledgers[0], &err);
        if (is_fault(status))
            ledger_take_failure(&style->ledgers[0]);
        else
            must(status, style->name, &err);
    }
}

static struct style styles[] = {
    {"lock step", play_lock_step, "1", "next_step", .extra = {"spares", "1"}},
    {"lock step, packed", play_lock_step, "2", "same_step", .extra = {"recycle_episodes", "5"}},
    {"lock step, raise", play_lock_step, "1", "next_step", .extra = {"on_fault", "raise"}},
    {"first ready", play_first_ready, "1", "same_step", .extra = {"recycle_steps", "200"}},
    {"first ready, packed", play_first_ready, "2", "next_step", .extra = {NULL, NULL}},
    {"a lease an episode", play_a_lease_an_episode, .count = 1},
};
#define STYLE_COUNT (sizeof styles / sizeof *styles)

static void *train(void *context)
{
    struct style *style = context;
    struct farm_error err;

    if (style->packing) {
        style->count = ENVS;
        must(farmer_batch_acquire(farmer, "probe", ENVS, TIMEOUT,
                                  OPTIONS({"env_kwargs", LEDGER_KWARGS},
                                          {"envs_per_worker", style->packing},
                                          {"autoreset", style->autoreset}, style->extra),
                                  &style->batch, &err),
             style->name, &err);
        reset_all(style);
    }
    pthread_barrier_wait(&begun);
    style->play(style);
    farmer_batch_release(style->batch);
    return NULL;
}

static void report(const struct style *style)
{
    struct ledger all = {0};

    for (size_t i = 0; i < style->count; i++) {
        all.steps += style->ledgers[i].steps;
        all.episodes += style->ledgers[i].episodes;
        all.faults += style->ledgers[i].faults;
    }
    printf("%s\t%lu\t%lu\t%lu\t%lu\n", style->name, all.steps, all.episodes, all.faults,
           style->raised);
}

static void lease_everything(size_t capacity)
{
    struct farmer_batch *batch;
    struct farm_error err;

    must(farmer_batch_acquire(farmer, "probe", capacity, TIMEOUT, NULL, &batch, &err),
         "full capacity", &err);
    must(farmer_batch_reset(batch, NULL, NULL, NULL, &err), "full capacity", &err);
    farmer_batch_release(batch);
}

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

int main(int argc, char **argv)
{
    size_t descriptors = count_descriptors();
    struct farm_error err;

    if (argc != 3) {
        fputs("usage: trainer LIST CAPACITY\n", stderr);
        return EXIT_FAILURE;
    }
    must(farmer_open(argv[1], NULL, &farmer, &err), "open", &err);
    farmer_set_logger(farmer, FARMER_LOG_DEBUG, log_line, NULL);
    pthread_barrier_init(&begun, NULL, STYLE_COUNT + 1);
    for (unsigned i = 0; i < STYLE_COUNT; i++) {
        for (unsigned env = 0; env < ENVS; env++)
            styles[i].ledgers[env].id = i * ENVS + env;
        if (pthread_create(&styles[i].thread, NULL, train, &styles[i]) != 0)
            abort();
    }
    pthread_barrier_wait(&begun);
    puts("training");
    fflush(stdout);

    while (getchar() != EOF)
        continue;
    faults_over = true;
    for (size_t i = 0; i < STYLE_COUNT; i++) {
        pthread_join(styles[i].thread, NULL);
        report(&styles[i]);
    }
    lease_everything(strtoul(argv[2], NULL, 10));
    farmer_close(farmer);
    if (count_descriptors() == descriptors)
        return EXIT_SUCCESS;
    fprintf(stderr, "%zu descriptors are left open\n", count_descriptors() - descriptors);
    return EXIT_FAILURE;
}
