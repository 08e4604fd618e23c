/* An env's generator: PCG64, seeded as NumPy seeds it, so that a port of a Gymnasium env can draw
 * the same numbers as the original. */
#ifndef WORKER_PLUGIN_PCG64_H
#define WORKER_PLUGIN_PCG64_H

#include "common/base/error.h"

/* Plain data, and any bytes are a valid one. The high half of each number comes first. */
struct generator {
    uint64_t state[2];
    uint64_t stream[2];
};

void generator_seed(struct generator *generator, uint64_t seed);
FARM_MUST_CHECK enum farm_status generator_seed_from_system(struct generator *generator,
                                                            struct farm_error *err);
uint64_t generator_next(struct generator *generator);
/* Moves to another stream, which depends on the present state alone. */
void generator_diverge(struct generator *generator);

#endif
