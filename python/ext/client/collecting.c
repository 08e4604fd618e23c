/* Handing what a wait has collected to Python, or back to the batch.
 *
 * An exception can come from a signal handler wherever Python code runs: in a logging handler, in
 * the codec, while an env's exception is rebuilt, and in our caller once we have returned. In each
 * case the collect is undone, so that the next wait delivers the same results or failure. */
#include "python/ext/client/client.h"

void collect_undo(struct batch_object *self)
{
    batch_undo_collect(self->batch);
    self->pending = self->collected;
}

/* The results, or the exception that stands for a failure. */
static PyObject *convert(const struct batch_object *self, const struct collected *collected)
{
    size_t env;
    struct span details;

    if (collected->status == FARM_OK)
        return collected->convert(self);
    if (!batch_failure(self->batch, &env, &details))
        return exception_of_failure(&collected->err, (struct span){0}, -1, false);
    return exception_of_failure(&collected->err, details,
                                self->front == FRONT_SINGLE ? -1 : (Py_ssize_t)env, self->pickles);
}

/* A conversion has raised. Results that cannot be converted must be dropped, or every later wait
 * would fail too. A signal handler may raise any type, so an Exception is blamed on the results
 * only if a second attempt fails as well. An exception stays set. */
static bool was_interrupted(const struct batch_object *self, const struct collected *collected)
{
    PyObject *type, *first, *traceback;

    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return true;
    PyErr_Fetch(&type, &first, &traceback);
    PyObject *again = convert(self, collected);
    if (!again && !PyErr_ExceptionMatches(PyExc_Exception)) {
        Py_XDECREF(type);
        Py_XDECREF(first);
        Py_XDECREF(traceback);
        return true;
    }
    bool converts = again != NULL;
    Py_XDECREF(again);
    PyErr_Restore(type, first, traceback);
    return converts;
}

PyObject *collect_deliver(struct batch_object *self, struct wait *wait,
                          const struct collected *collected)
{
    self->collected = self->pending;
    if (wait_end(wait) < 0) {
        collect_undo(self);
        return NULL;
    }
    if (collected->status != FARM_ETIMEOUT && batch_pending(self->batch) == 0)
        self->pending = PENDING_NONE;

    PyObject *outcome = convert(self, collected);
    if (!outcome && was_interrupted(self, collected))
        collect_undo(self);
    if (!outcome || collected->status != FARM_OK)
        return raise_exception(outcome);
    self->receiver = PyThread_get_thread_ident();
    return outcome;
}
