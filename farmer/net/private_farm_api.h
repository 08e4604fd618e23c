/* A farmer with a farm of its own, which nobody else can reach and which ends with this process. */
#ifndef FARMER_NET_PRIVATE_FARM_API_H
#define FARMER_NET_PRIVATE_FARM_API_H

#include "common/base/error.h"

/* Runs `program serve --private ARGUMENTS...` with `environment` (NULL for ours). Both arrays end
 * with NULL. It does not wait for the farm: one that cannot start fails the first acquire at once,
 * with the cause. farmer_close() waits for the envs to close and the farm to end. */
FARM_MUST_CHECK enum farm_status farmer_open_private(const char *program,
                                                     const char *const *arguments,
                                                     const char *const *environment,
                                                     struct farmer **out, struct farm_error *err);
/* Makes the farmer_close() that follows kill the private farm's workers without closing their envs.
 */
void farmer_abort_private(struct farmer *farmer);

#endif
