/* Lets a program's own event loop wait for any number of batches, without a thread or a descriptor
 * for each.
 *
 * The program begins or submits something, and watches the batch. It sleeps until the descriptor is
 * readable or the time that the last advance gave has passed, and advances again. Each advance
 * gives the tags of the batches that have finished, whose collect then does not block. The work
 * grows with the batches that finish, and not with those that wait.
 *
 * Nothing here blocks. A queue belongs to one thread at a time, but a farmer may have several
 * queues, and blocking calls in other threads beside them. */
#ifndef FARMER_BATCH_COMPLETIONS_H
#define FARMER_BATCH_COMPLETIONS_H

#include "farmer/loop/loop.h"

struct completions;

/* Keeps the farmer's memory, but not its leases, until completions_free(). */
FARM_MUST_CHECK enum farm_status completions_new(struct farmer *farmer, struct completions **out,
                                                 struct farm_error *err);
/* Ends its watches, and leaves their batches as they are. If it has adopted batches, that happens
 * when the last of them is released. Accepts NULL. */
void completions_free(struct completions *completions);
/* It stays open until completions_free(), even if the farmer is closed. */
int completions_fd(const struct completions *completions);

/* Has an advance give `tag` once: when the batch is built or has failed to be, when all its pending
 * operations are done, or when the farmer is closed. A batch has one watch, which the next
 * replaces, and which ends without a word when the batch is released. */
FARM_MUST_CHECK enum farm_status completions_watch(struct completions *completions,
                                                   struct farmer_batch *batch, uint64_t tag,
                                                   struct farm_error *err);
/* Does the farmer's work, writes up to `most` tags in the order of finishing, and returns their
 * number. `*timeout` gets the milliseconds after which to advance again at the latest. */
size_t completions_advance(struct completions *completions, uint64_t *tags, size_t most,
                           int *timeout);

struct farmer *completions_farmer(const struct completions *completions);
/* Has a batch remember a queue and a tag for all its watches, as the public calls need. */
void completions_adopt(struct completions *completions, struct farmer_batch *batch, uint64_t tag);
bool completions_have_adopted(const struct farmer_batch *batch);
FARM_MUST_CHECK enum farm_status completions_watch_adopted(struct farmer_batch *batch,
                                                           struct farm_error *err);

/* ---- For the batch, which holds its watch ---- */

/* All zeroes is no watch. */
struct batch_watch {
    struct completions *completions;
    struct task task;
    struct list link; /* Among those that wait, or those that have finished. */
    uint64_t tag;
    struct completions *adopter; /* The batch frees it at its release. May be NULL. */
};

/* Needs the loop's lock. */
void completions_forget(struct farmer_batch *batch);

#endif
