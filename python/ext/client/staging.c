/* Packing what each env is asked to do. */
#include "python/ext/client/client.h"

static struct buffer *stage(struct batch_object *self, size_t env, enum op op)
{
    struct farm_error err;
    struct buffer *out = batch_stage(self->batch, env, op, &err);
    if (!out)
        raise_error(&err);
    return out;
}

static int check_count(struct rows rows, enum op op, Py_ssize_t count)
{
    if (count >= 0 && (size_t)count != rows.count)
        raise_made_by("wrong_count", "(snn)", op == OP_STEP ? "actions" : "values", count,
                      (Py_ssize_t)rows.count);
    return (size_t)count == rows.count ? 0 : -1;
}

int stage_arguments(struct batch_object *self, struct rows rows, enum op op, PyObject *arguments)
{
    /* A copy, because pickling runs code that could change a list. */
    PyObject *values = PySequence_Tuple(arguments);
    int result = values ? check_count(rows, op, PyTuple_Size(values)) : -1;
    for (size_t row = 0; result == 0 && row < rows.count; row++) {
        struct buffer *out = stage(self, rows.envs[row], op);
        PyObject *value = PyTuple_GetItem(values, (Py_ssize_t)row);
        result = out ? codec_pack(value, self->pickles, out) : -1;
    }
    if (result < 0)
        batch_unstage(self->batch);
    Py_XDECREF(values);
    return result;
}

/* Each row as iterating would give it: a NumPy scalar, or an array of the same dtype. */
static int stage_rows(struct batch_object *self, struct rows rows, PyArrayObject *array,
                      enum farmer_dtype dtype)
{
    size_t dims[VALUE_MAX_RANK];
    size_t rank = (size_t)PyArray_NDIM(array) - 1;
    size_t row_size = dtype_size(dtype);
    for (size_t i = 0; i < rank; i++) {
        dims[i] = (size_t)PyArray_DIM(array, (int)i + 1);
        row_size *= dims[i];
    }

    const uint8_t *data = PyArray_DATA(array);
    for (size_t row = 0; row < rows.count; row++, data += row_size) {
        struct buffer *out = stage(self, rows.envs[row], OP_STEP);
        if (!out)
            return -1;
        if (rank == 0)
            value_pack_scalar(out, dtype, data);
        else
            value_pack_array(out, dtype, rank, dims, data);
    }
    return 0;
}

int stage_actions(struct batch_object *self, struct rows rows, PyObject *actions)
{
    PyArrayObject *array = (PyArrayObject *)actions;
    enum farmer_dtype dtype;
    if (!PyArray_CheckExact(actions) || PyArray_NDIM(array) < 1 ||
        PyArray_NDIM(array) > VALUE_MAX_RANK || !codec_dtype(PyArray_DESCR(array), &dtype))
        return stage_arguments(self, rows, OP_STEP, actions);

    if (check_count(rows, OP_STEP, PyArray_DIM(array, 0)) < 0)
        return -1;
    array = (PyArrayObject *)PyArray_FromArray(array, NULL, NPY_ARRAY_C_CONTIGUOUS);
    int result = array ? stage_rows(self, rows, array, dtype) : -1;
    Py_XDECREF((PyObject *)array);
    return result;
}
