#include "worker/process/guardian.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/process.h"
#include "worker/descriptors.h"

/* The guardian's own descriptors. */
enum { GUARD_FD = 3, HELD_LIFELINE_FD };

/* A worker sends this to its guardian with 0 or 1, to stop or start it adopting orphans. The
 * guardian sends it back once that is so. */
#define ADOPTION_SIGNAL (SIGRTMAX - 1)

struct guarded_worker {
    pid_t pid;
    bool ended;
    int status;
};

static void report(int number)
{
    (void)send(GUARD_FD, &number, sizeof number, MSG_NOSIGNAL);
}

void guardian_report_failed_fork(const int fds[SPAWN_FD_COUNT])
{
    int number = -errno;
    (void)send(fds[SPAWN_GUARD], &number, sizeof number, MSG_NOSIGNAL);
}

/* False when there is no child left. */
static bool reap(struct guarded_worker *guarded, int flags)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, flags | __WALL)) > 0) {
        if (pid == guarded->pid && !guarded->ended) {
            guarded->ended = true;
            guarded->status = status;
        }
        flags = WNOHANG;
    }
    return pid == 0 || errno != ECHILD;
}

/* Waits until the worker ends, the farm closes the guard socket, or a signal asks the guardian to
 * stop. */
static void watch(struct guarded_worker *guarded, const sigset_t *signals)
{
    struct pollfd events[] = {{.fd = GUARD_FD, .events = POLLIN},
                              {.fd = signalfd(-1, signals, SFD_NONBLOCK), .events = POLLIN}};
    struct signalfd_siginfo caught;

    while (events[1].fd >= 0 && reap(guarded, WNOHANG) && !guarded->ended) {
        if (poll(events, 2, -1) > 0 && events[0].revents)
            return;
        if (read(events[1].fd, &caught, sizeof caught) <= 0 || caught.ssi_signo == SIGCHLD)
            continue;
        if ((int)caught.ssi_signo != ADOPTION_SIGNAL || (pid_t)caught.ssi_pid != guarded->pid)
            return;
        prctl(PR_SET_CHILD_SUBREAPER, caught.ssi_int != 0);
        syscall(SYS_tgkill, guarded->pid, guarded->pid, ADOPTION_SIGNAL);
    }
}

static void kill_child(pid_t pid, void *context)
{
    (void)context;
    kill(pid, SIGKILL);
}

/* Only children are killed by pid, since no other process can have taken an unreaped child's. The
 * death of each makes its own children ours. */
static void sweep(struct guarded_worker *guarded)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* The worker may have been forking a clone. */
    if (!guarded->ended)
        kill(-guarded->pid, SIGKILL);
    while (reap(guarded, WNOHANG)) {
        process_each_child(getpid(), kill_child, NULL);
        reap(guarded, 0);
    }
}

static _Noreturn void guard(pid_t worker, int guard_fd, int lifeline, const sigset_t *signals)
{
    const int kept[] = {-1, -1, -1, [GUARD_FD] = guard_fd, [HELD_LIFELINE_FD] = lifeline};
    struct guarded_worker guarded = {.pid = worker};

    setpgid(worker, worker);
    prctl(PR_SET_NAME, GUARDIAN_NAME);
    if (process_keep_descriptors(kept, sizeof kept / sizeof *kept)) {
        report(worker);
        watch(&guarded, signals);
    }
    sweep(&guarded);
    report(guarded.status);
    _exit(0);
}

/* Descriptors that the source's imports or the trainer opened stay open, so only ours are placed
 * and closed. The template holds the numbers that they get, so none of `fds` has one. */
