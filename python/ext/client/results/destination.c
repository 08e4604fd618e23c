#include "python/ext/client/results/destination.h"

static size_t count_leaves(const struct farmer_space *space)
{
    if (space_is_leaf(space))
        return 1;
    size_t leaves = 0;
    for (size_t i = 0; i < space->count; i++)
        leaves += count_leaves(&space->parts[i]);
    return leaves;
}

static void add_leaf(struct destination *destination, PyObject *array)
{
    destination->leaves[destination->count++] = (PyArrayObject *)Py_NewRef(array);
}

/* ---- New arrays ---- */

static PyObject *allocate_leaf(const struct farmer_space *leaf, size_t rows,
                               struct destination *destination)
{
    npy_intp dims[VALUE_MAX_RANK + 1] = {(npy_intp)rows};
    for (size_t i = 0; i < leaf->rank; i++)
        dims[i + 1] = (npy_intp)leaf->dims[i];
    PyArray_Descr *descr = codec_descr(leaf->dtype);
    Py_INCREF((PyObject *)descr);
    PyObject *array = PyArray_Empty((int)leaf->rank + 1, dims, descr, 0);
    if (array)
        add_leaf(destination, array);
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

static PyObject *allocate(const struct farmer_space *space, size_t rows,
                          struct destination *destination, bool pickles)
{
    if (space_is_leaf(space))
        return allocate_leaf(space, rows, destination);

    PyObject *whole =
        space->kind == FARMER_SPACE_TUPLE ? PyTuple_New((Py_ssize_t)space->count) : PyDict_New();
    for (size_t i = 0; whole && i < space->count; i++) {
        PyObject *part = allocate(&space->parts[i], rows, destination, pickles);
        if (!part || set_part(whole, space, i, part, pickles) < 0)
            Py_CLEAR(whole);
    }
    return whole;
}

/* ---- The caller's arrays ---- */

/* The way from `out` to one of its parts, for messages. `out` itself has none. */
struct path {
    const struct path *parent;
    PyObject *key;
};

struct binding {
    struct destination *destination;
    size_t rows;
    bool pickles;
};

static PyObject *spell(const struct path *path)
{
    if (!path)
        return PyUnicode_FromString("out");
    PyObject *parent = spell(path->parent);
    PyObject *text = parent ? PyUnicode_FromFormat("%U[%R]", parent, path->key) : NULL;
    Py_XDECREF(parent);
    return text;
}

static int refuse_type(const struct path *path, const char *wanted, PyObject *given)
{
    raise_made_by("wrong_out_type", "(NsO)", spell(path), wanted, given);
    return -1;
}

static int refuse(const struct path *path, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *problem = PyUnicode_FromFormatV(format, values);
    va_end(values);
    if (problem)
        raise_made_by("wrong_out", "(NN)", spell(path), problem);
    return -1;
}

static int check_shape(PyArrayObject *array, const struct farmer_space *leaf, size_t rows,
                       const struct path *path)
{
    npy_intp dims[VALUE_MAX_RANK + 1] = {(npy_intp)rows};
    int rank = (int)leaf->rank + 1;
    for (size_t i = 0; i < leaf->rank; i++)
        dims[i + 1] = (npy_intp)leaf->dims[i];
    if (PyArray_NDIM(array) == rank && PyArray_CompareLists(PyArray_DIMS(array), dims, rank))
        return 0;

    PyObject *given = PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array));
    PyObject *wanted = given ? PyArray_IntTupleFromIntp(rank, dims) : NULL;
    if (wanted)
        refuse(path, "has the shape %S, but the observations have %S", given, wanted);
    Py_XDECREF(given);
    Py_XDECREF(wanted);
    return -1;
}

/* Elements are apart if each axis steps over all that the axes with shorter strides cover. Slicing
 * and transposing keep that true, and broadcasting does not. */
static bool may_overlap_itself(PyArrayObject *array)
{
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp stride = labs(PyArray_STRIDE(array, axis)), covered = PyArray_ITEMSIZE(array);
        for (int other = 0; other < PyArray_NDIM(array); other++) {
            if (other != axis && labs(PyArray_STRIDE(array, other)) <= stride)
                covered += labs(PyArray_STRIDE(array, other)) * (PyArray_DIM(array, other) - 1);
        }
        if (PyArray_DIM(array, axis) > 1 && stride < covered)
            return true;
    }
    return false;
}

static bool is_bound(const struct destination *destination, PyArrayObject *array)
{
    for (size_t i = 0; i < destination->count; i++) {
        PyArrayObject *other = destination->leaves[i];
        if (PyArray_DATA(other) == PyArray_DATA(array) && PyArray_SIZE(other))
            return true;
    }
    return false;
}

static int bind_leaf(const struct binding *binding, const struct farmer_space *leaf, PyObject *out,
                     const struct path *path)
{
    PyArrayObject *array = (PyArrayObject *)out;
    PyArray_Descr *descr = codec_descr(leaf->dtype);

    if (!PyArray_Check(out))
        return refuse_type(path, "a NumPy array", out);
    if (!PyArray_EquivTypes(PyArray_DESCR(array), descr))
        return refuse(path, "has the dtype %S, but the observations have %S", PyArray_DESCR(array),
                      descr);
    if (check_shape(array, leaf, binding->rows, path) < 0)
        return -1;
    if (!PyArray_ISWRITEABLE(array))
        return refuse(path, "is read-only");
    if (leaf->size && may_overlap_itself(array))
        return refuse(path, "has elements that may share memory, as a broadcast array's do");
    if (leaf->size && is_bound(binding->destination, array))
        return refuse(path, "shares its memory with another array of out");
    add_leaf(binding->destination, out);
    return 0;
}

