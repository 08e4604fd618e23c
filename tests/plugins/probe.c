/* A counting env that misbehaves on request.
 *
 * Observation: float64 elements.
 *   0  steps in this episode
 *   1  steps of this instance in all; not carried to a replacement
 *   2  sum of the action values in this episode
 *   3  the last action value; 0 after a reset
 *   4  the worker's pid
 *   5  the slot
 *   6  the episode's number, from 1
 *   7  a draw in [0, 1) from the host's generator, new at each reset and step
 *   8+ extra_bytes / 8 more, rounded up: element i holds i + steps in this episode
 * Save and restore carry elements 0, 2, 3 and 6, so the env can take checkpoints.
 *
 * Action: two float64, [value, command]. The reward is the value. Commands:
 *   0  none
 *   1  crash by SIGSEGV
 *   2  exit with the value as status
 *   3  hang, deaf to every signal that can be blocked
 *   4  sleep for value ms
 *   5  report the error "probe error in step"; the step is not counted
 *   6  report the fault "probe fault in step"
 *   7  end the episode as terminated
 *   8  print "probe line N" on standard output, for N from 1 to value
 *   9  leak value MiB of resident memory
 *   10 start a child that calls setsid, and put its pid in the info as "child"; it ends by itself
 *      after two minutes
 *   11 put "port" (the first of the env's ports), "rand" and "drand48" in the info
 * Before it crashes, exits or hangs it prints "probe: crash in step", or the like, on standard
 * error.
 *
 * Kwargs:
 *   episode_length   truncate after this many steps; 0, the default, is never
 *   extra_bytes      up to 1 GiB
 *   replayable       elements 1, 4 and 5 are 0, so that a replay gives the same observations. The
 *                    info, which a replay does not compare, has "all_steps" and "pid" instead
 *   on_create, on_reset, on_destroy
 *                    a command by name: "crash", "exit", "hang", "sleep", "error", "fault", "print"
 *                    or "leak". In destroy, "error" and "fault" cannot be reported, and are printed
 *   value            the value for those commands; the default is 0
 *   from_episode     on_reset acts only from this episode number on; the default is 1
 *   only_if          a path: those three act only while a file is there
 *
 * Reset options: "command", by name, and "value" act in that one reset.
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "farm_env.h"

#define FIELDS 8
#define CHILD_LIFE_SECONDS 120

enum command { NONE, CRASH, EXIT, HANG, SLEEP, ERROR, FAULT, END, PRINT, LEAK, CHILD, REPORT };
#define COMMAND_COUNT (REPORT + 1)

static const char *const command_names[COMMAND_COUNT] = {"none",  "crash", "exit",  "hang",
                                                         "sleep", "error", "fault", "end",
                                                         "print", "leak",  "child", "report"};

struct progress {
    int64_t episode, steps;
    double sum, last;
};

struct probe {
    int64_t episode_length, from_episode;
    size_t elements;
    bool replayable;
    enum command on_reset, on_destroy;
    double value;
    char only_if[4096];

    struct progress progress;
    int64_t all_steps;
};

static enum command read_command(struct farm_env *env, const char *argument)
{
    const char *name = farm_env_text(env, argument, "none");
    for (int command = 0; command < COMMAND_COUNT; command++)
        if (strcmp(name, command_names[command]) == 0)
            return (enum command)command;
    farm_env_error(env, "%s: no command is named \"%s\"", argument, name);
    return NONE;
}

static void crash(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    (void)signal(SIGSEGV, SIG_DFL); /* A sanitizer's handler would turn it into an exit. */
    (void)raise(SIGSEGV);
}

static void hang(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (;;)
        pause();
}

static void sleep_ms(double length)
{
    long long nanoseconds = (long long)(length * 1e6);
    struct timespec left = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (nanoseconds > 0 && nanosleep(&left, &left) != 0)
        continue;
}

/* Mapped directly, so that a leak checker has nothing to say. */
static void leak(double mebibytes)
{
    size_t size = (size_t)(mebibytes * 1024 * 1024);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
        memset(memory, 1, size);
}

/* Returns once the child is in its own session. */
static void start_child(struct farm_env *env)
{
    pid_t child = fork();
    if (child == 0) {
        setsid();
        sleep(CHILD_LIFE_SECONDS);
        _exit(0);
    }
    while (child > 0 && getsid(child) == getsid(0))
        sleep_ms(1);
    farm_env_info_integer(env, "child", child);
}

static void report(struct farm_env *env)
{
    farm_env_info_integer(env, "port", farm_env_ports(env));
    farm_env_info_integer(env, "rand", rand()); // NOLINT(cert-msc30-c,cert-msc50-cpp)
    farm_env_info_number(env, "drand48", drand48());
}

