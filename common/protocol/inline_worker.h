/* A worker that lives in the trainer's own process, for debuggers and profilers. The library calls
 * it on the thread that is waiting for the envs, with no lock held. */
#ifndef COMMON_PROTOCOL_INLINE_WORKER_H
#define COMMON_PROTOCOL_INLINE_WORKER_H

#include "common/protocol/rpc.h"

/* The name of a Python capsule that holds one. */
#define INLINE_WORKER_CAPSULE "envfarm.inline_worker"

struct inline_worker {
    /* Runs one item on the env with that index, as worker_channel.h describes it, and appends its
     * payload. FARM_EINTERRUPTED means that the user has stopped the env's code, and wants no other
     * env to run either. */
    enum farm_status (*run)(struct inline_worker *worker, size_t index, enum op op,
                            struct span argument, struct buffer *out);
    /* Closes every env that is left, and frees the worker. */
    void (*close)(struct inline_worker *worker);
};

#endif
