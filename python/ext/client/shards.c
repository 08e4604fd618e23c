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

PyObject *shards_results(const struct batch_object *self, struct rows observed, struct rows rows,
                         bool of_reset)
{
    PyObject *observations = observations_stack(self, observed);
    PyObject *shards = observations ? PyList_New((Py_ssize_t)rows.count) : NULL;

    for (size_t i = 0; shards && i < rows.count; i++) {
        PyObject *columns = columns_of(self, rows.envs[i]);
        if (!columns || PyList_SetItem(shards, (Py_ssize_t)i, columns) < 0)
            Py_CLEAR(shards);
    }
    PyObject *results = shards ? PyObject_CallFunctionObjArgs(self->stack, observations, shards,
                                                              of_reset ? Py_True : Py_False, NULL)
                               : NULL;
    Py_XDECREF(shards);
    Py_XDECREF(observations);
    return results;
}
