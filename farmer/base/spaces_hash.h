/* Telling whether two envs have the same spaces. */
#ifndef FARMER_BASE_SPACES_HASH_H
#define FARMER_BASE_SPACES_HASH_H

#include "common/base/buffer.h"

/* A hash of the observation and action spaces in an env's description, which a scanner has
 * accepted. The order of a text's characters does not count: it changes none of the space's values,
 * and older Gymnasiums take it from Python's hashes, which differ from process to process. */
uint64_t spaces_hash(struct span description);

#endif
