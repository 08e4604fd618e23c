/* What the Check programs share. A helper that cannot do its job fails the test.
 *
 * Text that a helper returns lasts until the test ends. When it does end, its farms are killed and
 * its directory is removed. Tests run in the root of the repository. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <check.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Each test file defines this. A test has 30 s unless its case sets another timeout. */
Suite *test_suite(void);

/* Like asprintf(). */
__attribute__((format(printf, 1, 2))) const char *test_format(const char *format, ...);

/* Absolute paths of what make has built. */
const char *built_path(const char *relative); /* "examples/plugins/mine.so" */
const char *built_program(const char *name);  /* "farm" */
const char *built_plugin(const char *name);   /* "chaos", for tests/plugins/chaos.c */

/* A directory of this test's own, and a path in it. */
const char *temp_dir(void);
const char *temp_path(const char *name);
/* Makes or replaces a file there, atomically and with mode 0600, and returns its path. */
const char *temp_file(const char *name, const char *text);
const char *file_text(const char *path);

/* Monotonic. */
double test_seconds(void);
/* Pauses briefly, or fails the test if the deadline has passed. */
void wait_a_moment(double deadline, const char *condition, const char *file, int line);

#define WAIT_UNTIL_WITHIN(seconds, condition)                                                      \
    for (double wait_deadline = test_seconds() + (seconds); !(condition);)                         \
    wait_a_moment(wait_deadline, #condition, __FILE__, __LINE__)
#define WAIT_UNTIL(condition) WAIT_UNTIL_WITHIN(10, condition)

/* A NULL-terminated argument list. */
#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct run_result {
    int status; /* The exit status, or 128 plus the signal. */
    const char *out;
    const char *err;
};

/* Runs a program to its end: run_program(ARGS(built_program("farm"), "--help")). */
struct run_result run_program(const char *const *argv);

/* False for a zombie too. */
bool process_is_alive(pid_t pid);

struct test_farm {
    pid_t pid; /* 0 once it has been stopped or killed. */
    uint16_t port;
    const char *address; /* HOST:PORT */
    const char *log_path;
};

/* Runs `farm serve ARGUMENTS...` until it listens: on a free port of 127.0.0.1, unless they have
 * --listen. For example test_farm_start(ARGS("--env", "cartpole", "--capacity", "2")). */
struct test_farm *test_farm_start(const char *const *arguments);
/* Sends SIGTERM and returns the status, as in run_result. */
int test_farm_stop(struct test_farm *farm);
void test_farm_kill(struct test_farm *farm);
/* Its standard error so far. */
const char *test_farm_log(const struct test_farm *farm);

#endif
