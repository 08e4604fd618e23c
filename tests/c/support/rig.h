/* One batch of probes on real farms, for the tests that damage them. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include <signal.h>

#include "tests/c/support/client.h"
#include "tests/c/support/expect.h"

#define RIG_MOST_ENVS 8

extern struct rig {
    struct farmer *farmer;
    struct farmer_batch *batch;
    size_t count;
    struct probe_action actions[RIG_MOST_ENVS]; /* At first, env i adds i + 1. */
    void (*on_warning)(void);
} rig;

extern const char *const rig_modes[3];
enum { NEXT_STEP, SAME_STEP, DISABLED };

/* Adds the tests to a suite twice: for farms without a key, and for farms with one, over TLS. */
Suite *rig_suite(const char *name, void (*add_tests)(TCase *tests));

/* A farm that offers "probe". `flags` may be NULL. */
struct test_farm *rig_farm(int capacity, const char *const *flags);
/* A farmer of the caller's own. `second` may be NULL. */
struct farmer *rig_farmer(const struct test_farm *first, const struct test_farm *second);
/* Opens rig.farmer. */
void rig_open(const struct test_farm *first, const struct test_farm *second);
void rig_open_list(const char *list);
/* Opens it on one new farm. */
struct test_farm *rig_start(int capacity, const char *const *flags);

/* Releases the batch before, if there is one. */
enum farm_status rig_acquire(size_t count, double timeout, const struct farmer_option *options);
/* Acquires, and resets with seeds. */
void rig_begin(size_t count, const struct farmer_option *options);
void rig_release(void);
enum farm_status rig_reset(void);
enum farm_status rig_reset_one(size_t index);
enum farm_status rig_step(void);
/* A step in which one env gets a command. */
enum farm_status rig_command(size_t index, enum probe_command command, double value);

const struct farmer_result *rig_result(size_t index);
const struct probe_observation *rig_probe(size_t index);
pid_t rig_pid(size_t index);
/* Fails the test if it is absent. */
double rig_info(size_t index, const char *key);

/* What rig.farmer has warned of so far, a line or more for each. */
const char *rig_warnings(void);

/* Kwargs with which a probe obeys `command` in `hook`, such as "on_create", while it is armed. */
const char *rig_trap(const char *hook, const char *command, double value);
void rig_arm(void);
void rig_disarm(void);

/* The farm's live workers, at most RIG_MOST_ENVS of them. `pids` may be NULL. */
size_t rig_workers(const struct test_farm *farm, pid_t *pids);
pid_t process_parent(pid_t pid);
/* Returns once it has ended. */
void process_kill(pid_t pid);

#define ASSERT_SAYS(text, fragment) rig_assert_says((text), (fragment), __FILE__, __LINE__)
void rig_assert_says(const char *text, const char *fragment, const char *file, int line);

#endif
