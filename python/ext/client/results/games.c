/* Results of games: their frames, stacked, and what else Python needs to know of each game. */
#include "python/ext/client/client.h"

/* The info, the fault, and the last frame and info of a game that "same_step" has reset. */
static PyObject *details_of(const struct batch_object *self, size_t game)
{
    const struct transition *step = batch_transition(self->batch, game);
    const struct span fields[] = {step->info, step->fault, step->final_observation,
                                  step->final_info};
    const Py_ssize_t count = sizeof fields / sizeof *fields, final_frame = 2;
    PyObject *details = PyTuple_New(count);

    for (Py_ssize_t i = 0; details && i < count; i++) {
        const struct farmer_space *space = i == final_frame ? self->observation_space : NULL;
        PyObject *item = codec_unpack_in_space(space, fields[i], self->pickles);
        if (!item || PyTuple_SetItem(details, i, item) < 0)
            Py_CLEAR(details);
    }
    return details;
}

PyObject *games_results(const struct batch_object *self, struct rows rows)
{
    PyObject *frames = observations_stack(self, rows);
    PyObject *details = frames ? PyList_New((Py_ssize_t)rows.count) : NULL;

    for (size_t row = 0; details && row < rows.count; row++) {
        PyObject *item = details_of(self, rows.envs[row]);
        if (!item || PyList_SetItem(details, (Py_ssize_t)row, item) < 0)
            Py_CLEAR(details);
    }
    PyObject *results = details ? PyTuple_Pack(2, frames, details) : NULL;
    Py_XDECREF(details);
    Py_XDECREF(frames);
    return results;
}
