/* What the files with the public calls on batches and leases share. */
#ifndef FARMER_BATCH_API_H
#define FARMER_BATCH_API_H

#include "farmer/batch/batch.h"

/* FARM_EINVAL for a batch of a queue whose acquire has not been finished, or has failed. */
FARM_MUST_CHECK enum farm_status api_check_open(const struct farmer_batch *batch,
                                                struct farm_error *err);
/* Submits what is staged. Unless the batch is a queue's, it then waits for all of it, and shows
 * every result that there is. */
FARM_MUST_CHECK enum farm_status api_run_staged(struct farmer_batch *batch, struct farm_error *err);
/* Collects all that is pending, and shows every result that there is. */
FARM_MUST_CHECK enum farm_status api_collect(struct farmer_batch *batch, double timeout,
                                             struct farm_error *err);
/* Passes `status` on, and points `*out` to the lease's result if that is ready. */
enum farm_status api_give_result(const struct farmer_lease *lease, enum farm_status status,
                                 const struct farmer_result **out);

#endif
