/* Giving a clone its parent's past, so that it is replayed and replaced as its parent is. */
#ifndef FARMER_CORE_COPY_H
#define FARMER_CORE_COPY_H

#include "farmer/core/env.h"

/* `parent` is idle. `clone` has done nothing, and its lease is a fork of the parent's instance.
 * False when out of memory. */
bool env_copy(struct env *clone, const struct env *parent);

#endif
