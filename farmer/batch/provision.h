/* Finds leases for a batch: for its envs at first and after faults, and for its standbys. It runs
 * one acquisition at a time, and envs come before standbys. */
#ifndef FARMER_BATCH_PROVISION_H
#define FARMER_BATCH_PROVISION_H

#include "farmer/batch/internal.h"
#include "farmer/lease/acquisition.h"

/* NULL when out of memory. */
struct provision *provision_new(struct farmer_batch *batch);
void provision_free(struct provision *provision);

/* What every request for this batch's leases has in common. */
struct acquisition_request provision_terms(const struct farmer_batch *batch);
/* The env is given a lease, or is refused one. */
void provision_request(struct batch_env *env);
/* Leaves the farm of the env's lease out for a while. If no other farm will do while the batch is
 * being opened, the first such error is the one that is raised. */
void provision_exclude(struct batch_env *env, const struct farm_error *why, struct span details);
/* The farm of the env's lease has built it well. */
void provision_note_built(const struct batch_env *env);
void provision_note_open(struct farmer_batch *batch);

/* A standby is ready, or has failed. */
void provision_standby_done(struct batch_env *standby);
/* Has it look again at which standbys are needed. */
void provision_review_standbys(struct farmer_batch *batch);
/* Standbys are leased only while the batch is in use. Call this when it comes into use. */
void provision_resume(struct farmer_batch *batch);
/* True while spares are being leased or built. */
bool provision_is_stocking(const struct farmer_batch *batch);

#endif
