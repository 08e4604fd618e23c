/* What a step, reset or call returns, in the conventions of each front, and what stats() does. */
#include "python/ext/client/client.h"

/* The other files take it for granted that every row has a transition. */
static int check_transitions(const struct batch_object *self, struct rows rows)
{
    for (size_t row = 0; row < rows.count; row++) {
        if (!batch_transition(self->batch, rows.envs[row])) {
            raise_made_by("never_reset", "(n)", (Py_ssize_t)rows.envs[row]);
            return -1;
        }
    }
    return 0;
}

/* A tuple of `count` new references, which it takes over. NULL if the last is. */
static PyObject *tuple_of(PyObject **items, Py_ssize_t count)
{
    PyObject *tuple = items[count - 1] ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (tuple)
            PyTuple_SetItem(tuple, i, items[i]);
        else
            Py_XDECREF(items[i]);
    }
    return tuple;
}

enum column { COLUMN_TERMINATED, COLUMN_TRUNCATED, COLUMN_DONE };

static PyObject *column_of(const struct batch_object *self, struct rows rows, enum column column)
{
    PyObject *array = codec_new_array(FARMER_BOOL, 1, &rows.count, NULL);
    if (!array)
        return NULL;
    void *data = PyArray_DATA((PyArrayObject *)array);
    for (size_t row = 0; row < rows.count; row++) {
        const struct transition *transition = batch_transition(self->batch, rows.envs[row]);
        ((npy_bool *)data)[row] = (column != COLUMN_TRUNCATED && transition->terminated) ||
                                  (column != COLUMN_TERMINATED && transition->truncated);
    }
    return array;
}

static PyObject *unpack_observation(const struct batch_object *self, struct span packed)
{
    return codec_unpack_in_space(self->observation_space, packed, self->pickles);
}

static PyObject *unpack_info(const struct batch_object *self, struct span packed)
{
    if (span_is(packed, CODEC_NO_INFO))
        return self->front == FRONT_SB3 ? Py_NewRef(Py_None) : infos_refuse_none();
    PyObject *info = codec_unpack(packed, self->pickles);
    if (info && !PyDict_Check(info)) {
        Py_CLEAR(info);
        PyErr_SetString(PyExc_ValueError, "an env's info is no dict");
    }
    return info;
}

/* Takes over `value`, which may be NULL. */
static int set_item(PyObject *dict, const char *key, PyObject *value)
{
    int result = value ? PyDict_SetItemString(dict, key, value) : -1;
    Py_XDECREF(value);
    return result;
}

typedef PyObject *row_maker(const struct batch_object *self, size_t env);

