/* Making the clones of a single env, each a Batch of its own. */
#include "python/ext/client/client.h"

#include "farmer/batch/clone.h"

int clones_start(struct batch_object *self, PyObject *arguments)
{
    struct farm_error err;
    PyObject *number;
    double timeout;

    if (!PyArg_ParseTuple(arguments, "Od", &number, &timeout))
        return -1;
    Py_ssize_t count = PyNumber_AsSsize_t(number, NULL);
    if (count == -1 && PyErr_Occurred())
        return -1;
    if (batch_begin_clone(self->batch, (size_t)count, timeout, &err) != FARM_OK) {
        raise_error(&err);
        return -1;
    }
    self->clone_count = (size_t)count;
    return 0;
}

/* Takes over each batch that it comes to, and leaves NULL in its place. */
static PyObject *list_clones(const struct batch_object *self, struct farmer_batch **clones)
{
    PyObject *list = PyList_New((Py_ssize_t)self->clone_count);

    for (size_t i = 0; list && i < self->clone_count; i++) {
        PyObject *clone = batch_object_new(self->owner, clones[i], self->front, self->pickles);
        clones[i] = NULL;
        if (!clone || PyList_SetItem(list, (Py_ssize_t)i, clone) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *clones_collect(struct batch_object *self)
{
    struct farmer_batch **clones =
        (struct farmer_batch **)PyMem_Calloc(self->clone_count, sizeof(struct farmer_batch *));
    PyObject *list = NULL;
    struct farm_error err;
    struct wait wait;

    if (!clones) {
        batch_cancel_clone(self->batch);
        return PyErr_NoMemory();
    }
    wait_begin(&wait, self->owner, &self->closing);
    enum farm_status status = batch_collect_clone(self->batch, clones, &err);
    if (wait_end(&wait) == 0)
        list = status == FARM_OK ? list_clones(self, clones) : raise_error(&err);
    for (size_t i = 0; i < self->clone_count; i++)
        farmer_batch_release(clones[i]);
    PyMem_Free((void *)clones);
    return list;
}
