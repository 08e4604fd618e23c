/* A project is a capsule, which holds a reference to the library's. */
#include "python/ext/client/client.h"

#include "farmer/admin/fetch.h"

#define CAPSULE_NAME "envfarm._client.project"

static void drop_capsule(PyObject *capsule)
{
    project_drop(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

int to_project(PyObject *capsule, struct project **out)
{
    *out = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    return *out || capsule == Py_None;
}

static PyObject *read_project(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char **paths = NULL, *settings;
    PyObject *result = NULL;
    int is_required;
    if (PyArg_ParseTuple(arguments, "O&yp", to_texts, &paths, &settings, &is_required)) {
        struct project *project;
        struct farm_error err;
        PyThreadState *thread = PyEval_SaveThread();
        enum farm_status status =
            project_read(paths, span_of_text(settings), is_required, &project, &err);
        PyEval_RestoreThread(thread);
        result = status == FARM_OK ? PyCapsule_New(project, CAPSULE_NAME, drop_capsule)
                                   : raise_error(&err);
        if (!result)
            project_drop(project);
    }
    PyMem_Free((void *)paths);
    return result;
}

static PyObject *fetch(struct farmer_object *self, const struct fetch_request *request)
{
    struct buffer written = {0};
    struct farm_error err;
    struct wait wait;
    wait_begin(&wait, self, NULL);
    enum farm_status status = farmer_fetch(self->farmer, request, &written, &err);

    PyObject *result = NULL;
    if (wait_end(&wait) == 0)
        result = status == FARM_OK ? PyBytes_FromStringAndSize((const char *)written.data,
                                                               (Py_ssize_t)written.size)
                                   : raise_error(&err);
    buffer_free(&written);
    return result;
}

PyObject *farmer_object_fetch(struct farmer_object *self, PyObject *arguments)
{
    struct fetch_request request = {0};
    PyObject *capsule;

    if (!PyArg_ParseTuple(arguments, "Oy|y", &capsule, &request.path, &request.destination))
        return NULL;
    request.project = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (!request.project)
        return NULL;
    return self->closing ? raise_made_by("farmer_closed", "()") : fetch(self, &request);
}

int project_add_functions(PyObject *module)
{
    static PyMethodDef functions[] = {{"read_project", read_project, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