static int bind_space(const struct binding *binding, const struct farmer_space *space,
                      PyObject *out, const struct path *path);

static int bind_part(const struct binding *binding, const struct farmer_space *space, size_t index,
                     PyObject *out, const struct path *path)
{
    bool is_tuple = space->kind == FARMER_SPACE_TUPLE;
    PyObject *key = is_tuple ? PyLong_FromSize_t(index)
                             : codec_unpack(space->parts[index].key, binding->pickles);
    if (!key)
        return -1;
    PyObject *part = Py_XNewRef(is_tuple ? PyTuple_GetItem(out, (Py_ssize_t)index)
                                         : PyDict_GetItemWithError(out, key));
    if (!part && !PyErr_Occurred())
        refuse(path, "lacks the key %R", key);
    int result =
        part ? bind_space(binding, &space->parts[index], part, &(struct path){path, key}) : -1;
    Py_XDECREF(part);
    Py_DECREF(key);
    return result;
}

static int bind_space(const struct binding *binding, const struct farmer_space *space,
                      PyObject *out, const struct path *path)
{
    bool is_tuple = space->kind == FARMER_SPACE_TUPLE;

    if (space_is_leaf(space))
        return bind_leaf(binding, space, out, path);
    if (is_tuple ? !PyTuple_Check(out) : !PyDict_Check(out))
        return refuse_type(path, is_tuple ? "a tuple" : "a dict", out);
    Py_ssize_t parts = is_tuple ? PyTuple_Size(out) : PyDict_Size(out);
    if ((size_t)parts != space->count)
        return refuse(path, "has %zd parts, but the observations have %zu", parts, space->count);
    for (size_t i = 0; i < space->count; i++) {
        if (bind_part(binding, space, i, out, path) < 0)
            return -1;
    }
    return 0;
}

/* ---- Either ---- */

int destination_open(struct destination *destination, const struct farmer_space *space, size_t rows,
                     PyObject *out, bool pickles)
{
    size_t leaves = count_leaves(space);

    destination->whole = NULL;
    destination->count = 0;
    destination->leaves = leaves > FEW_LEAVES
                              ? (PyArrayObject **)PyMem_Calloc(leaves, sizeof(void *))
                              : destination->few;
    if (!destination->leaves)
        PyErr_NoMemory();
    else if (!out)
        destination->whole = allocate(space, rows, destination, pickles);
    else if (!space->fixed)
        refuse(NULL, "needs an observation space with a fixed layout: Box, Discrete, "
                     "MultiDiscrete, MultiBinary, or a Dict or Tuple of those");
    else if (bind_space(&(struct binding){destination, rows, pickles}, space, out, NULL) == 0)
        destination->whole = Py_NewRef(out);
    return destination->whole ? 0 : -1;
}

void destination_close(struct destination *destination)
{
    for (size_t i = 0; i < destination->count; i++)
        Py_DECREF((PyObject *)destination->leaves[i]);
    if (destination->leaves != destination->few)
        PyMem_Free((void *)destination->leaves);
    Py_XDECREF(destination->whole);
}

/* Whether the axes from `first` on lie in memory as a C array's would. */
static bool is_dense_from(PyArrayObject *array, int first)
{
    if (PyArray_IS_C_CONTIGUOUS(array))
        return true;
    npy_intp size = PyArray_ITEMSIZE(array);
    for (int axis = PyArray_NDIM(array) - 1; axis >= first; axis--) {
        if (PyArray_DIM(array, axis) > 1 && PyArray_STRIDE(array, axis) != size)
            return false;
        size *= PyArray_DIM(array, axis);
    }
    return true;
}

static uint8_t *row_at(PyArrayObject *array, size_t row)
{
    return (uint8_t *)PyArray_DATA(array) + (npy_intp)row * PyArray_STRIDE(array, 0);
}

uint8_t *destination_row(const struct destination *destination, size_t leaf, size_t row)
{
    PyArrayObject *array = destination->leaves[leaf];
    return PyArray_ISALIGNED(array) && is_dense_from(array, 1) ? row_at(array, row) : NULL;
}

/* Writes `length` entries along `axis`. */
static void scatter(PyArrayObject *array, int axis, npy_intp length, uint8_t *to,
                    const uint8_t *data)
{
    size_t size = (size_t)PyArray_ITEMSIZE(array);
    for (int inner = axis + 1; inner < PyArray_NDIM(array); inner++)
        size *= (size_t)PyArray_DIM(array, inner);
    bool is_dense = is_dense_from(array, axis + 1);

    for (npy_intp i = 0; i < length; i++, to += PyArray_STRIDE(array, axis), data += size) {
        if (is_dense)
            memcpy(to, data, size);
        else
            scatter(array, axis + 1, PyArray_DIM(array, axis + 1), to, data);
    }
}

void destination_write(const struct destination *destination, size_t leaf, size_t first,
                       size_t count, const uint8_t *data)
{
    PyArrayObject *array = destination->leaves[leaf];
    scatter(array, 0, (npy_intp)count, row_at(array, first), data);
}
