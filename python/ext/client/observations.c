/* Observations go from the farms' replies straight into the arrays that the trainer gets. */
#include "python/ext/client/client.h"

#define FEW_LEAVES 16

/* For each leaf of the space, in order: where its next row goes. */
struct cursors {
    uint8_t **at;
    size_t leaf;
    bool pickles;
};

static size_t count_leaves(const struct farmer_space *space)
{
    if (space_is_leaf(space))
        return 1;
    size_t leaves = 0;
    for (size_t i = 0; i < space->count; i++)
        leaves += count_leaves(&space->parts[i]);
    return leaves;
}

static PyObject *allocate_leaf(const struct farmer_space *leaf, size_t rows,
                               struct cursors *cursors)
{
    npy_intp dims[VALUE_MAX_RANK + 1] = {(npy_intp)rows};
    for (size_t i = 0; i < leaf->rank; i++)
        dims[i + 1] = (npy_intp)leaf->dims[i];
    PyArray_Descr *descr = codec_descr(leaf->dtype);
    Py_INCREF((PyObject *)descr);
    PyObject *array = PyArray_Empty((int)leaf->rank + 1, dims, descr, 0);
    if (array)
        cursors->at[cursors->leaf++] = PyArray_DATA((PyArrayObject *)array);
    return array;
}

/* Takes over `value`. */
static int set_part(PyObject *whole, const struct farmer_space *space, size_t index,
                    PyObject *value, bool pickles)
{
    if (space->kind == FARMER_SPACE_TUPLE)
        return PyTuple_SetItem(whole, (Py_ssize_t)index, value);

    PyObject *key = codec_unpack(space->parts[index].key, pickles);
    int result = key ? PyDict_SetItem(whole, key, value) : -1;
    /* Keys such as 1 and 1.0 would free an array that is yet to be filled. */
    if (result == 0 && (size_t)PyDict_Size(whole) != index + 1) {
        PyErr_Format(PyExc_ValueError, "the observation space has the key %R twice", key);
        result = -1;
    }
    Py_XDECREF(key);
    Py_DECREF(value);
    return result;
}

static PyObject *allocate(const struct farmer_space *space, size_t rows, struct cursors *cursors,
                          bool pickles)
{
    if (space_is_leaf(space))
        return allocate_leaf(space, rows, cursors);

    PyObject *whole =
        space->kind == FARMER_SPACE_TUPLE ? PyTuple_New((Py_ssize_t)space->count) : PyDict_New();
    for (size_t i = 0; whole && i < space->count; i++) {
        PyObject *part = allocate(&space->parts[i], rows, cursors, pickles);
        if (!part || set_part(whole, space, i, part, pickles) < 0)
            Py_CLEAR(whole);
    }
    return whole;
}

/* Axes of length 1 do not count, since they cannot change the order of the elements. */
static bool has_shape_of(PyArrayObject *array, const struct farmer_space *leaf)
{
    size_t axis = 0;
    for (int i = 0; i < PyArray_NDIM(array); i++) {
        size_t length = (size_t)PyArray_DIM(array, i);
        if (length == 1)
            continue;
        while (axis < leaf->rank && leaf->dims[axis] == 1)
            axis++;
        if (axis == leaf->rank || leaf->dims[axis++] != length)
            return false;
    }
    return (size_t)PyArray_SIZE(array) == leaf->count;
}

/* What AsyncVectorEnv and DummyVecEnv let pass: reals for integers, a number for a row of one, or
 * any sequence of numbers. A failure leaves an exception only if it is one such as Ctrl-C's. */
static bool store_by_numpy(const struct farmer_space *leaf, struct span packed, uint8_t *row,
                           bool pickles)
{
    PyObject *value = codec_unpack(packed, pickles);
    PyArrayObject *given = value ? (PyArrayObject *)PyArray_FROM_O(value) : NULL;
    PyArrayObject *cast = NULL;
    if (given && PyArray_ISNUMBER(given) && !PyArray_ISCOMPLEX(given) &&
        has_shape_of(given, leaf)) {
        PyArray_Descr *descr = codec_descr(leaf->dtype);
        Py_INCREF((PyObject *)descr);
        cast = (PyArrayObject *)PyArray_CastToType(given, descr, 0);
    }
    bool stored = cast != NULL;
    if (stored)
        memcpy(row, PyArray_DATA(cast), leaf->size);
    else if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    Py_XDECREF((PyObject *)cast);
    Py_XDECREF((PyObject *)given);
    Py_XDECREF(value);
    return stored;
}

static enum farm_status store_leaf(void *context, const struct farmer_space *leaf, size_t offset,
                                   struct span value, struct farm_error *err)
{
    (void)offset;
    struct cursors *cursors = context;
    uint8_t *row = cursors->at[cursors->leaf];
    cursors->at[cursors->leaf++] += leaf->size;
    enum farm_status status = space_store(leaf, value, row, err);
    return status == FARM_OK || store_by_numpy(leaf, value, row, cursors->pickles) ? FARM_OK
                                                                                   : status;
}

static int store_rows(const struct batch_object *self, struct rows rows, struct cursors *cursors)
{
    struct farm_error err;
    for (size_t row = 0; row < rows.count; row++) {
        struct span value = batch_transition(self->batch, rows.envs[row])->observation;
        cursors->leaf = 0;
        if (space_walk(self->observation_space, value, store_leaf, cursors, &err) != FARM_OK) {
            error_prefix(&err, "env %zu: its observation does not fit its space", rows.envs[row]);
            if (!PyErr_Occurred())
                raise_error(&err);
            return -1;
        }
    }
    return 0;
}

static PyObject *stack_fixed(const struct batch_object *self, struct rows rows)
{
    uint8_t *few[FEW_LEAVES];
    size_t leaves = count_leaves(self->observation_space);
    struct cursors cursors = {few, 0, self->pickles};
    if (leaves > FEW_LEAVES)
        cursors.at = (uint8_t **)PyMem_Calloc(leaves, sizeof *cursors.at);
    if (!cursors.at)
        return PyErr_NoMemory();

    PyObject *whole = allocate(self->observation_space, rows.count, &cursors, self->pickles);
    if (whole && store_rows(self, rows, &cursors) < 0)
        Py_CLEAR(whole);
    if (cursors.at != few)
        PyMem_Free((void *)cursors.at);
    return whole;
}

PyObject *observations_stack(const struct batch_object *self, struct rows rows)
{
    if (self->observation_space->fixed)
        return stack_fixed(self, rows);

    PyObject *list = PyList_New((Py_ssize_t)rows.count);
    for (size_t row = 0; list && row < rows.count; row++) {
        struct span packed = batch_transition(self->batch, rows.envs[row])->observation;
        PyObject *value = codec_unpack_in_space(self->observation_space, packed, self->pickles);
        if (!value || PyList_SetItem(list, (Py_ssize_t)row, value) < 0)
            Py_CLEAR(list);
    }
    if (!list || !self->stack)
        return list;
    PyObject *stacked = PyObject_CallFunctionObjArgs(self->stack, list, NULL);
    Py_DECREF(list);
    return stacked;
}
