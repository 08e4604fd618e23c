/* Failures become exceptions in envfarm._trainer.exceptions, which knows the classes. */
#include "python/ext/client/client.h"

/* Takes over `arguments`, which may be NULL. */
static PyObject *make_exception(const char *function, PyObject *arguments)
{
    PyObject *module = arguments ? PyImport_ImportModule("envfarm._trainer.exceptions") : NULL;
    PyObject *maker = module ? PyObject_GetAttrString(module, function) : NULL;
    PyObject *exception = maker ? PyObject_CallObject(maker, arguments) : NULL;
    Py_XDECREF(maker);
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return exception;
}

PyObject *exception_of_failure(const struct farm_error *err, struct span details, Py_ssize_t env,
                               bool pickles)
{
    PyObject *unpacked = codec_unpack(details, pickles);
    if (!unpacked) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            return NULL;
        PyErr_Clear(); /* The message still names the cause. */
        unpacked = Py_NewRef(Py_None);
    }
    return make_exception("from_status", Py_BuildValue("(isyNn)", (int)err->status,
                                                       farmer_status_name(err->status),
                                                       err->message, unpacked, env));
}

PyObject *raise_exception(PyObject *exception)
{
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *raise_made_by(const char *function, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    return raise_exception(make_exception(function, arguments));
}

PyObject *raise_error(const struct farm_error *err)
{
    return raise_exception(exception_of_failure(err, (struct span){0}, -1, false));
}
