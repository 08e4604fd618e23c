/* Keeps down the pages that a worker copies from its template. */
#ifndef PYTHON_EXT_HOST_HEAP_H
#define PYTHON_EXT_HOST_HEAP_H

#include "python/ext/codec.h"

/* For a template, with the GIL, after gc.freeze(). Only the first call does anything. */
void heap_prepare_for_forks(void);

#endif
