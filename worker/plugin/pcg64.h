/* An env's generator: PCG64, seeded as NumPy seeds it, so that a port of a Gymnasium env can draw
 * the same numbers as the original. */
#ifndef WORKER_PLUGIN_PCG64_H
#define WORKER_PLUGIN_PCG64_H

#include "common/base/error.h"

/* Plain data, and any bytes are a valid one. The high half of each number comes first. */
struct pcg64 {
    uint64_t state[2];
    uint64_t stream[2];
};

void pcg64_seed(struct pcg64 *generator, uint64_t seed);
FARM_MUST_CHECK enum farm_status pcg64_seed_from_system(struct pcg64 *generator,
                                                        struct farm_error *err);
uint64_t pcg64_next(struct pcg64 *generator);
/* Moves to another stream, which depends on the present state alone. */
void pcg64_diverge(struct pcg64 *generator);

#endif
