/* Where a batch's time goes: this joins its operations to its profile. A lone lease has no profile.
 */
#ifndef FARMER_BATCH_STATS_H
#define FARMER_BATCH_STATS_H

#include "farmer/batch/batch.h"
#include "farmer/stats/profile.h"

/* Any thread may call this while the batch lives, whatever its owner is doing. */
struct stats batch_stats(const struct farmer_batch *batch);
/* The owner has no first-ready stepping, so that is never to be advised. */
void batch_stats_keep_lock_step(struct farmer_batch *batch);

/* False when out of memory. */
bool batch_stats_open(struct farmer_batch *batch);

/* The rest need the loop's lock. The owner begins to submit or collect, and is done with that. */
void batch_stats_enter(struct farmer_batch *batch);
void batch_stats_leave(struct farmer_batch *batch);
/* Counts the steps that a collect has taken, unless an undone one has counted them. */
void batch_stats_count_collected(struct farmer_batch *batch, bool first_ready);

#endif
