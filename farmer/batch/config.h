/* What a batch was asked to be: its options, read and checked. */
#ifndef FARMER_BATCH_CONFIG_H
#define FARMER_BATCH_CONFIG_H

#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/protocol/lease_options.h"
#include "farmer/batch/batch.h"
#include "farmer/lease/project.h"
#include "farmer/lease/shipped_code.h"

#define MAX_BATCH MAX_ITEMS_IN_FLIGHT
#define PACKING_AUTO 0

struct batch_config {
    atomic_size_t *sharers; /* How many configs share what this one points to. NULL is one. */
    char *env;
    size_t count;
    bool single;
    bool shards;
    mono_ms acquire_timeout;
    struct buffer values[LEASE_OPTION_COUNT]; /* Packed, as the user gave them, or empty. */
    struct buffer kwargs;                     /* A packed map, or empty. */
    struct buffer fault_on;                   /* A packed array, or empty. */
    struct buffer code_bytes;
    struct span *codes; /* One for each env, or NULL. */
    struct shared_data shared_data;
    struct project *project; /* Or NULL. */

    uint64_t packing; /* Envs for each worker. */
    enum autoreset autoreset;
    enum on_fault on_fault;
    mono_ms step_timeout, reset_timeout, construct_timeout; /* 0 leaves it to the farm. */
    uint64_t recycle_episodes, recycle_steps, recycle_memory;
    uint64_t replay_limit, checkpoint_steps;
    uint64_t spares;
    bool reuse;
    bool snapshots;    /* As asked for, or implied by on_fault. */
    bool has_restored; /* A user's snapshot has been submitted. */
};

/* Whether its envs send start records. A lone lease that ends at a fault has no use for them. */
static inline bool batch_config_keeps_records(const struct batch_config *config)
{
    return !config->single || config->snapshots || config->has_restored;
}

/* `*config` starts as all zeroes, and is to be freed either way. */
FARM_MUST_CHECK enum farm_status batch_config_read(const struct batch_request *request,
                                                   struct batch_config *config,
                                                   struct farm_error *err);
/* Gives `deadline` to each of the construct, reset and step deadlines that was left to the farm. */
void batch_config_default_deadlines(struct batch_config *config, mono_ms deadline);
/* Makes an equal config, which does not copy the codes or other bytes. False when out of memory. */
bool batch_config_share(struct batch_config *config, struct batch_config *copy);
void batch_config_free(struct batch_config *config);
/* Appends the options of a commit. */
void batch_config_pack_options(const struct batch_config *config, uint64_t packing,
                               struct buffer *out);

#endif
