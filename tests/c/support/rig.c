#include "tests/c/support/rig.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/process.h"
#include "tests/c/support/fleet.h"

enum { MOST_FLAGS = 32, WORKER_DEPTH = 3 }; /* Below the farm: template, guardian, worker. */

struct rig rig;
const char *const rig_modes[3] = {"next_step", "same_step", "disabled"};

static const char *key_file;
static const char *trigger;
static pthread_mutex_t warnings_lock = PTHREAD_MUTEX_INITIALIZER;
static char warnings[1 << 16];

static void set_up(void)
{
    unsetenv("ENVFARM_KEY_FILE");
    trigger = temp_path("armed");
    for (size_t i = 0; i < RIG_MOST_ENVS; i++)
        rig.actions[i].value = (double)i + 1;
}

static void make_key(void)
{
    key_file = temp_path("farm.key");
    ck_assert_int_eq(run_program(ARGS(built_program("farm"), "keygen", key_file)).status, 0);
}

static void tear_down(void)
{
    rig_release();
    farmer_close(rig.farmer);
}

Suite *rig_suite(const char *name, void (*add_tests)(TCase *tests))
{
    Suite *suite = suite_create(name);

    for (int keyed = 0; keyed < 2; keyed++) {
        TCase *tests = tcase_create(keyed ? "keyed" : "plain");
        tcase_add_checked_fixture(tests, set_up, tear_down);
        if (keyed)
            tcase_add_checked_fixture(tests, make_key, NULL);
        add_tests(tests);
        suite_add_tcase(suite, tests);
    }
    return suite;
}

struct test_farm *rig_farm(int capacity, const char *const *flags)
{
    const char *all[MOST_FLAGS] = {test_format("--env=probe=%s", built_plugin("probe")),
                                   test_format("--capacity=%d", capacity)};
    size_t count = 2;

    if (key_file)
        all[count++] = test_format("--key-file=%s", key_file);
    for (; flags && *flags && count < MOST_FLAGS - 1; flags++)
        all[count++] = *flags;
    return test_farm_start(all);
}

static struct farmer *open_farmer(const char *list)
{
    struct farmer *farmer;

    ASSERT_OK(farmer_open(list, OPTIONS({"key_file", key_file}), &farmer, &client_error));
    return farmer;
}

static const char *list_of(const struct test_farm *first, const struct test_farm *second)
{
    return FLEET_LIST(first->address, second ? second->address : NULL);
}

struct farmer *rig_farmer(const struct test_farm *first, const struct test_farm *second)
{
    return open_farmer(list_of(first, second));
}

static void note_warning(void *context, enum farmer_log_level level, const char *message)
{
    (void)context, (void)level;
    pthread_mutex_lock(&warnings_lock);
    size_t used = strlen(warnings);
    (void)snprintf(warnings + used, sizeof warnings - used, "%s\n", message);
    pthread_mutex_unlock(&warnings_lock);
    if (rig.on_warning)
        rig.on_warning();
}

const char *rig_warnings(void)
{
    pthread_mutex_lock(&warnings_lock);
    const char *copy = test_format("%s", warnings);
    pthread_mutex_unlock(&warnings_lock);
    return copy;
}

void rig_open(const struct test_farm *first, const struct test_farm *second)
{
    rig_open_list(list_of(first, second));
}

void rig_open_list(const char *list)
{
    rig.farmer = open_farmer(list);
    farmer_set_logger(rig.farmer, FARMER_LOG_WARNING, note_warning, NULL);
}

struct test_farm *rig_start(int capacity, const char *const *flags)
{
    struct test_farm *farm = rig_farm(capacity, flags);
    rig_open(farm, NULL);
    return farm;
}

void rig_release(void)
{
    farmer_batch_release(rig.batch);
    rig.batch = NULL;
}

enum farm_status rig_acquire(size_t count, double timeout, const struct farmer_option *options)
{
    rig_release();
    rig.count = count;
    return farmer_batch_acquire(rig.farmer, "probe", count, timeout, options, &rig.batch,
                                &client_error);
}

void rig_begin(size_t count, const struct farmer_option *options)
{
    ASSERT_OK(rig_acquire(count, 20, options));
    ASSERT_OK(rig_reset());
}

enum farm_status rig_reset(void)
{
    static const uint64_t seeds[RIG_MOST_ENVS] = {1, 2, 3, 4, 5, 6, 7, 8};
    return farmer_batch_reset(rig.batch, seeds, NULL, NULL, &client_error);
}

enum farm_status rig_reset_one(size_t index)
{
    bool mask[RIG_MOST_ENVS] = {false};
    mask[index] = true;
    return farmer_batch_reset(rig.batch, NULL, mask, NULL, &client_error);
}

enum farm_status rig_step(void)
{
    return farmer_batch_step(rig.batch, rig.actions, rig.count * sizeof *rig.actions,
                             &client_error);
}

enum farm_status rig_command(size_t index, enum probe_command command, double value)
{
    struct probe_action usual = rig.actions[index];

    rig.actions[index] = (struct probe_action){value, command};
    enum farm_status status = rig_step();
    rig.actions[index] = usual;
    return status;
}

const struct farmer_result *rig_result(size_t index)
{
    return farmer_batch_result(rig.batch, index);
}

const struct probe_observation *rig_probe(size_t index)
{
    return probe_of(rig_result(index));
}

pid_t rig_pid(size_t index)
{
    return (pid_t)rig_probe(index)->pid;
}

double rig_info(size_t index, const char *key)
{
    double number = 0;
    ck_assert_msg(farmer_info_number(rig_result(index), key, &number), "no %s in the info", key);
    return number;
}

const char *rig_trap(const char *hook, const char *command, double value)
{
    return test_format("{\"%s\": \"%s\", \"value\": %g, \"only_if\": \"%s\"}", hook, command, value,
                       trigger);
}

void rig_arm(void)
{
    temp_file("armed", "");
}

void rig_disarm(void)
{
    unlink(trigger);
}

struct census {
    int depth;
    size_t count;
    pid_t *pids;
};

static void count_workers(pid_t pid, void *context)
{
    struct census *census = context;

    if (++census->depth < WORKER_DEPTH) {
        process_each_child(pid, count_workers, census);
    } else if (process_is_alive(pid) && census->count < RIG_MOST_ENVS) {
        if (census->pids)
            census->pids[census->count] = pid;
        census->count++;
    }
    census->depth--;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is written by way of the census.
size_t rig_workers(const struct test_farm *farm, pid_t *pids)
{
    struct census census = {.pids = pids};
    process_each_child(farm->pid, count_workers, &census);
    return census.count;
}

pid_t process_parent(pid_t pid)
{
    const char *line = strstr(file_text(test_format("/proc/%d/status", pid)), "\nPPid:");
    pid_t parent = line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;

    ck_assert_int_gt(parent, 1);
    return parent;
}

void process_kill(pid_t pid)
{
    ck_assert_int_gt(pid, 1);
    ck_assert_int_eq(kill(pid, SIGKILL), 0);
    WAIT_UNTIL(!process_is_alive(pid));
}

void rig_assert_says(const char *text, const char *fragment, const char *file, int line)
{
    ck_assert_msg(text && strstr(text, fragment), "%s:%d: [%.1500s] lacks [%s]", file, line,
                  text ? text : "nothing", fragment);
}
