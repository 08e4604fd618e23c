/* Random numbers. */
#ifndef COMMON_BASE_RANDOM_H
#define COMMON_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/id.h"

/* From the kernel: these cannot be guessed. */
void random_fill(void *data, size_t size);
void random_id(struct id *id);

/* SplitMix64: quick and repeatable, for shuffles and samples. Any state will do. */
uint64_t random_next(uint64_t *state);
/* From 0 up to, but not including, 1. */
double random_unit(uint64_t *state);

#endif
