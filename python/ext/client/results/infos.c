/* Infos in the layout of Gymnasium's VectorEnv._add_info: under each key a column with a place for
 * every env, whose type the first value decides, and under "_key" a mask.
 *
 * A number or array that has its column's type is copied from the message. Any other value is
 * unpacked and assigned as Python would, so NumPy's own casts and errors apply. */
#include "python/ext/client/client.h"

#define CACHED_KEYS 256
#define CACHED_KEY_SIZE 64

struct row_place {
    size_t row;
    size_t rows;
    bool pickles;
};

struct key {
    PyObject *name;
    PyObject *mask;
    bool final_obs; /* Its column always holds objects. */
};

/* The same few keys come with every step. The GIL guards this. */
static struct cached_key {
    uint8_t packed[CACHED_KEY_SIZE];
    size_t size;
    struct key key;
} cache[CACHED_KEYS];

static void key_clear(struct key *key)
{
    Py_CLEAR(key->name);
    Py_CLEAR(key->mask);
}

static struct key key_copy(const struct key *key)
{
    return (struct key){Py_NewRef(key->name), Py_NewRef(key->mask), key->final_obs};
}

static int key_of_object(PyObject *name, struct key *key)
{
    PyObject *text = PyObject_Format(name, NULL);
    PyObject *mask = text ? PyUnicode_FromFormat("_%U", text) : NULL;
    Py_XDECREF(text);
    if (!mask)
        return -1;
    bool final = PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "final_obs") == 0;
    *key = (struct key){Py_NewRef(name), mask, final};
    return 0;
}

static int key_of_packed(struct span packed, bool pickles, struct key *key)
{
    struct cached_key *entry = &cache[span_hash(packed, 0) % CACHED_KEYS];
    if (entry->size && span_equal(packed, (struct span){entry->packed, entry->size})) {
        *key = key_copy(&entry->key);
        return 0;
    }

    PyObject *name = codec_unpack(packed, pickles);
    int result = name ? key_of_object(name, key) : -1;
    Py_XDECREF(name);
    if (result == 0 && wire_type_of(packed) == WIRE_STR && packed.size <= CACHED_KEY_SIZE) {
        key_clear(&entry->key);
        entry->key = key_copy(key);
        entry->size = packed.size;
        memcpy(entry->packed, packed.data, packed.size);
    }
    return result;
}

/* `packed` is a short text after its one-byte header. */
static int key_of_literal(const char *packed, struct key *key)
{
    return key_of_packed(span_of_text(packed), false, key);
}

/* Takes over `column`, which may be NULL, and lends it back. */
static PyObject *insert(PyObject *infos, PyObject *name, PyObject *column)
{
    int result = column ? PyDict_SetItem(infos, name, column) : -1;
    Py_XDECREF(column);
    return result < 0 ? NULL : column;
}

/* `descr` is borrowed. */
static PyObject *new_column(PyArray_Descr *descr, size_t rows, size_t rank, const size_t *dims)
{
    npy_intp shape[NPY_MAXDIMS + 1] = {(npy_intp)rows};
    for (size_t i = 0; i < rank; i++)
        shape[i + 1] = (npy_intp)dims[i];
    Py_INCREF((PyObject *)descr);
    return PyArray_Zeros((int)rank + 1, shape, descr, 0);
}

static PyObject *new_object_column(size_t rows)
{
    npy_intp length = (npy_intp)rows;
    return PyArray_Empty(1, &length, PyArray_DescrFromType(NPY_OBJECT), 0); /* Full of None. */
}

static PyObject *new_column_for(PyObject *value, size_t rows)
{
    if (PyArray_Check(value)) {
        PyArrayObject *array = (PyArrayObject *)value;
        size_t dims[NPY_MAXDIMS], rank = (size_t)PyArray_NDIM(array);
        for (size_t i = 0; i < rank; i++)
            dims[i] = (size_t)PyArray_DIM(array, (int)i);
        return new_column(PyArray_DESCR(array), rows, rank, dims);
    }
    if (!PyLong_CheckExact(value) && !PyFloat_CheckExact(value) && !PyBool_Check(value) &&
        !PyArray_IsScalar(value, Number))
        return new_object_column(rows);

    PyArray_Descr *descr;
    if (!PyArray_DescrConverter((PyObject *)Py_TYPE(value), &descr))
        return NULL;
    PyObject *column = new_column(descr, rows, 0, NULL);
    Py_DECREF((PyObject *)descr);
    return column;
}

