/* What packing and unpacking share. */
#ifndef PYTHON_EXT_CODEC_PRIVATE_H
#define PYTHON_EXT_CODEC_PRIVATE_H

#include "python/ext/codec.h"

/* Calls a function of envfarm._codec.objects. `second` may be NULL. A new reference, or NULL. */
PyObject *codec_delegate(const char *function, PyObject *first, PyObject *second);

/* Whether `value` is exactly one of the NumPy scalars that the wire has a code for. */
bool codec_scalar_dtype(PyObject *value, enum farmer_dtype *dtype);

/* The part of a dict space under a packed key, or NULL. It is likeliest to be at `index`. */
const struct farmer_space *codec_part_by_key(const struct farmer_space *space, struct span key,
                                             size_t index);
/* The part of a tuple space at `index`, or NULL. */
const struct farmer_space *codec_part_at(const struct farmer_space *space, size_t index);

#endif
