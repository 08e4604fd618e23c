/* Landlock, with which an unprivileged process gives up its access to files and other processes. */
#ifndef WORKER_CONFINE_LANDLOCK_H
#define WORKER_CONFINE_LANDLOCK_H

#include "common/base/buffer.h"

/* Holds the calling thread and what it starts to `paths`, a list of common/config/path_rules.h.
 * They can no longer signal other processes, nor, unless `network`, reach their Unix sockets. `abi`
 * is the kernel's, and at least LEAST_LANDLOCK_ABI. False with errno on failure. */
bool landlock_restrict(int abi, struct span paths, bool network);
/* False if that version leaves open the Unix sockets that have a path. */
bool landlock_covers_unix_sockets(int abi);

#endif