static PyObject *list_of(const struct batch_object *self, struct rows rows, row_maker *make)
{
    PyObject *list = PyList_New((Py_ssize_t)rows.count);
    for (size_t row = 0; list && row < rows.count; row++) {
        PyObject *item = make(self, rows.envs[row]);
        if (!item || PyList_SetItem(list, (Py_ssize_t)row, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *plain_info(const struct batch_object *self, size_t env)
{
    return unpack_info(self, batch_transition(self->batch, env)->info);
}

/* At an episode's end SB3 keeps the step's own info, and gets that of the reset apart. */
static PyObject *sb3_step_info(const struct batch_object *self, size_t env)
{
    const struct transition *step = batch_transition(self->batch, env);
    struct span last = step->final_observation;
    struct span fault = step->fault.size ? wire_get(step->info, "fault") : (struct span){0};
    bool cut_short = step->truncated && !step->terminated;

    PyObject *info = unpack_info(self, last.size ? step->final_info : step->info);
    if (!info || set_item(info, "TimeLimit.truncated", PyBool_FromLong(cut_short)) < 0 ||
        (last.size && set_item(info, "terminal_observation", unpack_observation(self, last)) < 0) ||
        (fault.size && set_item(info, "fault", codec_unpack(fault, false)) < 0))
        Py_CLEAR(info);
    return info;
}

/* False if the env was not reset. */
static PyObject *sb3_reset_info(const struct batch_object *self, size_t env)
{
    bool was_reset = batch_transition(self->batch, env)->final_observation.size;
    return was_reset ? plain_info(self, env) : Py_NewRef(Py_False);
}

/* In these three, each item is made only if the one before it was. */

static PyObject *single_step(const struct batch_object *self)
{
    const struct transition *step = batch_transition(self->batch, 0);
    PyObject *items[5];
    items[0] = unpack_observation(self, step->observation);
    items[1] = items[0] ? rewards_single(self) : NULL;
    items[2] = PyBool_FromLong(step->terminated);
    items[3] = PyBool_FromLong(step->truncated);
    items[4] = items[1] ? plain_info(self, 0) : NULL;
    return tuple_of(items, 5);
}

static PyObject *gymnasium_step(const struct batch_object *self, struct rows rows)
{
    PyObject *items[5];
    items[0] = observations_stack(self, rows);
    items[1] = items[0] ? rewards_stack(self, rows) : NULL;
    items[2] = items[1] ? column_of(self, rows, COLUMN_TERMINATED) : NULL;
    items[3] = items[2] ? column_of(self, rows, COLUMN_TRUNCATED) : NULL;
    items[4] = items[3] ? infos_merge(self, rows, false) : NULL;
    return tuple_of(items, 5);
}

static PyObject *sb3_step(const struct batch_object *self, struct rows rows)
{
    PyObject *items[5];
    items[0] = observations_stack(self, rows);
    items[1] = items[0] ? rewards_stack(self, rows) : NULL;
    items[2] = items[1] ? column_of(self, rows, COLUMN_DONE) : NULL;
    items[3] = items[2] ? list_of(self, rows, sb3_step_info) : NULL;
    items[4] = items[3] ? list_of(self, rows, sb3_reset_info) : NULL;
    return tuple_of(items, 5);
}

/* The SB3 front does this itself, since it can do more for the evaluations that it knows. */
static int warn_of_cut_episodes(const struct batch_object *self, struct rows rows)
{
    size_t row = 0;
    while (row < rows.count && !batch_transition(self->batch, rows.envs[row])->fault.size)
        row++;
    if (row == rows.count)
        return 0;
    PyObject *module = PyImport_ImportModule("envfarm._trainer.notices");
    PyObject *result = module ? PyObject_CallMethod(module, "warn_of_cut_episode", NULL) : NULL;
    int status = result ? 0 : -1;
    Py_XDECREF(result);
    Py_XDECREF(module);
    return status;
}

static PyObject *step_of(const struct batch_object *self, struct rows rows)
{
    if (check_transitions(self, rows) < 0 ||
        (self->front != FRONT_SB3 && warn_of_cut_episodes(self, rows) < 0))
        return NULL;
    if (self->front == FRONT_SINGLE)
        return single_step(self);
    if (self->front == FRONT_SHARDS)
        return shards_results(self, rows, rows, false);
    if (self->front == FRONT_GAMES)
        return games_results(self, rows);
    return self->front == FRONT_SB3 ? sb3_step(self, rows) : gymnasium_step(self, rows);
}

PyObject *results_of_step(const struct batch_object *self)
{
    return step_of(self, all_rows(self));
}

PyObject *results_of_recv(const struct batch_object *self)
{
    PyObject *items[2];
    items[0] = step_of(self, chosen_rows(self));
    items[1] = items[0] ? codec_new_array(FARMER_INT64, 1, &self->chosen_count, NULL) : NULL;
    for (size_t row = 0; items[1] && row < self->chosen_count; row++)
        ((int64_t *)PyArray_DATA((PyArrayObject *)items[1]))[row] = (int64_t)self->chosen[row];
    return tuple_of(items, 2);
}

/* Every env gives an observation, but only those that were reset give an info. */
PyObject *results_of_reset(const struct batch_object *self)
{
    struct rows all = all_rows(self), rows = chosen_rows(self);
    if (check_transitions(self, all) < 0)
        return NULL;
    if (self->front == FRONT_SHARDS)
        return shards_results(self, all, rows, true);
    if (self->front == FRONT_GAMES)
        return games_results(self, all);
    if (rewards_learn_shape(self, rows) < 0)
        return NULL;

    PyObject *items[2];
    if (self->front == FRONT_SINGLE) {
        items[0] = unpack_observation(self, batch_transition(self->batch, 0)->observation);
        items[1] = items[0] ? plain_info(self, 0) : NULL;
    } else if (self->front == FRONT_SB3) {
        items[0] = observations_stack(self, all);
        items[1] = items[0] ? list_of(self, rows, plain_info) : NULL;
    } else {
        items[0] = observations_stack(self, all);
        items[1] = items[0] ? infos_merge(self, rows, true) : NULL;
    }
    return tuple_of(items, 2);
}

static PyObject *call_value(const struct batch_object *self, size_t env)
{
    return codec_unpack(batch_value(self->batch, env), self->pickles);
}

PyObject *results_of_call(const struct batch_object *self)
{
    return list_of(self, chosen_rows(self), call_value);
}

/* ---- Statistics ---- */

static PyObject *step_seconds_of(const struct stats *stats)
{
    const struct step_times *times = &stats->step_times;

    if (!stats->has_step_times)
        return Py_NewRef(Py_None);
    return Py_BuildValue("{sdsdsd}", "median", times->median, "mean", times->mean, "max",
                         times->longest);
}

static PyObject *slowest_envs_of(const struct stats *stats)
{
    const struct step_times *times = &stats->step_times;

    if (!stats->has_step_times)
        return Py_NewRef(Py_None);
    PyObject *list = PyList_New((Py_ssize_t)times->slowest_count);
    for (size_t i = 0; list && i < times->slowest_count; i++) {
        PyObject *pair =
            Py_BuildValue("(nd)", (Py_ssize_t)times->slowest[i].index, times->slowest[i].mean);
        if (!pair || PyList_SetItem(list, (Py_ssize_t)i, pair) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *stats_as_dict(const struct stats *stats)
{
    PyObject *step_seconds = step_seconds_of(stats);
    PyObject *slowest = step_seconds ? slowest_envs_of(stats) : NULL;

    return Py_BuildValue("{sdsdsdsNsNsssssd}", "steps_per_second", stats->steps_per_second,
                         "waiting", stats->waiting, "seconds", stats->seconds, "step_seconds",
                         step_seconds, "slowest_envs", slowest, "advice", stats->advice.text,
                         "advice_kind", advice_name(stats->advice.kind), "gain",
                         stats->advice.gain);
}
