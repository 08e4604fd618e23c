/* A host's envs, run in the process that steps them. See common/protocol/inline_worker.h. */
#ifndef WORKER_INLINE_H
#define WORKER_INLINE_H

#include "common/protocol/inline_worker.h"
#include "worker/host.h"

/* Closing the worker ends with `release`, which gets the host's context. */
struct inline_worker *inline_worker_new(const struct host *host, void (*release)(void *context));

#endif
