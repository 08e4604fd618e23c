/* Taking an env's snapshot, and making sure that one fits the env which it is to be loaded into. */
#ifndef FARMER_BATCH_SNAPSHOTS_H
#define FARMER_BATCH_SNAPSHOTS_H

#include "farmer/batch/internal.h"

/* Checks the staged argument of OP_RESTORE. FARM_EINVAL if it is damaged or of another env. */
FARM_MUST_CHECK enum farm_status snapshot_check_staged(const struct batch_env *env,
                                                       struct farm_error *err);
/* Readies the batch for that operation. It needs the loop's lock. */
void snapshot_prepare_restore(struct batch_env *env);

#endif
