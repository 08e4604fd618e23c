/* The life of a worker process, for both hosts. A host program does this:
 *
 *     worker_begin();
 *     load the source, or print the cause on standard error and exit with status 1;
 *     worker_note_code(name, files, count);
 *     worker_become(&hooks, argv);
 *     seed the global generators, apart from the C library's;
 *     return worker_serve(&host);
 *
 * The farm starts `farm-worker SOURCE` for a native source, and for the others the
 * equal of `PYTHON -m envfarm._worker gymnasium|factory|code SOURCE [MODULE to preload]...`. */
#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include "common/net/descriptor_passing.h"
#include "worker/confine/confine.h"
#include "worker/host.h"

struct hosted_env;

/* Keeps the farm's descriptors from programs that the env runs. False if no farm started us. */
bool worker_begin(void);
/* Takes the place of worker_begin() in a fork of the trainer, which leads a session of its own. It
 * takes over the template's ends of these descriptors, and leaves the trainer's open, apart from
 * the standard three. Its workers are never executed, and keep the trainer's generators. */
bool worker_begin_inherited(bool reseeds, int channel, int lifeline, int arena, int output);

/* Says which files hold the code that was loaded, for the farm to watch. The fingerprint is of
 * `name` and of their contents, in this order, and not of their paths. */
void worker_note_code(const char *name, const char *const *files, size_t count);

/* What an interpreter needs round a fork. Any may be NULL. */
struct fork_hooks {
    void (*before)(void);
    void (*after_in_template)(void);
    void (*after_in_worker)(void);
};

/* Returns only in a worker. A template stays in here, forking workers, and exits when the farm is
 * done with it. Where forking is unsafe or unwanted, each worker executes `argv` instead, and comes
 * back to this call, which then returns at once. */
void worker_become(const struct fork_hooks *hooks, char *const *argv);

/* Runs the farm's requests until it closes the channel. Returns the exit status. */
int worker_serve(const struct host *host);
/* Carries out an OP_FORK for worker_serve(), and takes over its descriptors. True in the clone,
 * which has them in place of its parent's. `own_socket` is one that the loop has open, or -1. */
bool worker_fork_clone(const struct hosted_env *env, struct passed_descriptors *spawn,
                       int own_socket);

/* Maps the data that this worker's factories share. Each call gives a mapping of its own, which is
 * copied where it is written and lasts as long as the process. `*size` is 0 if there is no data.
 * False with errno if it cannot be mapped. */
bool worker_map_shared_data(void **data, size_t *size);

/* For the env whose code is running, or was last. False outside a worker. */
bool worker_slot(size_t *slot);
/* Whether that env has its worker to itself. */
bool worker_is_alone(void);
#define WORKER_PORT_COUNT 16
/* The first of WORKER_PORT_COUNT ports that no other env on this host is given until this one is
 * closed. An env gets the same ones each time. */
FARM_MUST_CHECK enum farm_status worker_ports(uint16_t *first, struct farm_error *err);
/* A worker's GPU is in $CUDA_VISIBLE_DEVICES and $ENVFARM_GPU from its first instruction. */

#endif
