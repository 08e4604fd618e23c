/* What a batch was asked to be: its options, read and checked. */
#ifndef FARMER_BATCH_CONFIG_H
#define FARMER_BATCH_CONFIG_H

#include "common/base/clock.h"
#include "farmer/batch/batch.h"

#define MAX_BATCH MAX_ITEMS_IN_FLIGHT
#define PACKING_AUTO 0

enum on_fault { ON_FAULT_TRUNCATE, ON_FAULT_RAISE, ON_FAULT_REPLAY };

struct order {
    char *env;
    size_t count;
    bool single;
    mono_ms acquire_timeout;
    struct buffer kwargs;
    struct buffer fault_on; /* A packed array, or empty. */
    struct buffer code_bytes;
    struct span *codes; /* One for each env, or NULL. */

    uint64_t packing; /* Envs for each worker. */
    enum autoreset autoreset;
    enum on_fault on_fault;
    mono_ms step_timeout, reset_timeout, construct_timeout; /* 0 leaves it to the farm. */
    uint64_t recycle_episodes, recycle_steps, recycle_memory;
    uint64_t replay_limit, checkpoint_steps;
    uint64_t spares;
    bool reuse;
};

/* Whether its envs send start records. A lone lease that ends at a fault has no use for them. */
static inline bool order_keeps_records(const struct order *order)
{
    return !order->single || order->on_fault != ON_FAULT_RAISE;
}

/* `*order` starts as all zeroes, and is to be freed either way. */
FARM_MUST_CHECK enum farm_status order_read(const struct batch_request *request,
                                            struct order *order, struct farm_error *err);
void order_free(struct order *order);
/* Appends the options of a commit. */
void order_pack_options(const struct order *order, uint64_t packing, struct buffer *out);

#endif
