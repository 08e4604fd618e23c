/* The system's limits on descriptors and processes, which decide how many workers a farm can run.
 */
#ifndef FARM_PROCESS_LIMITS_H
#define FARM_PROCESS_LIMITS_H

#include "common/base/buffer.h"

/* How many workers there is room for under one limit. */
struct worker_room {
    size_t workers;   /* SIZE_MAX if there is no limit. */
    char limit[64];   /* Such as "the limit of 256 open files". */
    char remedy[192]; /* A whole sentence. */
};

/* What the descriptor limit allows a farm that is serving. */
struct worker_room limits_descriptor_room(void);
/* Measures what the farm uses without workers. Call it once, when the farm begins to serve. */
void limits_measure(size_t capacity);
/* The tightest limit. Processes are counted as they were at limits_measure(). */
struct worker_room limits_room(void);
/* If the errno `cause` means that a limit was reached, appends the limit and the remedy, and
 * returns true. */
bool limits_explain(struct buffer *out, int cause);

#endif
