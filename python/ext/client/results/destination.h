/* The arrays into which a call's observations go: new ones, or those of the caller's `out`. */
#ifndef PYTHON_EXT_CLIENT_RESULTS_DESTINATION_H
#define PYTHON_EXT_CLIENT_RESULTS_DESTINATION_H

#include "python/ext/client/client.h"

#define FEW_LEAVES 16

/* It points into itself, so it must not be copied. */
struct destination {
    PyObject *whole;        /* The arrays, nested as the space is. */
    PyArrayObject **leaves; /* A reference to each, in the space's order. */
    size_t count;
    PyArrayObject *few[FEW_LEAVES];
};

/* Takes `out` if it fits that many rows of the space, and raises if it does not. With an `out` of
 * NULL, makes new arrays, for which the space must be fixed. Close it either way. */
int destination_open(struct destination *destination, const struct farmer_space *space, size_t rows,
                     PyObject *out, bool pickles);
void destination_close(struct destination *destination);

/* Where a row of a leaf can be written in the leaf's layout. NULL if its elements lie otherwise. */
uint8_t *destination_row(const struct destination *destination, size_t leaf, size_t row);
/* Writes `count` rows of a leaf from row `first` on, whatever the array's strides. `data` has them
 * one after another, in the leaf's layout. */
void destination_write(const struct destination *destination, size_t leaf, size_t first,
                       size_t count, const uint8_t *data);

#endif