static int assign(PyObject *column, size_t row, PyObject *value)
{
    PyObject *index = PyLong_FromSize_t(row);
    int result = index ? PyObject_SetItem(column, index, value) : -1;
    Py_XDECREF(index);
    return result;
}

/* True if the column's rows have the value's very dtype and shape, and it was copied in. The column
 * may be any value of an env's: one that meets another env's dict is stored in it, under its row.
 */
static bool copy_into(PyObject *column, size_t row, const struct typed_array *value)
{
    PyArrayObject *array = (PyArrayObject *)column;
    if (!PyArray_CheckExact(column) || PyArray_DESCR(array) != codec_descr(value->dtype) ||
        (size_t)PyArray_NDIM(array) != value->rank + 1 || (size_t)PyArray_DIM(array, 0) <= row ||
        !PyArray_ISCARRAY(array))
        return false;
    for (size_t i = 0; i < value->rank; i++)
        if ((size_t)PyArray_DIM(array, (int)i + 1) != value->dims[i])
            return false;
    size_t size = value->count * dtype_size(value->dtype);
    memcpy((uint8_t *)PyArray_DATA(array) + (row * size), value->data, size);
    return true;
}

/* The column under `name`, made for `value` if there is none. Borrowed. */
static PyObject *typed_column(PyObject *infos, PyObject *name, const struct typed_array *value,
                              size_t rows)
{
    PyObject *column = PyDict_GetItemWithError(infos, name);
    if (column || PyErr_Occurred())
        return column;
    return insert(infos, name,
                  new_column(codec_descr(value->dtype), rows, value->rank, value->dims));
}

static int mark(PyObject *infos, const struct key *key, const struct row_place *place)
{
    static const uint8_t one = 1;
    static const struct typed_array truth = {.dtype = FARMER_BOOL, .count = 1, .data = &one};
    PyObject *mask = typed_column(infos, key->mask, &truth, place->rows);
    if (!mask)
        return -1;
    return copy_into(mask, place->row, &truth) ? 0 : assign(mask, place->row, Py_True);
}

/* The dict that gathers the dicts under a key. Borrowed. */
static PyObject *nested_infos(PyObject *infos, const struct key *key)
{
    PyObject *nested = PyDict_GetItemWithError(infos, key->name);
    if (!nested)
        return PyErr_Occurred() ? NULL : insert(infos, key->name, PyDict_New());
    if (PyDict_Check(nested))
        return nested;
    return PyErr_Format(PyExc_TypeError, "info[%R] is a dict in one env and not in another",
                        key->name);
}

static int merge_dict(PyObject *infos, PyObject *info, const struct row_place *place);

static int add_object(PyObject *infos, const struct key *key, PyObject *value,
                      const struct row_place *place)
{
    if (!key->final_obs && PyDict_Check(value)) {
        PyObject *nested = nested_infos(infos, key);
        return nested ? merge_dict(nested, value, place) : -1;
    }
    PyObject *column = PyDict_GetItemWithError(infos, key->name);
    if (!column && !PyErr_Occurred())
        column = insert(infos, key->name,
                        key->final_obs ? new_object_column(place->rows)
                                       : new_column_for(value, place->rows));
    return column ? assign(column, place->row, value) : -1;
}

static int merge_dict(PyObject *infos, PyObject *info, const struct row_place *place)
{
    if (Py_EnterRecursiveCall(" while merging infos"))
        return -1;
    PyObject *items = PyMapping_Items(info);
    int result = items ? 0 : -1;
    for (Py_ssize_t i = 0; result == 0 && i < PyList_Size(items); i++) {
        PyObject *name, *value;
        struct key key = {0};
        if (!PyArg_ParseTuple(PyList_GetItem(items, i), "OO", &name, &value) ||
            key_of_object(name, &key) < 0 || add_object(infos, &key, value, place) < 0 ||
            mark(infos, &key, place) < 0)
            result = -1;
        key_clear(&key);
    }
    Py_XDECREF(items);
    Py_LeaveRecursiveCall();
    return result;
}

