/* Keeps down the pages that a worker copies from its template. */
#ifndef PYTHON_EXT_HOST_HEAP_H
#define PYTHON_EXT_HOST_HEAP_H

#include "python/ext/codec.h"

/* Needs the GIL. Only the first call does anything, and it takes at most about 10 MiB for good.
 * `collect` is for a template after gc.freeze(): in a trainer it would take long. */
void heap_prepare_for_forks(bool collect);

#endif
