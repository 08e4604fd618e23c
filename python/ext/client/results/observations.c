/* Observations go from the farms' replies straight into the arrays that the trainer gets. */
#include "python/ext/client/results/destination.h"

/* Where the next leaf of an observation goes. */
struct cursor {
    const struct destination *destination;
    size_t row, leaf;
    size_t rows; /* That the observation fills: 1, unless it is a shard's. */
    const struct batch_object *batch;
};

static enum farm_status store_leaf(void *context, const struct farmer_space *leaf, size_t offset,
                                   struct span value, struct farm_error *err)
{
    (void)offset;
    struct cursor *cursor = context;
    size_t index = cursor->leaf++;
    uint8_t *row = destination_row(cursor->destination, index, cursor->row);
    if (row && (cursor->rows == 1 || PyArray_IS_C_CONTIGUOUS(cursor->destination->leaves[index])))
        return cast_store(cursor->batch, leaf, value, row, err);

    row = PyMem_Malloc(leaf->size);
    enum farm_status status =
        row ? cast_store(cursor->batch, leaf, value, row, err) : farm_out_of_memory(err);
    if (status == FARM_OK)
        destination_write(cursor->destination, index, cursor->row, cursor->rows, row);
    PyMem_Free(row);
    return status;
}

static int store_rows(const struct batch_object *self, struct rows rows,
                      const struct destination *destination)
{
    struct farm_error err;
    struct cursor cursor = {.destination = destination, .rows = 1, .batch = self};
    const struct farmer_space *space = self->observation_space;
    for (size_t row = 0; row < rows.count; row++, cursor.row += cursor.rows) {
        struct span value = batch_transition(self->batch, rows.envs[row])->observation;
        if (self->front == FRONT_SHARDS) {
            space = batch_shard_observations(self->batch, rows.envs[row]);
            cursor.rows = batch_shard_rows(self->batch, rows.envs[row]);
        }
        cursor.leaf = 0;
        if (space_walk(space, value, store_leaf, &cursor, &err) != FARM_OK) {
            error_prefix(&err, "env %zu: its observation does not fit its space", rows.envs[row]);
            if (!PyErr_Occurred())
                raise_error(&err);
            return -1;
        }
    }
    return 0;
}

/* `out` is checked again here, since another thread may have changed it during the wait. */
static PyObject *stack_fixed(const struct batch_object *self, struct rows rows)
{
    struct destination destination;
    PyObject *whole = NULL;
    if (destination_open(&destination, self->observation_space, shards_count_rows(self, rows),
                         self->out, self->pickles) == 0 &&
        store_rows(self, rows, &destination) == 0)
        whole = Py_NewRef(destination.whole);
    destination_close(&destination);
    return whole;
}

int observations_direct(struct batch_object *self, PyObject *out, struct rows rows)
{
    if (out == Py_None)
        return 0;
    struct destination destination;
    int result = destination_open(&destination, self->observation_space,
                                  shards_count_rows(self, rows), out, self->pickles);
    destination_close(&destination);
    self->out = result == 0 ? out : NULL;
    return result;
}

PyObject *observations_stack(const struct batch_object *self, struct rows rows)
{
    if (self->observation_space->fixed)
        return stack_fixed(self, rows);

    PyObject *list = PyList_New((Py_ssize_t)rows.count);
    for (size_t row = 0; list && row < rows.count; row++) {
        struct span packed = batch_transition(self->batch, rows.envs[row])->observation;
        PyObject *value = codec_unpack_in_space(self->observation_space, packed, self->pickles);
        if (!value || PyList_SetItem(list, (Py_ssize_t)row, value) < 0)
            Py_CLEAR(list);
    }
    if (!list || !self->stack)
        return list;
    PyObject *stacked = PyObject_CallFunctionObjArgs(self->stack, list, NULL);
    Py_DECREF(list);
    return stacked;
}
