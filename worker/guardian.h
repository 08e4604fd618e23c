/* The guardian: a worker's parent, whose one job is that nothing the worker started outlives it.
 *
 * It is a subreaper, so even a server that forks twice and calls setsid stays below it. It runs no
 * env code, so it is free to act when the worker is stuck or the farm has been killed. */
#ifndef WORKER_GUARDIAN_H
#define WORKER_GUARDIAN_H

#include "common/channel.h"

/* Makes this freshly forked process a guardian, and returns in its child, the worker. That has a
 * process group of its own, its descriptors as common/channel.h says, and WORKER_LIFELINE_FD. */
void guardian_split(const int fds[SPAWN_FD_COUNT]);

/* Kills the worker's group if the guardian itself is killed. */
#define WORKER_LIFELINE_FD 5

#endif
