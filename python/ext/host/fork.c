#include "python/ext/codec.h"

#include "python/ext/host/fork.h"

#define SHUTDOWN "envfarm._worker.shutdown"

static PyGILState_STATE gil;
static PyObject *random_state; /* Python reseeds `random` in the child of every fork. */

/* `argument` is NULL for none. A failure is printed, and gives NULL. */
static PyObject *call(const char *module_name, const char *name, PyObject *argument)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
    PyObject *result = function ? PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;

    if (!result)
        PyErr_WriteUnraisable(module);
    Py_XDECREF(function);
    Py_XDECREF(module);
    return result;
}

static bool run(const char *module_name, const char *name, PyObject *argument)
{
    PyObject *result = call(module_name, name, argument);
    bool succeeded = result != NULL;

    Py_XDECREF(result);
    return succeeded;
}

void interpreter_before_fork(void)
{
    gil = PyGILState_Ensure();
    run(SHUTDOWN, "flush", NULL);
    random_state = call("random", "getstate", NULL);
    PyOS_BeforeFork();
}

/* A clone that may differ from its parent must not serve, so it ends as a worker that crashed. */
static void enter_clone(void)
{
    PyOS_AfterFork_Child();
    if (!random_state || !run("random", "setstate", random_state) ||
        !run(SHUTDOWN, "forget_exit_handlers", NULL))
        _exit(1);
}

void interpreter_after_fork(bool in_clone)
{
    if (in_clone)
        enter_clone();
    else
        PyOS_AfterFork_Parent();
    Py_CLEAR(random_state);
    PyGILState_Release(gil);
}
