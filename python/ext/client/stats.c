/* A batch's statistics as a dict. */
#include "python/ext/client/client.h"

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
