/* Envs that are built ahead. A spare takes the place of any env that is lost. A move target is for
 * one env on a farm that is draining, and is built elsewhere while stepping goes on. */
#ifndef FARMER_BATCH_STANDBY_H
#define FARMER_BATCH_STANDBY_H

#include "farmer/batch/internal.h"

/* The env's move target if that is ready, or NULL. */
struct batch_env *standby_target_of(const struct batch_env *env);
/* A ready standby whose lease the env could take over, or NULL. */
struct batch_env *standby_for(const struct batch_env *env);
/* Gives that lease to an env that has asked for one. */
void standby_hand_over(struct batch_env *standby, struct batch_env *env);
/* Releases its lease, unless it is still being built. */
void standby_dismiss(struct batch_env *standby);

/* Both dismiss the standbys of their kind that are of no use, and list those that need a lease. */
size_t standby_review_targets(struct farmer_batch *batch, struct batch_env **wanting, size_t most);
size_t standby_review_spares(struct farmer_batch *batch, struct batch_env **wanting);

#endif
