#include "farm/process/template_exec.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/protocol/private_farm.h"
#include "common/protocol/worker_channel.h"
#include "farm/process/confinement.h"

#define MOST_DESCRIPTORS ((rlim_t)1 << 20)

/* `python -m envfarm._worker` would import from the working directory first, and would load envfarm
 * and its libraries before it could take a trainer's module path. */
static const char python_bootstrap[] =
    "import sys; sys.path[:] = filter(None, sys.path); import json, os; "
    "path = os.environ.get('ENVFARM_SYS_PATH'); "
    "sys.path[:] = json.loads(path) if path else [*sys.path, '']; import runpy; "
    "runpy.run_module('envfarm._worker', run_name='__main__', alter_sys=True)";

static struct rlimit original_limit;

void descriptor_limit_raise(void)
{
    if (getrlimit(RLIMIT_NOFILE, &original_limit) != 0)
        return;
    struct rlimit raised = {size_min(original_limit.rlim_max, MOST_DESCRIPTORS),
                            original_limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
}

size_t descriptor_limit_get(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? size_min(limit.rlim_cur, MOST_DESCRIPTORS)
                                                 : 1024;
}

/* A path from the folder that holds this program. */
static char *beside_farm(const char *relative)
{
    static char path[PATH_MAX + 32];
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);
    char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;

    (void)snprintf(slash ? slash + 1 : path, 32, "%s", relative);
    return path;
}

static char *find_python(const struct config *config)
{
    static char fallback[] = "python3";
    char *given = config->python ? config->python : getenv("ENVFARM_PYTHON");
    if (given && *given)
        return given;
    /* This is the virtual environment that `make test` sets up. The path goes through obj/ so that
     * it resolves only in a build folder. */
    char *built_here = beside_farm("../obj/../venv/bin/python");
    return access(built_here, X_OK) == 0 ? built_here : fallback;
}

static const char **template_command(const struct config *config,
                                     const struct source_config *source)
{
    static const char *const kinds[] = {
        [SOURCE_GYMNASIUM] = "gymnasium", [SOURCE_FACTORY] = "factory", [SOURCE_CODE] = "code"};
    const char **command = must_allocate(config->preload.count + 6, sizeof(char *));
    const char **next = command;

    if (source->kind == SOURCE_NATIVE) {
        *next++ = beside_farm("farm-worker");
        *next = source->source;
        return command;
    }
    *next++ = find_python(config);
    *next++ = "-c";
    *next++ = python_bootstrap;
    *next++ = kinds[source->kind];
    *next++ = source->source;
    for (size_t i = 0; i < config->preload.count; i++)
        *next++ = config->preload.items[i];
    return command;
}

static void set_environment(const struct config *config)
{
    /* A pool of threads in each worker would fight the other workers, and make forking unsafe. */
    static const char *const thread_counts[] = {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS",
                                                "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
                                                "BLIS_NUM_THREADS"};

    unsetenv("ENVFARM_KEY_FILE");
    unsetenv(CONFINE_VARIABLE);
    if (config->confine) {
        confinement_filter_environment(config);
        setenv(CONFINE_VARIABLE, "1", 1);
    }
    for (size_t i = 0; i < config->worker_env.count; i++)
        putenv(config->worker_env.items[i]);
    setenv(thread_counts[0], "1", 0);
    /* The others would override OMP_NUM_THREADS, so they follow it. */
    const char *count = getenv(thread_counts[0]);
    for (size_t i = 1; count && i < sizeof thread_counts / sizeof *thread_counts; i++)
        setenv(thread_counts[i], count, 0);
    setenv(ROLE_VARIABLE, "template", 1);
}

static _Noreturn void become_template(const struct config *config,
                                      const struct source_config *source, const int *fds,
                                      size_t fd_count)
{
    sigset_t none;

    setsid(); /* The terminal's Ctrl-C is for the farm, which then stops the rest in order. */
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (!process_keep_descriptors(fds, fd_count) ||
        !process_tie_to_lifeline(HOST_LIFELINE_FD, getpid()))
        _exit(1);
    if (original_limit.rlim_cur)
        setrlimit(RLIMIT_NOFILE, &original_limit);

    const char **command = template_command(config, source);
    set_environment(config);
    execvp(command[0], (char *const *)command);
    dprintf(STDERR_FILENO, "cannot execute %s: %s\n", command[0], error_text(errno));
    _exit(1);
}

pid_t template_exec(const struct config *config, const struct source_config *source, int channel,
                    int lifeline, int output)
{
    const int fds[] = {-1,
                       output,
                       output,
                       [HOST_CHANNEL_FD] = channel,
                       [HOST_LIFELINE_FD] = lifeline,
                       [HOST_ARENA_FD] = config->private_farm ? PRIVATE_ARENA_FD : -1,
                       [HOST_SHARED_DATA_FD] = -1};
    sigset_t all;
    sigset_t before;

    /* Signals stay blocked until the child has reset its handlers, which would otherwise wake the
     * farm's own event loop. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        become_template(config, source, fds, sizeof fds / sizeof *fds);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

void describe_wait_status(struct buffer *out, int status)
{
    static const char *const names[] = {
        [SIGHUP] = "SIGHUP",   [SIGINT] = "SIGINT",   [SIGILL] = "SIGILL",   [SIGTRAP] = "SIGTRAP",
        [SIGABRT] = "SIGABRT", [SIGBUS] = "SIGBUS",   [SIGFPE] = "SIGFPE",   [SIGKILL] = "SIGKILL",
        [SIGSEGV] = "SIGSEGV", [SIGPIPE] = "SIGPIPE", [SIGTERM] = "SIGTERM",
    };

    if (!WIFSIGNALED(status)) {
        buffer_printf(out, "exited with code %d", WEXITSTATUS(status));
        return;
    }
    size_t number = (size_t)WTERMSIG(status);
    bool named = number < sizeof names / sizeof *names && names[number];
    buffer_printf(out, "was killed by signal %zu (%s)", number,
                  named ? names[number] : strsignal((int)number));
}