/* False for what gets no typed column, NumPy's bool among it. `value` may point into `token`. */
static bool as_typed(const struct wire_token *token, struct typed_array *value)
{
    value->rank = 0;
    value->count = 1;
    switch (token->type) {
    case WIRE_BOOL:
        value->dtype = FARMER_BOOL;
        value->data = (const uint8_t *)&token->truth;
        return true;
    case WIRE_UINT:
    case WIRE_NEGATIVE:
        value->dtype = FARMER_INT64;
        value->data = (const uint8_t *)&token->negative;
        return token->type == WIRE_NEGATIVE || token->natural <= INT64_MAX;
    case WIRE_FLOAT:
        value->dtype = FARMER_FLOAT64;
        value->data = (const uint8_t *)&token->real;
        return true;
    case WIRE_EXT:
        return value_as_array(token, value) &&
               (token->ext == EXT_ARRAY || value->dtype != FARMER_BOOL);
    default:
        return false;
    }
}

static int merge_packed(PyObject *infos, struct span info, const struct row_place *place,
                        int depth);

static int add_packed(PyObject *infos, const struct key *key, struct span packed,
                      const struct row_place *place, int depth)
{
    struct reader reader = reader_of(packed);
    struct wire_token token = read_token(&reader);
    struct typed_array typed;
    if (!key->final_obs && token.type == WIRE_MAP) {
        PyObject *nested = nested_infos(infos, key);
        return nested ? merge_packed(nested, packed, place, depth + 1) : -1;
    }
    if (!key->final_obs && as_typed(&token, &typed)) {
        PyObject *column = typed_column(infos, key->name, &typed, place->rows);
        if (!column || copy_into(column, place->row, &typed))
            return column ? 0 : -1;
    }
    PyObject *value = codec_unpack(packed, place->pickles);
    int result = value ? add_object(infos, key, value, place) : -1;
    Py_XDECREF(value);
    return result;
}

static int merge_packed(PyObject *infos, struct span info, const struct row_place *place, int depth)
{
    struct reader reader = reader_of(info);
    size_t pairs = read_map(&reader);
    if (reader.failed || depth > VALUE_MAX_DEPTH) {
        PyErr_SetString(PyExc_ValueError, "an env's info is no dict, or is nested too deeply");
        return -1;
    }
    int result = 0;
    for (size_t i = 0; result == 0 && i < pairs; i++) {
        struct span name = read_value(&reader);
        struct span value = read_value(&reader);
        struct key key = {0};
        if (key_of_packed(name, place->pickles, &key) < 0 ||
            add_packed(infos, &key, value, place, depth) < 0 || mark(infos, &key, place) < 0)
            result = -1;
        key_clear(&key);
    }
    return result;
}

static int add_finals(PyObject *infos, const struct farmer_space *space,
                      const struct transition *transition, const struct row_place *place)
{
    struct key obs = {0}, info = {0};
    PyObject *value = codec_unpack_in_space(space, transition->final_observation, place->pickles);
    bool failed = !value || key_of_literal("\251final_obs", &obs) < 0 ||
                  add_object(infos, &obs, value, place) < 0 || mark(infos, &obs, place) < 0 ||
                  key_of_literal("\252final_info", &info) < 0 ||
                  add_packed(infos, &info, transition->final_info, place, 0) < 0 ||
                  mark(infos, &info, place) < 0;
    Py_XDECREF(value);
    key_clear(&obs);
    key_clear(&info);
    return failed ? -1 : 0;
}

PyObject *infos_refuse_none(void)
{
    return PyErr_Format(
        PyExc_TypeError,
        "reset() must return (observation, info) with a dict as info, not NoneType");
}

PyObject *infos_merge(const struct batch_object *self, struct rows rows, bool by_env)
{
    struct row_place place = {.rows = by_env ? self->count : rows.count, .pickles = self->pickles};
    PyObject *infos = PyDict_New();
    for (size_t row = 0; infos && row < rows.count; row++) {
        const struct transition *transition = batch_transition(self->batch, rows.envs[row]);
        if (span_is(transition->info, CODEC_NO_INFO)) {
            Py_DECREF(infos);
            return infos_refuse_none();
        }
        place.row = by_env ? rows.envs[row] : row;
        if ((transition->final_observation.size &&
             add_finals(infos, self->observation_space, transition, &place) < 0) ||
            merge_packed(infos, transition->info, &place, 0) < 0)
            Py_CLEAR(infos);
    }
    return infos;
}
