#include "python/ext/codec.h"

#include "python/ext/host/fork.h"

static PyGILState_STATE gil;
static PyObject *enter_clone; /* What prepare() of envfarm._worker.fork has returned, or NULL. */

void interpreter_before_fork(void)
{
    gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("envfarm._worker.fork");
    enter_clone = module ? PyObject_CallMethod(module, "prepare", NULL) : NULL;
    if (!enter_clone)
        PyErr_WriteUnraisable(module);
    Py_XDECREF(module);
    PyOS_BeforeFork();
}

/* A clone that may differ from its parent must not serve, so it ends as a worker that crashed. */
static void finish_clone(void)
{
    PyOS_AfterFork_Child();
    PyObject *result = enter_clone ? PyObject_CallNoArgs(enter_clone) : NULL;
    if (!result) {
        if (PyErr_Occurred())
            PyErr_WriteUnraisable(enter_clone);
        _exit(1);
    }
    Py_DECREF(result);
}

void interpreter_after_fork(bool in_clone)
{
    if (in_clone)
        finish_clone();
    else
        PyOS_AfterFork_Parent();
    Py_CLEAR(enter_clone);
    PyGILState_Release(gil);
}
