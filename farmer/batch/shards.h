/* What a batch must know of envs that are shards. See common/protocol/shard.h. */
#ifndef FARMER_BATCH_SHARDS_H
#define FARMER_BATCH_SHARDS_H

#include "farmer/batch/internal.h"

/* Checks that a newly built shard is like the others and like any that it replaces. The first time,
 * it notes the shard's rows and batched spaces. Call it before the batch has taken a model. */
FARM_MUST_CHECK enum farm_status
shard_check_description(struct batch_env *env, struct span description, struct farm_error *err);

#endif
