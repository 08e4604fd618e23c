/* The codec's tables, and what it needs of NumPy. */
#define CODEC_OWNS_NUMPY_API
#include "python/ext/codec_private.h"

static const int type_numbers[DTYPE_COUNT] = {
    [FARMER_BOOL] = NPY_BOOL,       [FARMER_INT8] = NPY_INT8,       [FARMER_INT16] = NPY_INT16,
    [FARMER_INT32] = NPY_INT32,     [FARMER_INT64] = NPY_INT64,     [FARMER_UINT8] = NPY_UINT8,
    [FARMER_UINT16] = NPY_UINT16,   [FARMER_UINT32] = NPY_UINT32,   [FARMER_UINT64] = NPY_UINT64,
    [FARMER_FLOAT16] = NPY_FLOAT16, [FARMER_FLOAT32] = NPY_FLOAT32, [FARMER_FLOAT64] = NPY_FLOAT64,
};

static PyArray_Descr *descrs[DTYPE_COUNT];

int codec_init(void)
{
    if (_import_array() < 0)
        return -1;
    for (size_t dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        descrs[dtype] = PyArray_DescrFromType(type_numbers[dtype]);
        if (!descrs[dtype])
            return -1;
    }
    return 0;
}

PyArray_Descr *codec_descr(enum farmer_dtype dtype)
{
    return descrs[dtype];
}

/* Both searches run backwards because the reals are commonest. */
bool codec_dtype(const PyArray_Descr *descr, enum farmer_dtype *dtype)
{
    int number = descr->type_num;

    if (!PyArray_ISNBO(descr->byteorder))
        return false;
    if (number == NPY_LONGLONG)
        number = NPY_INT64;
    else if (number == NPY_ULONGLONG)
        number = NPY_UINT64;
    for (size_t code = DTYPE_COUNT; code-- > 0;) {
        if (type_numbers[code] == number) {
            *dtype = (enum farmer_dtype)code;
            return true;
        }
    }
    return false;
}

bool codec_scalar_dtype(PyObject *value, enum farmer_dtype *dtype)
{
    for (size_t code = DTYPE_COUNT; code-- > 0;) {
        if (descrs[code]->typeobj == Py_TYPE(value)) {
            *dtype = (enum farmer_dtype)code;
            return true;
        }
    }
    return false;
}

PyObject *codec_new_array(enum farmer_dtype dtype, size_t rank, const size_t *dims,
                          const void *data)
{
    npy_intp shape[NPY_MAXDIMS];
    size_t size = dtype_size(dtype);

    if (rank > NPY_MAXDIMS)
        return PyErr_Format(PyExc_ValueError, "an array cannot have %zu dimensions", rank);
    for (size_t i = 0; i < rank; i++) {
        shape[i] = (npy_intp)dims[i];
        size *= dims[i];
    }
    Py_INCREF((PyObject *)descrs[dtype]);
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, descrs[dtype], (int)rank, shape, NULL, NULL, 0, NULL);
    if (array && data && size)
        memcpy(PyArray_DATA((PyArrayObject *)array), data, size);
    return array;
}

PyObject *codec_new_scalar(enum farmer_dtype dtype, const void *element)
{
    uint64_t aligned = 0;

    memcpy(&aligned, element, dtype_size(dtype));
    return PyArray_Scalar(&aligned, descrs[dtype], NULL);
}

PyObject *codec_delegate(const char *function, PyObject *first, PyObject *second)
{
    static PyObject *module;

    if (!module)
        module = PyImport_ImportModule("envfarm._codec.objects");
    PyObject *callable = module ? PyObject_GetAttrString(module, function) : NULL;
    if (!callable)
        return NULL;
    PyObject *result = PyObject_CallFunctionObjArgs(callable, first, second, NULL);
    Py_DECREF(callable);
    return result;
}

/* Another encoder may give the same text a longer header. */
static bool keys_match(struct span a, struct span b)
{
    return span_equal(a, b) || (wire_type_of(a) == WIRE_STR && wire_type_of(b) == WIRE_STR &&
                                span_equal(wire_text(a), wire_text(b)));
}

const struct farmer_space *codec_part_by_key(const struct farmer_space *space, struct span key,
                                             size_t index)
{
    if (!space || space->kind != FARMER_SPACE_DICT)
        return NULL;
    for (size_t i = 0; i < space->count; i++) {
        const struct farmer_space *part = &space->parts[(index + i) % space->count];
        if (keys_match(part->key, key))
            return part;
    }
    return NULL;
}

const struct farmer_space *codec_part_at(const struct farmer_space *space, size_t index)
{
    bool present = space && space->kind == FARMER_SPACE_TUPLE && index < space->count;
    return present ? &space->parts[index] : NULL;
}

PyObject *codec_take_exception(void)
{
    PyObject *type;
    PyObject *exception;
    PyObject *traceback;

    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (exception && traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

void codec_raise(PyObject *type, const char *format, ...)
{
    va_list arguments;

    if (PyErr_Occurred() &&
        (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError)))
        return;
    PyObject *cause = codec_take_exception();
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);

    if (message && cause) {
        PyObject *longer = PyUnicode_FromFormat("%U: %S", message, cause);
        Py_DECREF(message);
        message = longer;
    }
    PyObject *exception = message ? PyObject_CallFunctionObjArgs(type, message, NULL) : NULL;
    if (exception) {
        if (cause)
            PyException_SetCause(exception, Py_NewRef(cause));
        PyErr_SetObject(type, exception);
    }
    Py_XDECREF(exception);
    Py_XDECREF(message);
    Py_XDECREF(cause);
}

/* `description` is a packed space, or empty for none. */
static int parse_space(const char *description, Py_ssize_t size, struct farmer_space **space)
{
    struct span packed = {(const uint8_t *)description, (size_t)size};
    struct farm_error err;

    *space = NULL;
    if (size == 0 || space_parse(packed, space, &err) == FARM_OK)
        return 0;
    PyErr_SetString(PyExc_ValueError, err.message);
    return -1;
}

static PyObject *module_pack(PyObject *module, PyObject *args)
{
    PyObject *value;
    int pickles = 0;
    const char *description = NULL;
    Py_ssize_t description_size = 0;
    struct farmer_space *space;
    struct buffer out = {0};
    PyObject *packed = NULL;

    (void)module;
    if (!PyArg_ParseTuple(args, "O|py#", &value, &pickles, &description, &description_size) ||
        parse_space(description, description_size, &space) < 0)
        return NULL;
    if (codec_pack_in_space(space, value, pickles, &out) == 0)
        packed = PyBytes_FromStringAndSize((const char *)out.data, (Py_ssize_t)out.size);
    buffer_free(&out);
    space_free(space);
    return packed;
}

static PyObject *module_unpack(PyObject *module, PyObject *args)
{
    const char *data;
    Py_ssize_t size;
    int pickles = 0;
    const char *description = NULL;
    Py_ssize_t description_size = 0;
    struct farmer_space *space;

    (void)module;
    if (!PyArg_ParseTuple(args, "y#|py#", &data, &size, &pickles, &description,
                          &description_size) ||
        parse_space(description, description_size, &space) < 0)
        return NULL;
    struct span packed = {(const uint8_t *)data, (size_t)size};
    PyObject *value = codec_unpack_in_space(space, packed, pickles);
    space_free(space);
    return value;
}

int codec_add_functions(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"pack", module_pack, METH_VARARGS, "pack(value, pickles=False, packed_space=b'')"},
        {"unpack", module_unpack, METH_VARARGS, "unpack(data, pickles=False, packed_space=b'')"},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
