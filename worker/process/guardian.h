/* The guardian: a worker's parent, whose one job is that nothing the worker started outlives it.
 *
 * It is a subreaper, so even a server that forks twice and calls setsid stays below it. It runs no
 * env code, so it is free to act when the worker is stuck or the farm has been killed. */
#ifndef WORKER_PROCESS_GUARDIAN_H
#define WORKER_PROCESS_GUARDIAN_H

#include <sys/types.h>

#include "common/protocol/worker_channel.h"

/* From now on, guardians of this process and of its forks get a process group, and no session. */
void guardian_share_session(void);

/* Makes this freshly forked process a guardian, and returns in its child, the worker. That has a
 * process group of its own, which dies with the guardian, and the descriptors of
 * common/protocol/worker_channel.h.
 */
void guardian_split(const int fds[SPAWN_FD_COUNT]);

/* Tells the farm that a fork has failed: it gets the negated errno in the place of a pid. */
void guardian_report_failed_fork(const int fds[SPAWN_FD_COUNT]);

/* Forks this worker into another, under a new guardian that outlives this one. It returns as fork()
 * does. This worker's guardian adopts no orphans meanwhile, so the new one passes to the farm. The
 * worker must therefore have no descendants. */
pid_t guardian_fork_sibling(const int fds[SPAWN_FD_COUNT]);
/* The descriptor by which this worker dies with its guardian. */
int guardian_lifeline(void);

#endif
