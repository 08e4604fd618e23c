/* Observations that are not in their space's dtype or shape. */
#include "python/ext/client/client.h"

#include <math.h>

#include "farmer/net/context.h"

#define CHUNK 128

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

static bool is_real_number(PyObject *item)
{
    return item && PyNumber_Check(item) && !PyComplex_Check(item) &&
           !PyArray_IsScalar(item, ComplexFloating) && !PyArray_IsScalar(item, Flexible);
}

/* NumPy would make NaN of None, and parse text. The array is contiguous. */
static bool holds_real_numbers(PyArrayObject *array)
{
    if (!PyArray_ISOBJECT(array))
        return PyArray_ISNUMBER(array) && !PyArray_ISCOMPLEX(array);
    PyObject **items = (PyObject **)PyArray_DATA(array);
    for (npy_intp i = 0; i < PyArray_SIZE(array); i++) {
        if (!is_real_number(items[i]))
            return false;
    }
    return true;
}

static PyArrayObject *cast_to(PyArrayObject *array, enum farmer_dtype dtype)
{
    PyArray_Descr *descr = codec_descr(dtype);
    Py_INCREF((PyObject *)descr);
    return (PyArrayObject *)PyArray_CastToType(array, descr, 0);
}

/* Compares what an env gave with what was stored, in order. */
struct comparison {
    enum farmer_dtype dtype; /* Of what was stored. */
    const uint8_t *stored;
    bool lost;
    double given, became; /* The first value that was lost. */
};

/* Rounding to a narrower real is no loss, but overflowing it is. */
static void compare(struct comparison *comparison, enum farmer_dtype dtype, const uint8_t *data,
                    size_t count)
{
    bool real = dtype_is_real(comparison->dtype);
    const uint8_t *stored = comparison->stored;
    size_t size = dtype_size(comparison->dtype);
    double given[CHUNK], became[CHUNK];

    comparison->stored += count * size;
    for (size_t at = 0; dtype != comparison->dtype && at < count && !comparison->lost;
         at += CHUNK) {
        size_t length = count - at < CHUNK ? count - at : CHUNK;
        dtype_convert(dtype, data + (at * dtype_size(dtype)), FARMER_FLOAT64, given, length);
        dtype_convert(comparison->dtype, stored + (at * size), FARMER_FLOAT64, became, length);
        for (size_t i = 0; i < length && !comparison->lost; i++) {
            if (real ? isinf(became[i]) && !isinf(given[i]) : became[i] != given[i])
                *comparison =
                    (struct comparison){comparison->dtype, stored, true, given[i], became[i]};
        }
    }
}

static bool has_infinity(const uint8_t *row, size_t count)
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, row + (i * sizeof bits), sizeof bits);
        found |= bits << 1 == 0xff000000U;
    }
    return found;
}

/* The usual case, doubles for a space of floats, is ruled out without a second conversion. */
static bool may_have_lost(const struct farmer_space *leaf, const uint8_t *row)
{
    if (leaf->dtype == FARMER_FLOAT32)
        return has_infinity(row, leaf->count);
    return leaf->dtype != FARMER_FLOAT64;
}

/* space_store() has accepted the value, which bounds its depth. */
static void compare_packed(struct comparison *comparison, struct span value)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);
    struct typed_array array;

    if (value_as_array(&token, &array)) {
        compare(comparison, array.dtype, array.data, array.count);
    } else if (token.type == WIRE_ARRAY || token.type == WIRE_EXT) {
        reader = reader_of(token.type == WIRE_EXT ? token.bytes : value);
        for (size_t left = read_array(&reader); left && !comparison->lost; left--)
            compare_packed(comparison, read_value(&reader));
    } else {
        double number = token.type == WIRE_BOOL ? token.truth : wire_real(value, 0);
        compare(comparison, FARMER_FLOAT64, (const uint8_t *)&number, 1);
    }
}

/* What AsyncVectorEnv and DummyVecEnv let pass: reals for integers, a number for a row of one, or
 * any sequence of numbers. */
static bool store_by_numpy(const struct farmer_space *leaf, struct span packed, uint8_t *row,
                           bool pickles, struct comparison *comparison)
{
    PyObject *value = codec_unpack(packed, pickles);
    PyArrayObject *given =
        value ? (PyArrayObject *)PyArray_FROM_OF(value, NPY_ARRAY_CARRAY_RO) : NULL;
    bool fits = given && holds_real_numbers(given) && has_shape_of(given, leaf);
    PyArrayObject *cast = fits ? cast_to(given, leaf->dtype) : NULL;
    PyArrayObject *reals = cast ? cast_to(given, FARMER_FLOAT64) : NULL;
    bool stored = reals != NULL;

    if (stored) {
        memcpy(row, PyArray_DATA(cast), leaf->size);
        compare(comparison, FARMER_FLOAT64, PyArray_DATA(reals), leaf->count);
    } else if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
    }
    Py_XDECREF((PyObject *)reals);
    Py_XDECREF((PyObject *)cast);
    Py_XDECREF((PyObject *)given);
    Py_XDECREF(value);
    return stored;
}

static bool warn(const struct comparison *comparison)
{
    PyObject *module = PyImport_ImportModule("envfarm._trainer.notices.casts");
    PyObject *result =
        module ? PyObject_CallMethod(module, "warn_of_cast", "sdd", dtype_name(comparison->dtype),
                                     comparison->given, comparison->became)
               : NULL;
    bool warned = result != NULL;

    Py_XDECREF(result);
    Py_XDECREF(module);
    return warned;
}

enum farm_status cast_store(const struct batch_object *self, const struct farmer_space *leaf,
                            struct span value, uint8_t *row, struct farm_error *err)
{
    struct comparison comparison = {.dtype = leaf->dtype, .stored = row};
    enum farm_status status = space_store(leaf, value, row, err);

    if (status != FARM_OK && !store_by_numpy(leaf, value, row, self->pickles, &comparison))
        return status;
    if (*self->warned_of_cast)
        return FARM_OK;
    if (status == FARM_OK && wire_type_of(value) != WIRE_BIN && may_have_lost(leaf, row))
        compare_packed(&comparison, value);
    if (!comparison.lost)
        return FARM_OK;
    *self->warned_of_cast = true;
    return warn(&comparison) ? FARM_OK : farm_fail(err, FARM_EINVAL, "a cast lost values");
}
