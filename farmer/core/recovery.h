/* What a member does when an item fails: replay, truncate, look elsewhere or raise. */
#ifndef FARMER_CORE_RECOVERY_H
#define FARMER_CORE_RECOVERY_H

#include "farmer/core/env.h"

/* `error` is as the farm sent it, or empty if the failure was found here. */
void recovery_take_failure(struct farmer_batch *batch, struct env *env, struct farm_error *err,
                           struct span error, mono_ms now);
/* Takes the payload of a replay, and trusts the env only if it gave what the trainer was given. */
void recovery_verify_replay(struct farmer_batch *batch, struct env *env, struct span digest,
                            mono_ms now);

#endif
