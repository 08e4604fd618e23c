/* The Completions type, through which an event loop waits for batches. Its calls keep the GIL, as
 * none of them blocks. */
#include "python/ext/client/client.h"

#include "farmer/batch/completions.h"

/* The event loop gets a turn for its other work after this many results. */
#define MOST_TAGS 64

struct completions_object {
    PyObject ob_base;
    struct completions *completions;
};

static PyTypeObject *completions_type;

static PyObject *method_fileno(struct completions_object *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(completions_fd(self->completions));
}

static PyObject *method_watch(struct completions_object *self, PyObject *arguments)
{
    PyObject *object;
    unsigned long long tag;
    struct farm_error err;

    if (!PyArg_ParseTuple(arguments, "OK", &object, &tag))
        return NULL;
    struct farmer_batch *batch = batch_object_borrow(object);
    if (!batch)
        return NULL;
    return completions_watch(self->completions, batch, tag, &err) == FARM_OK ? Py_NewRef(Py_None)
                                                                             : raise_error(&err);
}

static PyObject *list_of_tags(const uint64_t *tags, size_t count)
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *tag = PyLong_FromUnsignedLongLong(tags[i]);
        if (!tag || PyList_SetItem(list, (Py_ssize_t)i, tag) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* The log comes first, because a handler may raise, and no tag is given twice. */
static PyObject *method_advance(struct completions_object *self, PyObject *unused)
{
    (void)unused;
    uint64_t tags[MOST_TAGS];
    int timeout;

    if (log_flush() < 0)
        return NULL;
    size_t count = completions_advance(self->completions, tags, MOST_TAGS, &timeout);
    return Py_BuildValue("(Nd)", list_of_tags(tags, count), clock_to_seconds(timeout));
}

static void completions_dealloc(struct completions_object *self)
{
    completions_free(self->completions);
    PyObject_Free(self);
    Py_DECREF(completions_type);
}

PyObject *completions_object_new(struct farmer *farmer)
{
    struct completions_object *self =
        (struct completions_object *)PyType_GenericAlloc(completions_type, 0);
    struct farm_error err;

    if (!self || completions_new(farmer, &self->completions, &err) == FARM_OK)
        return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return raise_error(&err);
}

int completions_object_init(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"fileno", (PyCFunction)method_fileno, METH_NOARGS, NULL},
        {"watch", (PyCFunction)method_watch, METH_VARARGS, NULL},
        {"advance", (PyCFunction)method_advance, METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, completions_dealloc}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {
        .name = "envfarm._client.Completions",
        .basicsize = sizeof(struct completions_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    completions_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return completions_type ? PyModule_AddType(module, completions_type) : -1;
}
