/* Python values to and from MessagePack, for both extensions. docs/values.md has the format.
 *
 * Include this before any other header: it brings in Python's limited API and NumPy's C API. Every
 * function needs the GIL. What is rare is handed to envfarm._codec.objects, imported on first use.
 */
#ifndef PYTHON_EXT_CODEC_H
#define PYTHON_EXT_CODEC_H

#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030b0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* The files of one extension share one table of NumPy's functions, which codec.c owns. */
#define PY_ARRAY_UNIQUE_SYMBOL envfarm_numpy_api
#ifndef CODEC_OWNS_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "common/protocol/space.h"

/* Call once, when the module is initialised. 0, or -1 with an exception. */
int codec_init(void);

/* Appends one value. With `pickles`, what has no plain form is pickled; without, it is a TypeError
 * that names its key path and type. Nesting past VALUE_MAX_DEPTH, as in a cycle, is a ValueError.
 * 0, or -1 with an exception and `out` as it was. */
int codec_pack(PyObject *value, bool pickles, struct buffer *out);
/* The same, but an array that has exactly its leaf's dtype and shape becomes a bin. Nothing is
 * cast or checked: a value that does not fit the space is packed as it is. `space` may be NULL. */
int codec_pack_in_space(const struct farmer_space *space, PyObject *value, bool pickles,
                        struct buffer *out);
/* The same, with `name` in the place of "value" at the root of an error's key path. */
int codec_pack_named(const char *name, const struct farmer_space *space, PyObject *value,
                     bool pickles, struct buffer *out);

/* `packed` is one value from a peer; an empty span gives None. Malformed input, and a pickle
 * without `pickles`, are ValueErrors. Arrays are fresh and writable. A new reference, or NULL. */
PyObject *codec_unpack(struct span packed, bool pickles);
/* The same, but a bin at a leaf becomes an array of the leaf's dtype and shape (at a discrete, a
 * NumPy scalar). `space` may be NULL. */
PyObject *codec_unpack_in_space(const struct farmer_space *space, struct span packed, bool pickles);

/* Borrowed, and good for the life of the process. */
PyArray_Descr *codec_descr(enum farmer_dtype dtype);
/* False for what the wire has no code for, which includes the other byte order. */
bool codec_dtype(const PyArray_Descr *descr, enum farmer_dtype *dtype);
/* A fresh C-ordered array. `data`, which need not be aligned, is copied unless it is NULL. */
PyObject *codec_new_array(enum farmer_dtype dtype, size_t rank, const size_t *dims,
                          const void *data);
/* A NumPy scalar. `element` need not be aligned. */
PyObject *codec_new_scalar(enum farmer_dtype dtype, const void *element);

/* Clears the pending exception and returns it, with its traceback. */
PyObject *codec_take_exception(void);
/* Raises `type` with a message as PyUnicode_FromFormat() makes it. A pending exception is quoted
 * and becomes the cause, unless it is no Exception or a MemoryError: those stay as they are. */
void codec_raise(PyObject *type, const char *format, ...);

/* Adds pack(value, pickles) -> bytes and unpack(data, pickles) to a module. 0 or -1. */
int codec_add_functions(PyObject *module);

/* What stands for a reset's info of None, which only SB3 allows. An info must be a map on the wire,
 * so this is the map {nil: nil}. */
#define CODEC_NO_INFO "\x81\xc0\xc0"

#endif
