/* The template: a host that has loaded its source, and forks a worker whenever the farm asks. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/base/process.h"
#include "worker/descriptors.h"
#include "worker/fingerprint.h"
#include "worker/inherited.h"
#include "worker/process/fork_hazards.h"
#include "worker/process/guardian.h"
#include "worker/worker.h"

static bool is_template;

static void seal_descriptors(void)
{
    for (int fd = CHANNEL_FD; fd <= SHARED_DATA_FD; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

bool worker_begin(void)
{
    const char *role = getenv(ROLE_VARIABLE);
    if (!role || fcntl(CHANNEL_FD, F_GETFD) < 0)
        return false;
    is_template = strcmp(role, "template") == 0;
    unsetenv(ROLE_VARIABLE);
    confine_begin(is_template);
    (void)setvbuf(stdout, NULL, _IOLBF, 0); /* What native code prints before a crash is kept. */
    if (is_template) /* So that a daemon which an import starts stays below it. */
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    seal_descriptors();
    return true;
}

/* False when the farm has closed the socket. A request that lost descriptors is dropped, which the
 * farm sees as a worker that never started. */
static bool receive_request(struct spawn_request *request, int fds[SPAWN_FD_COUNT])
{
    for (;;) {
        struct passed_descriptors passed = {0};
        ssize_t got = descriptors_receive(CHANNEL_FD, request, sizeof *request, &passed);
        if (got < 0 && errno == EINTR)
            continue;
        if (got != sizeof *request)
            return false;
        if (passed.count >= SPAWN_SHARED_DATA) {
            fds[SPAWN_SHARED_DATA] = -1;
            memcpy(fds, passed.fds, size_min(passed.count, SPAWN_FD_COUNT) * sizeof *fds);
            return true;
        }
        descriptors_close(&passed);
    }
}

static void run_hook(void (*hook)(void))
{
    if (hook)
        hook();
}

static _Noreturn void execute_worker(const struct spawn_request *request, char *const *argv)
{
    setenv(ROLE_VARIABLE, "worker", 1);
    if (request->gpu[0]) {
        setenv("CUDA_VISIBLE_DEVICES", request->gpu, 1);
        setenv("ENVFARM_GPU", request->gpu, 1);
    }
    (void)signal(SIGPIPE, SIG_DFL);
    fcntl(ARENA_FD, F_SETFD, 0);
    fcntl(SHARED_DATA_FD, F_SETFD, 0);
    confine_prepare_exec();
    execvp(argv[0], argv);
    dprintf(STDERR_FILENO, "cannot execute %s: %s\n", argv[0], error_text(errno));
    _exit(1);
}

/* True in the worker. */
static bool fork_worker(const struct fork_hooks *hooks, char *const *argv,
                        const struct spawn_request *request, const int fds[SPAWN_FD_COUNT])
{
    /* A fork keeps one thread. Locks that the others held would stay locked for ever. But
     * no program could bring back the state of a fork of the trainer. */
    bool execute = !inheritance.from_trainer &&
                   (request->execute || request->gpu[0] || process_thread_count() > 1);

    (void)fflush(NULL);
    run_hook(hooks->before);
    pid_t guardian = fork();
    if (guardian == 0) {
        if (request->shares_session)
            guardian_share_session();
        guardian_split(fds);
        confine_apply(&request->confinement, PROGRESS_FD, ARENA_FD);
        /* A thread that a library's fork handler has started is not confined. Executing ends it. */
        if (execute || (worker_is_confined() && process_thread_count() != 1))
            execute_worker(request, argv);
        confine_enter_scratch();
        seal_descriptors();
        if (inheritance.from_trainer)
            inheritance.memory = process_memory(getpid());
        run_hook(hooks->after_in_worker);
        return true;
    }
    if (guardian < 0)
        guardian_report_failed_fork(fds);
    run_hook(hooks->after_in_template);
    for (int i = 0; i < SPAWN_FD_COUNT && fds[i] >= 0; i++)
        close(fds[i]);
    return false;
}

void worker_become(const struct fork_hooks *hooks, char *const *argv)
{
    static const struct fork_hooks no_hooks;
    struct spawn_request request;
    int fds[SPAWN_FD_COUNT];

    if (!is_template) {
        confine_enter_scratch();
        return;
    }
    is_template = false;
    confine_allow_loaded(argv[0]);
    (void)signal(SIGCHLD, SIG_IGN); /* Guardians report to the farm, so nobody waits for them. */
    /* No env code runs here from now on, so a closed lifeline need not kill the template. It only
     * wakes it, so that it can clean up. */
    fcntl(LIFELINE_FD, F_SETSIG, SIGCONT);
    prctl(PR_SET_CHILD_SUBREAPER, 0); /* The farm adopts what a killed guardian leaves. */
    fingerprint_report();
    fork_hazards_note_template();
    while (receive_request(&request, fds)) {
        if (fork_worker(hooks ? hooks : &no_hooks, argv, &request, fds))
            return;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    process_kill_descendants(0);
    _exit(0);
}
