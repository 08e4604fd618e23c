/* The guardian: a worker's parent, whose one job is that nothing the worker started outlives it.
 *
 * It is a subreaper, so even a server that forks twice and calls setsid stays below it. It runs no
 * env code, so it is free to act when the worker is stuck or the farm has been killed. */
#ifndef WORKER_PROCESS_GUARDIAN_H
#define WORKER_PROCESS_GUARDIAN_H

#include "common/protocol/worker_channel.h"

/* Makes this freshly forked process a guardian, and returns in its child, the worker. That has a
 * process group of its own, which dies with the guardian, and the descriptors of
 * common/protocol/worker_channel.h.
 */
void guardian_split(const int fds[SPAWN_FD_COUNT]);

#endif
