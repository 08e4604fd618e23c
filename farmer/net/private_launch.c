#include "farmer/net/private_launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/protocol/private_farm.h"

#define FIXED_WORDS 3

/* The farm's words, with room for one more flag. The caller frees the array. */
static const char **words_for(const struct private_command *command, size_t *count)
{
    size_t given = 0;
    while (command->arguments[given])
        given++;
    *count = FIXED_WORDS + given;
    const char **words = (const char **)calloc(*count + 2, sizeof(char *));
    if (!words)
        return NULL;
    words[0] = command->program;
    words[1] = "serve";
    words[2] = "--private";
    memcpy((void *)(words + FIXED_WORDS), (const void *)command->arguments, given * sizeof(char *));
    return words;
}

static char *const *environment_of(const struct private_command *command)
{
    return command->environment ? (char *const *)command->environment : environ;
}

static int spawn(const struct private_command *command, const char *const *words,
                 struct private_descriptors own, pid_t *pid)
{
    const int fds[] = {own.listener, own.lifeline, own.arena,
                       command->shared_data ? *command->shared_data : -1};
    int count = command->shared_data ? 4 : 3;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    int spare = PRIVATE_LAST_FD + 1; /* They go by way of numbers that none of them has. */

    for (int i = 0; i < count; i++)
        spare = fds[i] < spare ? spare : fds[i] + 1;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(&actions, spare + i, PRIVATE_LISTENER_FD + i);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    int failure = posix_spawnp(pid, words[0], &actions, &attributes, (char *const *)words,
                               environment_of(command));
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* The trainer reads the lifeline for why its farm did not start. */
static _Noreturn void give_up(int lifeline, const char *action, const char *object)
{
    dprintf(lifeline, "cannot %s %s: %s", action, object, error_text(errno));
    _exit(1);
}

/* Leaves the trainer's terminal, and drops the signals that came from it since the fork. */
static void enter_own_session(void)
{
    sigset_t pending;

    setsid();
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction before;
        if (sigismember(&pending, number) == 1 &&
            sigaction(number, &(struct sigaction){.sa_handler = SIG_IGN}, &before) == 0)
            sigaction(number, &before, NULL);
    }
}

/* For each, the template's end and then the farm's. */
struct template_pipes {
    int channel[2];
    int lifeline[2];
    int output[2];
};

static bool open_pipes(struct template_pipes *pipes)
{
    int output[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pipes->channel) != 0 ||
        pipe2(pipes->lifeline, O_CLOEXEC) != 0 || pipe2(output, O_CLOEXEC) != 0)
        return false;
    pipes->output[0] = output[1];
    pipes->output[1] = output[0];
    return true;
}

static _Noreturn void become_template(const struct trainer_fork *fork_of,
                                      struct private_descriptors own,
                                      const struct template_pipes *pipes)
{
    const int farms[] = {own.listener, own.lifeline, pipes->channel[1], pipes->lifeline[1],
                         pipes->output[1]};

    for (size_t i = 0; i < sizeof farms / sizeof *farms; i++)
        close(farms[i]);
    setsid();
    fork_of->run_template(fork_of->context, pipes->channel[0], pipes->lifeline[0], own.arena,
                          pipes->output[0]);
    _exit(1);
}

static int if_open(int fd)
{
    return fcntl(fd, F_GETFD) < 0 ? -1 : fd;
}

/* Forks the template and then executes the farm, which so is the template's parent, as ever. */
static _Noreturn void become_farm(const struct private_command *command, const char **words,
                                  size_t count, struct private_descriptors own)
{
    int out = if_open(STDOUT_FILENO);
    int errors = if_open(STDERR_FILENO);
    struct template_pipes pipes;
    char flag[48];
    sigset_t none;

    enter_own_session();
    (void)signal(SIGCHLD, SIG_DFL);
    pid_t forked = open_pipes(&pipes) ? fork() : -1;
    if (forked < 0)
        give_up(own.lifeline, "fork", "the trainer");
    if (forked == 0)
        become_template(command->fork, own, &pipes);

    const int fds[] = {-1,
                       out,
                       errors,
                       [PRIVATE_LISTENER_FD] = own.listener,
                       [PRIVATE_LIFELINE_FD] = own.lifeline,
                       [PRIVATE_ARENA_FD] = own.arena,
                       [PRIVATE_SHARED_DATA_FD] = -1,
                       [PRIVATE_TEMPLATE_CHANNEL_FD] = pipes.channel[1],
                       [PRIVATE_TEMPLATE_LIFELINE_FD] = pipes.lifeline[1],
                       [PRIVATE_TEMPLATE_OUTPUT_FD] = pipes.output[1]};
    if (!process_place_descriptors(fds, sizeof fds / sizeof *fds))
        _exit(1);
    (void)snprintf(flag, sizeof flag, "--private-template=%d", (int)forked);
    words[count] = flag;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(words[0], (char *const *)words, environment_of(command));
    give_up(PRIVATE_LIFELINE_FD, "run", words[0]);
}

static int copy_of(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static int fork_farm(const struct private_command *command, const char **words, size_t count,
                     struct private_descriptors given, pid_t *pid)
{
    sigset_t all;
    sigset_t before;

    command->fork->before();
    (void)fflush(NULL); /* Or the template would write the trainer's buffered output again. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* A child closes the library's own descriptors, so it is given copies. */
    struct private_descriptors own = {copy_of(given.listener), copy_of(given.lifeline),
                                      copy_of(given.arena)};
    *pid = own.listener < 0 || own.lifeline < 0 || own.arena < 0 ? -1 : fork();
    if (*pid == 0)
        become_farm(command, words, count, own);
    int failure = *pid < 0 ? errno : 0;
    const int copies[] = {own.listener, own.lifeline, own.arena};
    for (size_t i = 0; i < sizeof copies / sizeof *copies; i++) {
        if (copies[i] >= 0)
            close(copies[i]);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    command->fork->after_in_trainer();
    return failure;
}

int private_launch(const struct private_command *command, struct private_descriptors fds,
                   pid_t *pid)
{
    size_t count;
    const char **words = words_for(command, &count);

    if (!words)
        return ENOMEM;
    int failure = command->fork ? fork_farm(command, words, count, fds, pid)
                                : spawn(command, words, fds, pid);
    free((void *)words);
    return failure;
}
