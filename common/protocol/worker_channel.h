/* What a farm and its templates and workers agree on. They come from one build, so none of this has
 * a version.
 *
 * A template is a host program that has loaded a source and made no env. It has a channel, which is
 * a packet socket, and a lifeline, a pipe whose closing kills it. When it is ready it sends a
 * packet with the path of each file that holds the source's code, and then one of a NUL and that
 * code's fingerprint. Each packet that it gets asks for a worker: a `struct spawn_request` with the
 * descriptors of `enum spawn_fd`, of which the last comes only if there is shared data.
 *
 * Each worker has a guardian as its parent. On the guard socket the guardian sends the worker's
 * pid, and later its wait status, each an int. When the worker ends, or the farm's end of that
 * socket is shut, it kills all of its descendants and exits. So end of file there means that all
 * are gone.
 *
 * On the channel the farm sends arrays of [env, op, argument]. The worker answers the items in
 * order, with arrays of [env, status, ended, payload]: one array for each that it got, unless that
 * would pass CHANNEL_SPLIT_SIZE. `env` is the env's index in its worker. A failure's payload is as
 * rpc_pack_error() makes it.
 *
 * An idle worker with one env is asked for a clone by an OP_FORK item, which comes with the
 * descriptors of `enum spawn_fd` but the last. It answers that item with nil in any case. The clone
 * answers its own OP_MAKE with the env that it has. If the fork is unsafe, the parent sends a
 * failure on the clone's channel in its place.
 *
 * A worker may write an array of answers in its outbox instead, and send [size] alone, which spares
 * two copies through the kernel. The outbox is shared memory, in the same file as the progress.
 */
#ifndef COMMON_PROTOCOL_WORKER_CHANNEL_H
#define COMMON_PROTOCOL_WORKER_CHANNEL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/clock.h"

#define CHANNEL_SPLIT_SIZE ((size_t)1 << 20)
#define MAX_ENVS_PER_WORKER 65536
#define FINGERPRINT_SIZE 17 /* With its NUL. */

/* The numbers in a host that was executed. A host's own code uses worker/descriptors.h. */
#define HOST_CHANNEL_FD 3
#define HOST_LIFELINE_FD 4 /* Of a template. */
#define HOST_PROGRESS_FD 4 /* Of a worker. */
/* Both have it. It is /dev/null unless the farm is private. See common/protocol/arena_ref.h. */
#define HOST_ARENA_FD 5
/* Both have it. It is /dev/null unless the worker's factories share data. */
#define HOST_SHARED_DATA_FD 6

#define GUARDIAN_NAME "farm-guardian"

/* "template" or "worker". */
#define ROLE_VARIABLE "ENVFARM_ROLE"
/* Set for the templates of a farm that confines its workers. */
#define CONFINE_VARIABLE "ENVFARM_CONFINE"

/* The first version of Landlock that can stop signals. */
#define LEAST_LANDLOCK_ABI 6
#if defined(__x86_64__) || (defined(__aarch64__) && defined(__AARCH64EL__))
#define CAN_FILTER_SOCKETS 1
#else
#define CAN_FILTER_SOCKETS 0
#endif

/* All zeroes asks for no confinement. */
struct confinement_request {
    int landlock_abi;
    bool network;      /* It is allowed. */
    uint64_t memory;   /* In bytes. 0 is no limit. */
    size_t paths_size; /* Of the farm's list, in the outbox: see common/config/path_rules.h. */
};

enum spawn_fd {
    SPAWN_CHANNEL,
    SPAWN_PROGRESS,
    SPAWN_OUTPUT,
    SPAWN_GUARD,
    SPAWN_SHARED_DATA,
    SPAWN_FD_COUNT
};

struct spawn_request {
    int execute;        /* Execute the host afresh, even if forking would be safe. */
    int shares_session; /* Stay in the template's session. */
    char gpu[96];       /* Or empty. */
    struct confinement_request confinement;
};

/* In shared memory. The worker writes it as it starts each item, so the farm can hold each env of a
 * packed worker to its own deadline, and name the one that died, without a message. */
struct progress {
    _Atomic mono_ms since; /* By clock_coarse(). */
    _Atomic uint32_t op;   /* PROGRESS_IDLE between messages. */
    _Atomic uint32_t env_index;
    _Atomic bool cores_are_free; /* The farm writes this one: it has no more workers than CPUs. */
    _Atomic bool outbox_is_full; /* The worker sets it, and the farm clears it. */
};

/* Pages that are never written cost nothing. The offset is a multiple of every page size. */
#define OUTBOX_OFFSET ((size_t)64 << 10)
#define OUTBOX_SIZE (2 * CHANNEL_SPLIT_SIZE)
#define PROGRESS_FILE_SIZE (OUTBOX_OFFSET + OUTBOX_SIZE)
/* On a private farm the file goes on with a mailbox: see common/protocol/mailbox.h. */
#define MAILBOX_OFFSET PROGRESS_FILE_SIZE

static inline uint8_t *outbox_of(struct progress *progress)
{
    return (uint8_t *)progress + OUTBOX_OFFSET;
}

#define PROGRESS_IDLE OP_COUNT

/* OP_MAKE's argument is an array of these. */
enum make_field {
    MAKE_SLOT,
    MAKE_OPTIONS, /* The holder's map, as it came. */
    MAKE_CODE,    /* A bin, or nil. */
    MAKE_RECYCLE_EPISODES,
    MAKE_RECYCLE_STEPS,
    MAKE_RECYCLE_MEMORY,
    MAKE_MAX_MESSAGE,
    MAKE_ALONE, /* No other env will share the worker. */
    MAKE_FIELD_COUNT
};

/* A status beyond enum farm_status: the worker is retiring, and has closed this env at its reset.
 * An env that is alone is closed afterwards, with its worker. The payload is the argument of the
 * OP_RESUME that finishes the item on a new env. */
#define STATUS_HANDOVER 100

#endif
