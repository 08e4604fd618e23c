/* A shard is one lease whose instance is a whole vector env.
 *
 * Its description has the spaces of a single env, `rows`, and its own `autoreset` mode. Its actions
 * and observations have one more axis at the front of every leaf. Its transitions never end the
 * lease's episode: each row's reward and flags are in the extras. */
#ifndef COMMON_PROTOCOL_SHARD_H
#define COMMON_PROTOCOL_SHARD_H

#include "common/protocol/space.h"

#define MAX_SHARD_ROWS 65536

/* 0 if the description is not a shard's. */
static inline size_t shard_rows(struct span description)
{
    return wire_uint(wire_get(description, "rows"), 0);
}

/* Parses the space under `key` as that of the lease's values: for a shard, it is batched. A batched
 * space serves to check and store values, and its bounds mean nothing. */
FARM_MUST_CHECK enum farm_status shard_parse_space(struct span description, const char *key,
                                                   struct farmer_space **out,
                                                   struct farm_error *err);

#endif
