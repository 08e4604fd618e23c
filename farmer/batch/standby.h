/* Moving envs off a farm that is draining, without loss. Each first gets an understudy: a new env
 * elsewhere, leased and built while stepping goes on. Then it moves at once by replay, if the batch
 * records for that, or else hands over at its next reset. The old lease is kept
 * until the new env has carried on. */
#ifndef FARMER_BATCH_STANDBY_H
#define FARMER_BATCH_STANDBY_H

#include "farmer/core/env.h"

/* Releases understudies that are no longer needed. Lists up to `most` that need a lease. */
size_t moving_review(struct farmer_batch *batch, struct env **wanting, size_t most);
/* The member's understudy, if it is ready. */
struct env *moving_move_target(const struct farmer_batch *batch, const struct env *env);
/* Puts the member on trial: it takes the understudy's lease, and the understudy minds the old. */
void moving_begin(struct env *env, struct env *move_target);
/* These end the trial. The first gives up the old lease. The second goes back to it, and proceeds;
 * if the obstacle is `lasting`, the env is not moved by replay again. */
void moving_complete(struct farmer_batch *batch, struct env *env);
void moving_revert(struct farmer_batch *batch, struct env *env, const char *obstacle, bool lasting,
                   mono_ms now);

#endif
