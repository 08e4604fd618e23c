/* A worker that acts as a template for one spawn, so that the new worker has a copy of its env. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

#include "common/msgpack/writer.h"
#include "worker/hosted_env.h"
#include "worker/process/fork_hazards.h"
#include "worker/process/guardian.h"
#include "worker/worker.h"

static enum farm_status check_safe(const struct hosted_env *env,
                                   const struct passed_descriptors *spawn, int own_socket,
                                   struct farm_error *err)
{
    int own[MAX_PASSED_DESCRIPTORS + 2] = {own_socket, guardian_lifeline()};

    if (env->ports.first)
        return farm_fail(err, FARM_EBUILD, "the env has claimed ports");
    memcpy(own + 2, spawn->fds, spawn->count * sizeof *own);
    return fork_hazards_check(own, 2 + spawn->count, err);
}

/* Answers the OP_MAKE that the farm sends to the clone, in the clone's place. */
static void refuse(int channel, const struct farm_error *err)
{
    struct buffer answers = {0};

    pack_array(&answers, 1);
    pack_array(&answers, 4);
    pack_uint(&answers, 0);
    pack_uint(&answers, FARM_EBUILD);
    pack_bool(&answers, false);
    rpc_pack_error(&answers, FARM_EBUILD, err->message, (struct span){NULL, 0});
    (void)send(channel, answers.data, answers.size, MSG_NOSIGNAL);
    buffer_free(&answers);
}

/* As fork(). */
static pid_t fork_with_hooks(const struct host *host, const int fds[SPAWN_FD_COUNT],
                             struct farm_error *err)
{
    if (host->before_fork)
        host->before_fork();
    (void)fflush(NULL);
    pid_t pid = guardian_fork_sibling(fds);
    if (pid < 0)
        error_set(err, FARM_EBUILD, "the system refused a fork: %s", error_text(errno));
    if (host->after_fork)
        host->after_fork(pid == 0);
    return pid;
}

bool worker_fork_clone(const struct hosted_env *env, struct passed_descriptors *spawn,
                       int own_socket)
{
    struct farm_error err;
    pid_t pid = -1;

    /* Without its descriptors, the farm sees the clone as a worker that never started. */
    if (spawn->count == SPAWN_SHARED_DATA) {
        spawn->fds[SPAWN_SHARED_DATA] = -1; /* It keeps its parent's. */
        if (check_safe(env, spawn, own_socket, &err) == FARM_OK)
            pid = fork_with_hooks(env->host, spawn->fds, &err);
        if (pid < 0)
            refuse(spawn->fds[SPAWN_CHANNEL], &err);
    }
    if (pid == 0)
        spawn->count = 0; /* They have been put in their places. */
    descriptors_close(spawn);
    return pid == 0;
}
