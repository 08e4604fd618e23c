/* The parts of operations.c that opening a batch uses too. The rest are in batch.h. */
#ifndef FARMER_BATCH_OPERATIONS_H
#define FARMER_BATCH_OPERATIONS_H

#include "farmer/batch/internal.h"

/* What a collect waits for. */
struct batch_goal {
    struct farmer_batch *batch;
    enum {
        GOAL_ALL,    /* Every pending operation is done. */
        GOAL_FIRST,  /* `count` are done, or one has failed. */
        GOAL_CHOSEN, /* The `count` envs in `chosen` are done. */
        GOAL_BUILT   /* The envs and the spares are built, or an env has failed. */
    } kind;
    size_t count;
    size_t *indices; /* Gets the `count` that were first. */
    const size_t *chosen;
    size_t known_done; /* So many at the start of `chosen` need not be looked at again. */
};

/* Starts all that is staged, without checking it. Needs the loop's lock. */
void batch_start_staged(struct farmer_batch *batch, enum batch_pace pace);
/* As batch_is_ready(), with the loop's lock. */
bool batch_can_collect(struct farmer_batch *batch);
FARM_MUST_CHECK enum farm_status batch_collect(struct batch_goal *goal, double timeout,
                                               struct farm_error *err);

#endif