/* `env` is NULL in destroy. */
static void obey(struct farm_env *env, enum command command, double value, const char *where)
{
    bool needs_host = command == ERROR || command == FAULT || command >= CHILD;
    if (command == CRASH || command == EXIT || command == HANG || (needs_host && !env))
        (void)fprintf(stderr, "probe: %s in %s\n", command_names[command], where);
    if (needs_host && !env)
        return;

    switch (command) {
    case NONE:
    case END:
        break;
    case CRASH:
        crash();
        break;
    case EXIT:
        _exit((int)value);
    case HANG:
        hang();
        break;
    case SLEEP:
        sleep_ms(value);
        break;
    case ERROR:
        farm_env_error(env, "probe error in %s", where);
        break;
    case FAULT:
        farm_env_fault(env, "probe fault in %s", where);
        break;
    case PRINT:
        for (long line = 1; line <= (long)value; line++)
            printf("probe line %ld\n", line);
        break;
    case LEAK:
        leak(value);
        break;
    case CHILD:
        start_child(env);
        break;
    case REPORT:
        report(env);
        break;
    }
}

static void obey_kwarg(struct farm_env *env, const struct probe *probe, enum command command,
                       const char *where)
{
    if (command != NONE && (!probe->only_if[0] || access(probe->only_if, F_OK) == 0))
        obey(env, command, probe->value, where);
}

static void observe(struct farm_env *env, const struct probe *probe, double *observation)
{
    observation[0] = (double)probe->progress.steps;
    observation[1] = (double)probe->all_steps;
    observation[2] = probe->progress.sum;
    observation[3] = probe->progress.last;
    observation[4] = getpid();
    observation[5] = (double)farm_env_slot(env);
    observation[6] = (double)probe->progress.episode;
    observation[7] = farm_env_uniform(env, 0, 1);
    if (probe->replayable) {
        observation[1] = observation[4] = observation[5] = 0;
        farm_env_info_integer(env, "all_steps", probe->all_steps);
        farm_env_info_integer(env, "pid", getpid());
    }
    for (size_t i = FIELDS; i < probe->elements; i++)
        observation[i] = (double)i + observation[0];
}

static void create(struct farm_env *env, void *state)
{
    struct probe *probe = state;
    probe->episode_length = farm_env_integer(env, "episode_length", 0, 0, INT64_MAX);
    probe->elements =
        FIELDS + (size_t)(farm_env_integer(env, "extra_bytes", 0, 0, 1 << 30) + 7) / 8;
    probe->replayable = farm_env_bool(env, "replayable", false);
    enum command on_create = read_command(env, "on_create");
    probe->on_reset = read_command(env, "on_reset");
    probe->on_destroy = read_command(env, "on_destroy");
    probe->value = farm_env_number(env, "value", 0);
    probe->from_episode = farm_env_integer(env, "from_episode", 1, 1, INT64_MAX);
    (void)snprintf(probe->only_if, sizeof probe->only_if, "%s", farm_env_text(env, "only_if", ""));

    farm_env_box(env, FARM_ENV_OBSERVATION, FARM_ENV_FLOAT64, 1, &probe->elements, -INFINITY,
                 INFINITY);
    farm_env_vector(env, FARM_ENV_ACTION, FARM_ENV_FLOAT64, 2, (double[]){-1e9, 0},
                    (double[]){1e9, COMMAND_COUNT - 1});
    obey_kwarg(env, probe, on_create, "create");
}

static void reset(struct farm_env *env, void *state, void *observation)
{
    struct probe *probe = state;
    if (probe->progress.episode + 1 >= probe->from_episode)
        obey_kwarg(env, probe, probe->on_reset, "reset");
    obey(env, read_command(env, "command"), farm_env_number(env, "value", 0), "reset");
    if (farm_env_failed(env))
        return;

    probe->progress.episode++;
    probe->progress.steps = 0;
    probe->progress.sum = probe->progress.last = 0;
    observe(env, probe, observation);
}

static void step(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result)
{
    struct probe *probe = state;
    double value = ((const double *)action)[0];
    double command = ((const double *)action)[1];
    if (command >= 0 && command < COMMAND_COUNT && (int)command == command)
        obey(env, (enum command)command, value, "step");
    else
        farm_env_error(env, "no command has the number %g", command);
    if (farm_env_failed(env))
        return;

    probe->progress.steps++;
    probe->all_steps++;
    probe->progress.sum += value;
    probe->progress.last = value;
    observe(env, probe, result->observation);
    result->reward = value;
    result->terminated = command == END;
    result->truncated = probe->episode_length && probe->progress.steps >= probe->episode_length;
}

static void destroy(void *state)
{
    struct probe *probe = state;
    obey_kwarg(NULL, probe, probe->on_destroy, "destroy");
}

static void save(struct farm_env *env, const void *state)
{
    const struct probe *probe = state;
    farm_env_write(env, &probe->progress, sizeof probe->progress);
}

static void restore(struct farm_env *env, void *state, const void *saved, size_t size)
{
    struct probe *probe = state;
    if (size == sizeof probe->progress)
        memcpy(&probe->progress, saved, size);
    else
        farm_env_error(env, "a probe's state is not %zu bytes long", size);
}

const struct farm_env_type farm_env_plugin = {
    FARM_ENV_HEAD,
    .flags = FARM_ENV_SAVES_MID_EPISODE,
    .state_size = sizeof(struct probe),
    .create = create,
    .reset = reset,
    .step = step,
    .destroy = destroy,
    .save = save,
    .restore = restore,
};
