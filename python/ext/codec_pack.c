/* Python values to MessagePack. Only exact types take the fast paths, so that a subclass never
 * arrives as its base unnoticed. */
#include "python/ext/codec_private.h"

#include "common/msgpack/writer.h"

/* One step of a key path. Neither a key nor an index is a level that the user never wrote. */
struct level {
    PyObject *key;
    Py_ssize_t index;
};

#define NO_INDEX ((Py_ssize_t)-1)

struct packing {
    struct buffer *out;
    bool pickles;
    const char *name;
    size_t depth;
    struct level path[VALUE_MAX_DEPTH];
};

static int put_value(struct packing *packing, const struct farmer_space *space, PyObject *value);

/* Such as info['contacts'][3], of the first `depth` levels. */
static PyObject *path_text(const struct packing *packing, size_t depth)
{
    PyObject *text = PyUnicode_FromString(packing->name);

    for (size_t i = 0; text && i < depth; i++) {
        const struct level *level = &packing->path[i];
        if (!level->key && level->index == NO_INDEX)
            continue;
        PyObject *longer = level->key ? PyUnicode_FromFormat("%U[%R]", text, level->key)
                                      : PyUnicode_FromFormat("%U[%zd]", text, level->index);
        Py_DECREF(text);
        text = longer;
    }
    return text;
}

/* A pending exception is the reason. */
static int refuse(const struct packing *packing, PyObject *value)
{
    PyObject *type;
    PyObject *reason;
    PyObject *traceback;

    PyErr_Fetch(&type, &reason, &traceback);
    PyObject *path = path_text(packing, packing->depth);
    PyObject *name = path ? codec_delegate("type_name", (PyObject *)Py_TYPE(value), NULL) : NULL;
    if (name) {
        PyErr_Restore(type, reason, traceback);
        codec_raise(PyExc_TypeError, "%U has type %U, which %s", path, name,
                    packing->pickles ? "cannot be pickled" : "cannot travel as plain data");
    } else {
        Py_XDECREF(type);
        Py_XDECREF(reason);
        Py_XDECREF(traceback);
    }
    Py_XDECREF(name);
    Py_XDECREF(path);
    return -1;
}

/* The caller leaves the level by lowering `depth`. */
static struct level *descend(struct packing *packing)
{
    if (packing->depth == VALUE_MAX_DEPTH) {
        PyObject *path = path_text(packing, 3);
        if (path)
            PyErr_Format(PyExc_ValueError, "%U... is nested more than %d deep, or contains itself",
                         path, VALUE_MAX_DEPTH);
        Py_XDECREF(path);
        return NULL;
    }
    struct level *level = &packing->path[packing->depth++];
    *level = (struct level){NULL, NO_INDEX};
    return level;
}

static int changed_size(const struct packing *packing)
{
    PyErr_Format(PyExc_RuntimeError, "%s changed size while it was being packed", packing->name);
    return -1;
}

/* `items` is a list or a tuple. Key paths show its indexes if it is `visible`. */
static int put_items(struct packing *packing, const struct farmer_space *space, PyObject *items,
                     bool visible)
{
    bool list = PyList_Check(items);
    Py_ssize_t count = list ? PyList_Size(items) : PyTuple_Size(items);
    struct level *level = descend(packing);

    if (!level)
        return -1;
    pack_array(packing->out, (size_t)count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = Py_XNewRef(list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i));
        if (!item)
            return changed_size(packing);
        level->index = visible ? i : NO_INDEX;
        int result = put_value(packing, codec_part_at(space, (size_t)i), item);
        Py_DECREF(item);
        if (result < 0)
            return -1;
    }
    packing->depth--;
    return 0;
}

static int put_items_in_ext(struct packing *packing, const struct farmer_space *space,
                            PyObject *items, enum value_ext type)
{
    size_t mark = pack_ext_open(packing->out, (int8_t)type);

    if (put_items(packing, space, items, type == EXT_TUPLE) < 0)
        return -1;
    pack_ext_close(packing->out, mark);
    return 0;
}

