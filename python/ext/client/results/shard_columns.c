/* Joins the shards' columns straight from their messages, where all have the same layout. */
#include "python/ext/client/client.h"

/* Each shard's reader stands at the same place in the layout. */
struct join {
    const struct batch_object *self;
    struct rows shards;
    struct reader *readers;
};

static PyObject *join_value(const struct join *join, size_t depth);

static bool read_column(struct reader *reader, struct typed_array *column)
{
    struct wire_token token = read_token(reader);

    return !reader->failed && token.type == WIRE_EXT && token.ext == EXT_ARRAY &&
           value_as_array(&token, column) && column->rank > 0;
}

/* Gives the dtype and shape of the joined column, and moves no reader. */
static bool measure_columns(const struct join *join, struct typed_array *whole)
{
    for (size_t i = 0; i < join->shards.count; i++) {
        struct reader reader = join->readers[i];
        struct typed_array part;
        if (!read_column(&reader, &part) ||
            part.dims[0] != batch_shard_rows(join->self->batch, join->shards.envs[i]))
            return false;
        if (i == 0)
            *whole = part;
        else if (part.dtype == whole->dtype && part.rank == whole->rank &&
                 memcmp(part.dims + 1, whole->dims + 1, (part.rank - 1) * sizeof *part.dims) == 0)
            whole->dims[0] += part.dims[0];
        else
            return false;
    }
    return true;
}

static PyObject *join_columns(const struct join *join)
{
    struct typed_array whole = {0}, part;

    if (!measure_columns(join, &whole))
        return NULL;
    PyObject *array = codec_new_array(whole.dtype, whole.rank, whole.dims, NULL);
    if (!array)
        return NULL;
    char *to = PyArray_BYTES((PyArrayObject *)array);
    for (size_t i = 0; i < join->shards.count && read_column(&join->readers[i], &part); i++) {
        size_t size = part.count * dtype_size(part.dtype);
        memcpy(to, part.data, size);
        to += size;
    }
    return array;
}

static PyObject *join_keys(const struct join *join)
{
    struct span key = read_value(&join->readers[0]);

    for (size_t i = 1; i < join->shards.count; i++) {
        if (!span_equal(read_value(&join->readers[i]), key))
            return NULL;
    }
    return wire_type_of(key) == WIRE_STR ? codec_unpack(key, false) : NULL;
}

static PyObject *join_maps(const struct join *join, size_t depth)
{
    size_t count = read_map(&join->readers[0]);

    for (size_t i = 0; i < join->shards.count; i++) {
        if ((i > 0 && read_map(&join->readers[i]) != count) || join->readers[i].failed)
            return NULL;
    }
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < count; i++) {
        PyObject *key = join_keys(join);
        PyObject *value = key ? join_value(join, depth + 1) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *join_value(const struct join *join, size_t depth)
{
    struct reader first = join->readers[0];

    if (read_token(&first).type != WIRE_MAP)
        return join_columns(join);
    return depth < VALUE_MAX_DEPTH ? join_maps(join, depth) : NULL;
}

enum field { FIELD_REWARDS, FIELD_TERMINATIONS, FIELD_TRUNCATIONS, FIELD_INFO, FIELD_COUNT };

static PyObject *join_field(const struct join *join, enum field field)
{
    for (size_t i = 0; i < join->shards.count; i++) {
        const struct transition *step = batch_transition(join->self->batch, join->shards.envs[i]);
        const struct span fields[] = {step->rewards, step->terminations, step->truncations,
                                      step->info};
        if (!wire_is_nil(step->fault))
            return NULL;
        join->readers[i] = reader_of(fields[field]);
    }
    return field == FIELD_INFO ? join_maps(join, 0) : join_columns(join);
}

PyObject *shard_columns_join(const struct batch_object *self, struct rows shards)
{
    if (!shards.count)
        return NULL;
    struct join join = {self, shards, PyMem_Calloc(shards.count, sizeof *join.readers)};
    if (!join.readers)
        return PyErr_NoMemory();

    PyObject *columns = PyTuple_New(FIELD_COUNT);
    for (enum field field = 0; columns && field < FIELD_COUNT; field++) {
        PyObject *column = join_field(&join, field);
        if (!column || PyTuple_SetItem(columns, field, column) < 0)
            Py_CLEAR(columns);
    }
    PyMem_Free(join.readers);
    return columns;
}
