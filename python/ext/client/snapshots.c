/* A snapshot's bytes, out of a batch and back from the user. */
#include "python/ext/client/client.h"

PyObject *snapshot_of_env(const struct batch_object *self, size_t env)
{
    struct buffer snapshot = {0};
    struct farm_error err;
    PyObject *bytes =
        batch_snapshot(self->batch, env, &snapshot, &err) == FARM_OK
            ? PyBytes_FromStringAndSize((const char *)snapshot.data, (Py_ssize_t)snapshot.size)
            : raise_error(&err);

    buffer_free(&snapshot);
    return bytes;
}

static PyObject *check_snapshot(PyObject *module, PyObject *bytes)
{
    struct farm_error err;
    char *data;
    Py_ssize_t size;

    (void)module;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
        return NULL;
    if (batch_check_snapshot((struct span){(const uint8_t *)data, (size_t)size}, &err) != FARM_OK)
        return raise_error(&err);
    return Py_NewRef(Py_None);
}

int snapshots_init(PyObject *module)
{
    static PyMethodDef functions[] = {{"check_snapshot", check_snapshot, METH_O, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
