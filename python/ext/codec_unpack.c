/* MessagePack from a peer to Python values. */
#include "python/ext/codec_private.h"

struct unpacking {
    bool pickles;
    size_t depth;
};

static PyObject *take_value(struct unpacking *unpacking, const struct farmer_space *space,
                            struct reader *reader);

static PyObject *malformed(const char *what)
{
    codec_raise(PyExc_ValueError, "malformed value: %s", what);
    return NULL;
}

static PyObject *bytes_of(struct span span)
{
    return PyBytes_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size);
}

/* The caller leaves the level by lowering `depth`. */
static bool descend(struct unpacking *unpacking)
{
    if (unpacking->depth++ < VALUE_MAX_DEPTH)
        return true;
    PyErr_Format(PyExc_ValueError, "malformed value: nested more than %d deep", VALUE_MAX_DEPTH);
    return false;
}

/* The list grows as its items arrive, so that a header alone costs no memory. */
static PyObject *take_list(struct unpacking *unpacking, const struct farmer_space *space,
                           struct reader *reader, size_t count)
{
    PyObject *list = descend(unpacking) ? PyList_New(0) : NULL;

    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = take_value(unpacking, codec_part_at(space, i), reader);
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    unpacking->depth--;
    return list;
}

static int take_pair(struct unpacking *unpacking, const struct farmer_space *space, size_t index,
                     struct reader *reader, PyObject *dict)
{
    const uint8_t *start = reader->at;
    PyObject *key = take_value(unpacking, NULL, reader);

    if (!key)
        return -1;
    struct span packed_key = {start, (size_t)(reader->at - start)};
    PyObject *value = take_value(unpacking, codec_part_by_key(space, packed_key, index), reader);
    int result = value ? PyDict_SetItem(dict, key, value) : -1;
    if (value && result < 0)
        malformed("a key of a map");
    Py_DECREF(key);
    Py_XDECREF(value);
    return result;
}

static PyObject *take_dict(struct unpacking *unpacking, const struct farmer_space *space,
                           struct reader *reader, size_t count)
{
    PyObject *dict = descend(unpacking) ? PyDict_New() : NULL;

    for (size_t i = 0; dict && i < count; i++) {
        if (take_pair(unpacking, space, i, reader, dict) < 0)
            Py_CLEAR(dict);
    }
    unpacking->depth--;
    return dict;
}

/* Takes over `value`, which is NULL after a failure. */
static PyObject *expect_end(const struct reader *reader, PyObject *value)
{
    if (!value || reader->at == reader->end)
        return value;
    Py_DECREF(value);
    return malformed("bytes after its end");
}

static PyObject *take_list_in_ext(struct unpacking *unpacking, const struct farmer_space *space,
                                  struct span content)
{
    struct reader reader = reader_of(content);
    size_t count = read_array(&reader);

    if (reader.failed)
        return malformed("an ext that should hold an array");
    return expect_end(&reader, take_list(unpacking, space, &reader, count));
}

static PyObject *take_tuple(struct unpacking *unpacking, const struct farmer_space *space,
                            struct span content)
{
    PyObject *list = take_list_in_ext(unpacking, space, content);
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;

    Py_XDECREF(list);
    return tuple;
}

static PyObject *take_typed(const struct wire_token *token)
{
    struct typed_array array;

    if (!value_as_array(token, &array))
        return malformed("a typed array or scalar");
    if (token->ext == EXT_SCALAR)
        return codec_new_scalar(array.dtype, array.data);
    return codec_new_array(array.dtype, array.rank, array.dims, array.data);
}

/* Takes over `argument`, which is NULL after a failure. */
static PyObject *take_rare(const char *function, PyObject *argument, const char *what)
{
    if (!argument)
        return NULL;
    PyObject *value = codec_delegate(function, argument, NULL);
    Py_DECREF(argument);
    if (!value)
        codec_raise(PyExc_ValueError, "cannot rebuild %s", what);
    return value;
}

#define MSGPACK_TIMESTAMP (-1) /* The one ext type that MessagePack itself defines. */

static PyObject *take_ext(struct unpacking *unpacking, const struct farmer_space *space,
                          const struct wire_token *token)
{
    switch (token->ext) {
    case EXT_TUPLE:
        return take_tuple(unpacking, space, token->bytes);
    case EXT_ARRAY:
    case EXT_SCALAR:
        return take_typed(token);
    case EXT_BIGINT:
        return take_rare("int_from_bytes", bytes_of(token->bytes), "an integer");
    case EXT_OBJECT:
        return take_rare("rebuild", take_list_in_ext(unpacking, NULL, token->bytes), "an object");
    case EXT_PICKLE:
        if (!unpacking->pickles)
            return PyErr_Format(PyExc_ValueError, "refused a pickle: those pass only between a "
                                                  "trainer and workers that run its own code");
        return take_rare("unpickle", bytes_of(token->bytes), "a pickled object");
    case MSGPACK_TIMESTAMP:
        return PyErr_Format(PyExc_ValueError, "a MessagePack timestamp (ext type -1) is not "
                                              "supported: send the time as a number or as text");
    default:
        return PyErr_Format(PyExc_ValueError, "malformed value: unknown ext type %d", token->ext);
    }
}

static PyObject *take_bin(const struct farmer_space *space, struct span bytes)
{
    if (!space || !space_is_leaf(space))
        return bytes_of(bytes);

    size_t size = space->count * dtype_size(space->dtype);
    if (bytes.size != size)
        return PyErr_Format(PyExc_ValueError, "malformed value: %zu bytes where the space has %zu",
                            bytes.size, size);
    if (space->kind == FARMER_SPACE_DISCRETE)
        return codec_new_scalar(space->dtype, bytes.data);
    return codec_new_array(space->dtype, space->rank, space->dims, bytes.data);
}

static PyObject *take_value(struct unpacking *unpacking, const struct farmer_space *space,
                            struct reader *reader)
{
    struct wire_token token = read_token(reader);

    switch (reader->failed ? WIRE_BAD : token.type) {
    case WIRE_NIL:
        Py_RETURN_NONE;
    case WIRE_BOOL:
        return PyBool_FromLong(token.truth);
    case WIRE_UINT:
        return PyLong_FromUnsignedLongLong(token.natural);
    case WIRE_NEGATIVE:
        return PyLong_FromLongLong(token.negative);
    case WIRE_FLOAT:
        return PyFloat_FromDouble(token.real);
    case WIRE_STR:
        return PyUnicode_DecodeUTF8((const char *)token.bytes.data, (Py_ssize_t)token.bytes.size,
                                    NULL);
    case WIRE_BIN:
        return take_bin(space, token.bytes);
    case WIRE_EXT:
        return take_ext(unpacking, space, &token);
    case WIRE_ARRAY:
        return take_list(unpacking, space, reader, token.count);
    case WIRE_MAP:
        return take_dict(unpacking, space, reader, token.count);
    case WIRE_BAD:
        break;
    }
    return malformed("cut short, or not MessagePack");
}

PyObject *codec_unpack_in_space(const struct farmer_space *space, struct span packed, bool pickles)
{
    struct unpacking unpacking = {.pickles = pickles};
    struct reader reader = reader_of(packed);

    if (packed.size == 0)
        Py_RETURN_NONE;
    return expect_end(&reader, take_value(&unpacking, space, &reader));
}

PyObject *codec_unpack(struct span packed, bool pickles)
{
    return codec_unpack_in_space(NULL, packed, pickles);
}
