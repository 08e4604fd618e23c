/* Results as C callers get them: observations in their space's layout, end to end. */
#ifndef FARMER_BATCH_C_RESULTS_H
#define FARMER_BATCH_C_RESULTS_H

#include "common/base/error.h"

struct c_results;

FARM_MUST_CHECK enum farm_status c_results_attach(struct farmer_batch *batch,
                                                  struct farm_error *err);
bool c_results_are_attached(const struct farmer_batch *batch);
/* Brings an env's result up to date, unless it has an operation pending. */
FARM_MUST_CHECK enum farm_status c_results_publish(struct farmer_batch *batch, size_t index,
                                                   struct farm_error *err);
void c_results_free(struct c_results *c_results);

#endif
