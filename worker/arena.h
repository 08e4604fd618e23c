/* A worker's view of the arena: see common/protocol/arena_ref.h. */
#ifndef WORKER_ARENA_H
#define WORKER_ARENA_H

#include "common/protocol/arena_ref.h"

/* All zeroes has nothing mapped yet. */
struct arena {
    uint8_t *data;
    size_t size;
    bool is_detached; /* This is a fork of the worker, and must not map it. */
};

/* An empty buffer that writes to the place until it outgrows it. An ordinary one if there is no
 * such place, as on a farm that is not private. */
struct buffer arena_buffer(struct arena *arena, struct arena_ref place);

#endif
