/* Finds leases for a batch's members: at first, after faults, and for its spares. */
#ifndef FARMER_BATCH_PROVISION_H
#define FARMER_BATCH_PROVISION_H

#include "farmer/core/env.h"

/* NULL when out of memory. */
struct supply *supply_new(void);
void supply_free(struct supply *supply);

/* The member gets a lease and proceeds, or fails. */
void supply_request(struct farmer_batch *batch, struct member *member);
/* Asks nothing more of this farm for the batch. If no other farm will do while the batch is being
 * opened, the first such error is the one that is raised. */
void supply_shun(struct farmer_batch *batch, const struct site *site, const struct farm_error *why,
                 struct span details);
/* A spare or an understudy is ready, or has failed. */
void supply_standby_done(struct farmer_batch *batch, struct member *standby);
/* Has it look again at which standbys are needed. */
void supply_review_standbys(struct farmer_batch *batch);
/* True while spares are being leased or built. */
bool supply_is_stocking(const struct farmer_batch *batch);

/* Gives an acquisition that is under way this much longer. */
void supply_excuse(struct farmer_batch *batch, mono_ms length);
void supply_watch(struct farmer_batch *batch, struct watch *watch);
void supply_advance(struct farmer_batch *batch, const struct watch *watch, mono_ms now);

#endif
