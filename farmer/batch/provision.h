/* Finds leases for a batch's members: at first, after faults, and for its spares. */
#ifndef FARMER_BATCH_PROVISION_H
#define FARMER_BATCH_PROVISION_H

#include "farmer/core/env.h"

/* NULL when out of memory. */
struct provision *provision_new(void);
void provision_free(struct provision *provision);

/* The member gets a lease and proceeds, or fails. */
void provision_request(struct farmer_batch *batch, struct env *env);
/* Asks nothing more of this farm for the batch. If no other farm will do while the batch is being
 * opened, the first such error is the one that is raised. */
void provision_exclude(struct farmer_batch *batch, const struct remote_farm *farm,
                       const struct farm_error *why, struct span details);
/* A spare or an understudy is ready, or has failed. */
void provision_standby_done(struct farmer_batch *batch, struct env *standby);
/* Has it look again at which standbys are needed. */
void provision_review_standbys(struct farmer_batch *batch);
/* True while spares are being leased or built. */
bool provision_is_stocking(const struct farmer_batch *batch);

/* Gives an acquisition that is under way this much longer. */
void provision_excuse(struct farmer_batch *batch, mono_ms length);
void provision_watch(struct farmer_batch *batch, struct poll_set *watch);
void provision_advance(struct farmer_batch *batch, const struct poll_set *watch, mono_ms now);

#endif
