#include "python/ext/host/result.h"

#include "common/msgpack/writer.h"

#define RESET_FORM "(observation, info)"
#define STEP_FORM "(observation, reward, terminated, truncated, info)"
#define OLD_API_HINT                                                                               \
    ". An env that was written for the old Gym API needs a wrapper, such as Shimmy's"

/* `format` has one %U, for the name of the value's type. */
static int wrong_type(const char *format, PyObject *value)
{
    PyErr_Clear();
    PyObject *name = PyType_GetName(Py_TYPE(value));
    if (name)
        PyErr_Format(PyExc_TypeError, format, name);
    Py_XDECREF(name);
    return -1;
}

static Py_ssize_t length_of(PyObject *returned)
{
    if (PyTuple_Check(returned))
        return PyTuple_Size(returned);
    return PyList_Check(returned) ? PyList_Size(returned) : -1;
}

static PyObject *item_of(PyObject *returned, Py_ssize_t index)
{
    return PyTuple_Check(returned) ? PyTuple_GetItem(returned, index)
                                   : PyList_GetItem(returned, index);
}

static bool has_several_numbers(PyObject *reward)
{
    return PyArray_Check(reward) ? PyArray_SIZE((PyArrayObject *)reward) > 1
                                 : length_of(reward) > 1;
}

/* SubprocVecEnv stacks rewards in the dtype that NumPy finds for them. */
static enum reward_type type_of_reward(PyObject *reward)
{
    if (PyFloat_Check(reward))
        return REWARD_FLOAT64;
    if (PyLong_Check(reward))
        return REWARD_INTEGER;
    PyArrayObject *array = (PyArrayObject *)PyArray_FROM_O(reward);
    enum reward_type type = REWARD_FLOAT64;
    if (!array)
        PyErr_Clear(); /* Such as a tensor with a gradient, whose value has been read. */
    else if (PyArray_ISINTEGER(array) || PyArray_ISBOOL(array))
        type = REWARD_INTEGER;
    else if (PyArray_TYPE(array) == NPY_FLOAT || PyArray_TYPE(array) == NPY_HALF)
        type = REWARD_FLOAT32;
    Py_XDECREF((PyObject *)array);
    return type;
}

static int read_reward(PyObject *value, struct result *result)
{
    if (has_several_numbers(value)) {
        result->reward_array = value;
        return 0;
    }
    double *reward = &result->reward;
    PyArrayObject *array = PyArray_Check(value) ? (PyArrayObject *)value : NULL;
    PyObject *number = array && PyArray_SIZE(array) == 1
                           ? PyArray_GETITEM(array, PyArray_BYTES(array))
                           : Py_NewRef(value);

    *reward = number ? PyFloat_AsDouble(number) : -1;
    Py_XDECREF(number);
    if (*reward == -1 && PyErr_Occurred())
        return wrong_type("step() returned a reward that is not one real number: %U", value);
    result->reward_type = type_of_reward(value);
    return 0;
}

static int read_flag(PyObject *value, bool *flag)
{
    int truth = PyObject_IsTrue(value);

    if (truth < 0)
        return wrong_type("step() returned a terminated or truncated that is not one bool: %U",
                          value);
    *flag = truth;
    return 0;
}

int result_read_reset(PyObject *returned, struct result *result)
{
    if (length_of(returned) != 2)
        return wrong_type("reset() must return " RESET_FORM ", not this %U" OLD_API_HINT, returned);
    *result = (struct result){.observation = item_of(returned, 0), .info = item_of(returned, 1)};
    if (!PyDict_Check(result->info) && result->info != Py_None)
        return wrong_type("reset() must return " RESET_FORM " with a dict as info, not %U",
                          result->info);
    return 0;
}

int result_read_step(PyObject *returned, struct result *result)
{
    Py_ssize_t length = length_of(returned);

    if (length < 0)
        return wrong_type("step() must return " STEP_FORM ", not %U", returned);
    if (length != 5) {
        PyErr_Format(PyExc_TypeError, "step() must return " STEP_FORM ", not %zd values%s", length,
                     length == 4 ? OLD_API_HINT : "");
        return -1;
    }
    *result = (struct result){.observation = item_of(returned, 0), .info = item_of(returned, 4)};
    if (!PyDict_Check(result->info))
        return wrong_type("step() must return a dict as info, not %U", result->info);
    if (read_reward(item_of(returned, 1), result) < 0 ||
        read_flag(item_of(returned, 2), &result->terminated) < 0)
        return -1;
    return read_flag(item_of(returned, 3), &result->truncated);
}

static int pack_reward_array(PyObject *reward, struct buffer *out)
{
    PyObject *array = PyArray_FROM_OF(reward, NPY_ARRAY_ENSUREARRAY);
    enum farmer_dtype dtype;
    int packed = array && codec_dtype(PyArray_DESCR((PyArrayObject *)array), &dtype)
                     ? codec_pack_named("reward", NULL, array, false, out)
                     : wrong_type("step() returned a reward that is not one real number, nor an "
                                  "array of them: %U",
                                  reward);
    Py_XDECREF(array);
    return packed;
}

int result_pack(const struct result *result, const struct farmer_space *observation_space,
                bool pickles, struct buffer *out)
{
    if (codec_pack_named("observation", observation_space, result->observation, pickles, out) < 0)
        return -1;
    if (!result->reward_array)
        transition_pack_reward(out, result->reward, result->reward_type);
    else if (pack_reward_array(result->reward_array, out) < 0)
        return -1;
    pack_bool(out, result->terminated);
    pack_bool(out, result->truncated);

    if (result->info == Py_None) {
        pack_raw(out, span_of_text(CODEC_NO_INFO));
        return 0;
    }
    /* An info is a map on the wire, whichever subclass of dict it was. */
    PyObject *info =
        PyDict_CheckExact(result->info)
            ? Py_NewRef(result->info)
            : PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, result->info, NULL);
    int packed = info ? codec_pack_named("info", NULL, info, pickles, out) : -1;
    Py_XDECREF(info);
    return packed;
}
