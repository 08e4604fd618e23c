/* Lets only the oldest few of a farmer's like acquisitions talk to the farms.
 *
 * Farms serve the oldest ticket first, so a younger request for as many slots of the same env has
 * nothing to gain by asking. Waiting here costs no message, descriptor or wake-up, however many do.
 *
 * Those whose time runs out before their turn form a second queue, so that thousands that time out
 * together need no more connections than a few. */
#ifndef FARMER_LEASE_QUEUE_H
#define FARMER_LEASE_QUEUE_H

#include "farmer/loop/loop.h"

/* All zeroes is in no queue, and free to go ahead. */
struct queue_place {
    struct acquisition_queue *queue;
    struct list link; /* Among those that wait. */
    struct task *task;
};

/* `task` is woken when its turn comes. Without memory for a queue, it goes ahead. */
void queue_join(struct queue_place *place, struct farmer *farmer, const char *env, size_t count,
                struct task *task);
void queue_leave(struct queue_place *place);
/* Moves a place that is waiting to the queue of those whose time is up. */
void queue_mark_late(struct queue_place *place);
bool queue_is_late(const struct queue_place *place);
/* Takes the next one that waits behind `place` out of the queue, and wakes it. NULL if none does.
 */
struct queue_place *queue_dismiss_next(const struct queue_place *place);

static inline bool queue_is_waiting(const struct queue_place *place)
{
    return place->queue && !list_is_empty(&place->link);
}

#endif