static int put_pair(struct packing *packing, const struct farmer_space *space, size_t index,
                    PyObject *key, PyObject *value)
{
    struct buffer *out = packing->out;
    struct level *level = &packing->path[packing->depth - 1];
    const struct farmer_space *part = NULL;
    size_t start = out->size;

    level->key = key;
    if (put_value(packing, NULL, key) < 0)
        return -1;
    if (space && !out->failed)
        part = codec_part_by_key(space, (struct span){out->data + start, out->size - start}, index);
    return put_value(packing, part, value);
}

static int put_dict(struct packing *packing, const struct farmer_space *space, PyObject *dict)
{
    size_t count = (size_t)PyDict_Size(dict);
    Py_ssize_t position = 0;
    PyObject *key;
    PyObject *value;

    if (!descend(packing))
        return -1;
    pack_map(packing->out, count);
    for (size_t i = 0; i < count; i++) {
        if (!PyDict_Next(dict, &position, &key, &value))
            return changed_size(packing);
        /* Packing may run Python code, which may drop them from the dict. */
        Py_INCREF(key);
        Py_INCREF(value);
        int result = put_pair(packing, space, i, key, value);
        Py_DECREF(key);
        Py_DECREF(value);
        if (result < 0)
            return -1;
    }
    packing->depth--;
    return 0;
}

/* Takes over `bytes`, which is NULL after a failure. */
static int put_bytes_in_ext(struct packing *packing, enum value_ext type, PyObject *bytes)
{
    char *data;
    Py_ssize_t size;
    int result = bytes ? PyBytes_AsStringAndSize(bytes, &data, &size) : -1;

    if (result == 0) {
        pack_ext_header(packing->out, (int8_t)type, (size_t)size);
        buffer_append(packing->out, data, (size_t)size);
    }
    Py_XDECREF(bytes);
    return result;
}

/* Python gives a list for EXT_OBJECT, the bytes of a pickle, or None. */
static int put_rare(struct packing *packing, PyObject *value)
{
    PyObject *form = codec_delegate("reduce", value, packing->pickles ? Py_True : Py_False);

    if (form && PyBytes_Check(form))
        return put_bytes_in_ext(packing, EXT_PICKLE, form);
    int result = form && PyList_Check(form) ? put_items_in_ext(packing, NULL, form, EXT_OBJECT)
                                            : refuse(packing, value);
    Py_XDECREF(form);
    return result;
}

static int put_int(struct packing *packing, PyObject *value)
{
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);

    if (overflow == 0) {
        pack_int(packing->out, number);
        return 0;
    }
    unsigned long long natural = PyLong_AsUnsignedLongLong(value);
    if (!PyErr_Occurred()) {
        pack_uint(packing->out, natural);
        return 0;
    }
    PyErr_Clear();
    return put_bytes_in_ext(packing, EXT_BIGINT, codec_delegate("int_to_bytes", value, NULL));
}

static int put_str(struct packing *packing, PyObject *value)
{
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);

    if (!text) { /* It holds a lone surrogate. */
        PyErr_Clear();
        return put_rare(packing, value);
    }
    pack_str(packing->out, (struct span){(const uint8_t *)text, (size_t)size});
    return 0;
}

static bool fits_leaf(const struct farmer_space *space, const struct typed_array *array)
{
    return space && space_is_leaf(space) && space->kind != FARMER_SPACE_DISCRETE &&
           space->dtype == array->dtype && space->rank == array->rank &&
           memcmp(space->dims, array->dims, array->rank * sizeof *array->dims) == 0;
}

/* False if EXT_ARRAY cannot hold it. */
static bool measure_array(PyArrayObject *source, struct typed_array *array)
{
    array->rank = (size_t)PyArray_NDIM(source);
    array->count = 1;
    if (array->rank > VALUE_MAX_RANK || !codec_dtype(PyArray_DESCR(source), &array->dtype))
        return false;
    for (size_t i = 0; i < array->rank; i++) {
        array->dims[i] = (size_t)PyArray_DIM(source, (int)i);
        array->count *= array->dims[i];
        if (array->dims[i] > UINT32_MAX)
            return false;
    }
    return true;
}

