/* Results of shards. Observations are copied once, into the trainer's arrays. */
#include "python/ext/client/client.h"

size_t shards_count_rows(const struct batch_object *self, struct rows rows)
{
    size_t count = 0;

    if (self->front != FRONT_SHARDS)
        return rows.count;
    for (size_t i = 0; i < rows.count; i++)
        count += batch_shard_rows(self->batch, rows.envs[i]);
    return count;
}

static PyObject *columns_of(const struct batch_object *self, size_t shard)
{
    const struct transition *step = batch_transition(self->batch, shard);
    const struct farmer_space *space = batch_shard_observations(self->batch, shard);
    const struct span fields[] = {step->rewards, step->terminations, step->truncations,
                                  step->info,    step->fault,        step->final_observation};
    const Py_ssize_t count = sizeof fields / sizeof *fields;
    PyObject *columns = PyTuple_New(count + 1);

    for (Py_ssize_t i = 0; columns && i <= count; i++) {
        PyObject *item = i == count ? PyLong_FromSize_t(shard)
                                    : codec_unpack_in_space(i == count - 1 ? space : NULL,
                                                            fields[i], self->pickles);
        if (!item || PyTuple_SetItem(columns, i, item) < 0)
            Py_CLEAR(columns);
    }
    return columns;
}

static PyObject *index_of(const struct batch_object *self, size_t shard)
{
    (void)self;
    return PyLong_FromSize_t(shard);
}

static PyObject *for_each_shard(const struct batch_object *self, struct rows rows,
                                PyObject *(*make)(const struct batch_object *, size_t))
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)rows.count);

    for (size_t i = 0; tuple && i < rows.count; i++) {
        PyObject *item = make(self, rows.envs[i]);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *shards_results(const struct batch_object *self, struct rows observed, struct rows rows,
                         bool of_reset)
{
    PyObject *observations = observations_stack(self, observed);
    PyObject *joined = observations && !of_reset ? shard_columns_join(self, rows) : NULL;
    PyObject *shards =
        PyErr_Occurred() ? NULL : for_each_shard(self, rows, joined ? index_of : columns_of);
    PyObject *results =
        shards ? PyObject_CallFunctionObjArgs(self->stack, observations, shards,
                                              of_reset ? Py_True : Py_False, joined, NULL)
               : NULL;

    Py_XDECREF(shards);
    Py_XDECREF(joined);
    Py_XDECREF(observations);
    return results;
}