static void enter_worker(const int fds[SPAWN_FD_COUNT], int lifeline)
{
    const int standard[] = {-1, fds[SPAWN_OUTPUT], fds[SPAWN_OUTPUT]};

    if (setpgid(0, 0) != 0 || dup2(fds[SPAWN_CHANNEL], CHANNEL_FD) < 0 ||
        dup2(fds[SPAWN_PROGRESS], PROGRESS_FD) < 0 ||
        (fds[SPAWN_SHARED_DATA] >= 0 && dup2(fds[SPAWN_SHARED_DATA], SHARED_DATA_FD) < 0) ||
        !process_place_descriptors(standard, sizeof standard / sizeof *standard))
        _exit(1);
    for (int i = 0; i < SPAWN_FD_COUNT; i++) {
        if (fds[i] > STDERR_FILENO)
            close(fds[i]);
    }
    if (!process_tie_to_lifeline(lifeline, getpid()))
        _exit(1);
}

static bool shares_session;

void guardian_share_session(void)
{
    shares_session = true;
}

static bool leave_parents_group(void)
{
    return (shares_session ? setpgid(0, 0) : setsid()) >= 0;
}

/* The farm shows a worker's last output with its failure. */
static _Noreturn void give_up(const int fds[SPAWN_FD_COUNT], const char *action)
{
    dprintf(fds[SPAWN_OUTPUT], "cannot %s: %s\n", action, error_text(errno));
    _exit(1);
}

void guardian_split(const int fds[SPAWN_FD_COUNT])
{
    sigset_t signals;
    sigset_t before;
    int lifeline[2];

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, ADOPTION_SIGNAL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    (void)signal(SIGCHLD, SIG_DFL);
    if (!leave_parents_group())
        give_up(fds, "start a process group");
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        give_up(fds, "adopt orphans (PR_SET_CHILD_SUBREAPER, which gVisor has from July 2023)");
    if (pipe(lifeline) != 0)
        give_up(fds, "make a pipe");

    pid_t worker = fork();
    if (worker < 0) {
        guardian_report_failed_fork(fds);
        _exit(1);
    }
    if (worker > 0)
        guard(worker, fds[SPAWN_GUARD], lifeline[1], &signals);
    close(lifeline[1]);
    enter_worker(fds, lifeline[0]);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

/* A worker that was executed does not know the number, but no other descriptor kills. */
int guardian_lifeline(void)
{
    long limit = sysconf(_SC_OPEN_MAX);

    for (int fd = 0; fd < limit; fd++) {
        if (fcntl(fd, F_GETSIG) == SIGKILL)
            return fd;
    }
    return -1;
}

/* False, with errno, if the guardian could not be asked. */
static bool set_adoption(bool adopts)
{
    sigset_t answer;
    sigset_t before;

    sigemptyset(&answer);
    sigaddset(&answer, ADOPTION_SIGNAL);
    sigprocmask(SIG_BLOCK, &answer, &before);
    bool asked = sigqueue(getppid(), ADOPTION_SIGNAL, (union sigval){.sival_int = adopts}) == 0;
    while (asked && sigwaitinfo(&answer, NULL) < 0)
        continue;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return asked;
}

/* The process in between ends at once, which orphans the new guardian. That has a guardian's name
 * and has left the worker's group by then, so neither the farm's sweep nor the worker's end kills
 * it. */
static void become_sibling(const int fds[SPAWN_FD_COUNT])
{
    struct sigaction on_child;
    char name[16];

    prctl(PR_GET_NAME, name);
    prctl(PR_SET_NAME, GUARDIAN_NAME);
    sigaction(SIGCHLD, NULL, &on_child);
    close(guardian_lifeline());
    if (!leave_parents_group() || fork() != 0)
        _exit(0);
    guardian_split(fds);
    sigaction(SIGCHLD, &on_child, NULL);
    prctl(PR_SET_NAME, name);
    fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC);
}

pid_t guardian_fork_sibling(const int fds[SPAWN_FD_COUNT])
{
    if (!set_adoption(false))
        return -1;
    pid_t between = fork();
    if (between == 0) {
        become_sibling(fds);
        return 0;
    }
    int cause = errno;
    while (between > 0 && waitpid(between, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (!set_adoption(true)) /* What the env starts from now on could outlive it. */
        _exit(1);
    errno = cause;
    return between;
}