static int put_array(struct packing *packing, const struct farmer_space *space, PyObject *value)
{
    PyArrayObject *source = (PyArrayObject *)value;
    struct typed_array array;

    if (!measure_array(source, &array))
        return put_rare(packing, value);
    PyObject *ordered =
        PyArray_IS_C_CONTIGUOUS(source) ? Py_NewRef(value) : PyArray_NewCopy(source, NPY_CORDER);
    if (!ordered)
        return -1;
    const void *data = PyArray_DATA((PyArrayObject *)ordered);
    if (fits_leaf(space, &array))
        pack_bin(packing->out, data, array.count * dtype_size(array.dtype));
    else
        value_pack_array(packing->out, array.dtype, array.rank, array.dims, data);
    Py_DECREF(ordered);
    return 0;
}

static int put_exact(struct packing *packing, const struct farmer_space *space, PyObject *value)
{
    const PyTypeObject *type = Py_TYPE(value);
    struct buffer *out = packing->out;
    enum farmer_dtype dtype;

    if (type == &PyArray_Type)
        return put_array(packing, space, value);
    if (type == &PyUnicode_Type)
        return put_str(packing, value);
    if (type == &PyLong_Type)
        return put_int(packing, value);
    if (type == &PyDict_Type)
        return put_dict(packing, space, value);
    if (type == &PyList_Type)
        return put_items(packing, space, value, true);
    if (type == &PyTuple_Type)
        return put_items_in_ext(packing, space, value, EXT_TUPLE);

    if (type == &PyFloat_Type) {
        pack_real(out, PyFloat_AsDouble(value));
    } else if (type == &PyBool_Type) {
        pack_bool(out, value == Py_True);
    } else if (value == Py_None) {
        pack_nil(out);
    } else if (codec_scalar_dtype(value, &dtype)) {
        uint64_t element = 0;
        PyArray_ScalarAsCtype(value, &element);
        value_pack_scalar(out, dtype, &element);
    } else if (type == &PyBytes_Type && !(space && space_is_leaf(space))) {
        /* At a leaf, a bin would be taken for an array. */
        pack_bin(out, PyBytes_AsString(value), (size_t)PyBytes_Size(value));
    } else {
        return put_rare(packing, value);
    }
    return 0;
}

/* Whether C, which reads the values of spaces, would understand it as it is. */
static bool is_native(PyObject *value)
{
    enum farmer_dtype dtype;

    if (PyArray_CheckExact(value))
        return codec_dtype(PyArray_DESCR((PyArrayObject *)value), &dtype);
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyDict_CheckExact(value) ||
           PyTuple_CheckExact(value) || PyList_CheckExact(value) ||
           codec_scalar_dtype(value, &dtype);
}

static int put_value(struct packing *packing, const struct farmer_space *space, PyObject *value)
{
    bool array_for_tuple = space && space->kind == FARMER_SPACE_TUPLE && PyArray_Check(value) &&
                           PyArray_NDIM((PyArrayObject *)value) > 0;
    if (!space || space->kind == FARMER_SPACE_OTHER || (is_native(value) && !array_for_tuple))
        return put_exact(packing, space, value);

    PyObject *native =
        array_for_tuple ? PySequence_Tuple(value) : codec_delegate("as_native", value, NULL);
    int result = native ? put_exact(packing, space, native) : refuse(packing, value);
    Py_XDECREF(native);
    return result;
}

int codec_pack_named(const char *name, const struct farmer_space *space, PyObject *value,
                     bool pickles, struct buffer *out)
{
    struct packing packing; /* The path is not cleared: this runs for every value of every step. */
    size_t start = out->size;
    bool had_failed = out->failed;

    packing.out = out;
    packing.pickles = pickles;
    packing.name = name;
    packing.depth = 0;
    int result = put_value(&packing, space, value);
    if (result == 0 && out->failed) {
        PyErr_Format(PyExc_MemoryError, "%s is too large to pack", name);
        result = -1;
    }
    if (result < 0 && start <= out->size) {
        out->size = start;
        out->failed = had_failed;
    }
    return result;
}

int codec_pack_in_space(const struct farmer_space *space, PyObject *value, bool pickles,
                        struct buffer *out)
{
    return codec_pack_named("value", space, value, pickles, out);
}

int codec_pack(PyObject *value, bool pickles, struct buffer *out)
{
    return codec_pack_named("value", NULL, value, pickles, out);
}
