#include "python/ext/host/gymnasium.h"

#include <stdio.h>

#include "common/protocol/shard.h"
#include "python/ext/host/fork.h"
#include "python/ext/host/result.h"
#include "worker/inline.h"
#include "worker/worker.h"

struct gymnasium {
    PyObject *source;
    bool pickles;
    PyGILState_STATE gil; /* What to go back to when an env's work is done. */
    PyObject *step_name;
};

struct instance {
    struct gymnasium *host;
    PyObject *fault_on;
    PyObject *hosted;
    PyObject *env;
    PyObject *tally;
    PyObject *length;
    struct farmer_space *observation_space;
    struct farmer_space *action_space;
    bool has_extras; /* Its reset() and step() return a pair: the usual tuple, and the extras. */
    bool needs_keywords; /* Its reset() cannot be called without seed and options. */
    struct buffer extras;
};

static void enter(struct gymnasium *host)
{
    host->gil = PyGILState_Ensure();
}

static void leave(struct gymnasium *host)
{
    PyGILState_Release(host->gil);
}

/* Turns the pending exception into `failure`. `status` is FARM_EENV if the env's code was running,
 * which the source may overrule, or FARM_EINVAL if a value was being converted. */
static enum farm_status fail(const struct instance *instance, enum farm_status status,
                             struct host_failure *failure)
{
    PyObject *exception = codec_take_exception();
    PyObject *report =
        PyObject_CallMethod(instance->host->source, "explain", "OOi", exception,
                            instance->fault_on ? instance->fault_on : Py_None, (int)status);
    int verdict;
    const char *message;
    const char *details;
    Py_ssize_t size;

    if (report && PyArg_ParseTuple(report, "isy#", &verdict, &message, &details, &size)) {
        status = (enum farm_status)verdict;
        error_set(&failure->error, status, "%s", message);
        buffer_assign(&failure->details, (struct span){(const uint8_t *)details, (size_t)size});
    } else {
        PyErr_WriteUnraisable(exception);
        error_set(&failure->error, status, "an exception that could not be described");
    }
    Py_XDECREF(report);
    Py_XDECREF(exception);
    return status;
}

static void instance_free(struct instance *instance)
{
    if (instance->hosted) {
        PyObject *closed = PyObject_CallMethod(instance->hosted, "close", NULL);
        if (!closed)
            PyErr_WriteUnraisable(instance->hosted);
        Py_XDECREF(closed);
    }
    Py_XDECREF(instance->fault_on);
    Py_XDECREF(instance->hosted);
    Py_XDECREF(instance->env);
    Py_XDECREF(instance->tally);
    Py_XDECREF(instance->length);
    space_free(instance->observation_space);
    space_free(instance->action_space);
    buffer_free(&instance->extras);
    free(instance);
}

static enum farm_status describe(struct instance *instance, struct buffer *out,
                                 struct host_failure *failure)
{
    size_t start = out->size;
    PyObject *description = PyObject_CallMethod(instance->hosted, "describe", NULL);
    int packed = description ? codec_pack_named("description", NULL, description,
                                                instance->host->pickles, out)
                             : -1;

    Py_XDECREF(description);
    if (packed < 0)
        return fail(instance, FARM_EENV, failure);

    struct span map = {out->data + start, out->size - start};
    instance->has_extras = wire_is_true(wire_get(map, "has_extras"));
    instance->needs_keywords =
        instance->has_extras || wire_is_true(wire_get(map, "needs_reset_keywords"));
    enum farm_status status =
        shard_parse_space(map, "observation_space", &instance->observation_space, &failure->error);
    if (status != FARM_OK)
        return status;
    return shard_parse_space(map, "action_space", &instance->action_space, &failure->error);
}

static enum farm_status build(struct instance *instance, const struct host_request *order,
                              struct buffer *out, struct host_failure *failure)
{
    instance->fault_on = codec_unpack(order->fault_on, false);
    PyObject *kwargs =
        instance->fault_on ? codec_unpack(order->kwargs, instance->host->pickles) : NULL;
    if (!kwargs)
        return fail(instance, FARM_EINVAL, failure);

    instance->hosted = PyObject_CallMethod(instance->host->source, "make", "Oy#in", kwargs,
                                           order->code.data, (Py_ssize_t)order->code.size,
                                           (int)order->shard, (Py_ssize_t)order->rows);
    Py_DECREF(kwargs);
    if (instance->hosted)
        instance->env = PyObject_GetAttrString(instance->hosted, "env");
    if (instance->env)
        instance->tally = PyObject_GetAttrString(instance->hosted, "episode_return");
    if (instance->tally)
        instance->length = PyObject_GetAttrString(instance->hosted, "episode_length");
    return instance->length ? describe(instance, out, failure) : fail(instance, FARM_EENV, failure);
}

static enum farm_status host_make(void *context, const struct host_request *order, void **env,
                                  struct buffer *out, struct host_failure *failure)
{
    struct instance *instance = must_allocate(1, sizeof *instance);

    instance->host = context;
    enter(context);
    enum farm_status status = build(instance, order, out, failure);
    if (status == FARM_OK)
        *env = instance;
    else
        instance_free(instance);
    leave(context);
    return status;
}

static enum farm_status deliver(const struct instance *instance, const struct result *result,
                                struct buffer *out, struct host_failure *failure)
{
    if (result_pack(result, instance->observation_space, instance->host->pickles, out) < 0)
        return fail(instance, FARM_EINVAL, failure);
    return FARM_OK;
}

/* Takes over what reset() or step() returned, which may be NULL, and gives the usual tuple. */
static PyObject *take_extras(struct instance *instance, PyObject *returned)
{
    PyObject *usual, *extras;

    if (!returned || !instance->has_extras)
        return returned;
    buffer_clear(&instance->extras);
    bool taken = PyArg_ParseTuple(returned, "OO!", &usual, &PyDict_Type, &extras) &&
                 codec_pack_named("extras", NULL, extras, false, &instance->extras) == 0;
    PyObject *result = taken ? Py_NewRef(usual) : NULL;
    Py_DECREF(returned);
    return result;
}

static struct span host_extras(void *env)
{
    return buffer_span(&((struct instance *)env)->extras);
}

static bool add_keyword(const struct instance *instance, PyObject *keywords, const char *name,
                        struct span packed)
{
    if (!packed.size && !instance->needs_keywords)
        return true;
    PyObject *value = codec_unpack(packed, instance->host->pickles);
    bool added = value && PyDict_SetItemString(keywords, name, value) == 0;

    Py_XDECREF(value);
    return added;
}

static PyObject *reset_keywords(const struct instance *instance, struct span seed,
                                struct span options)
{
    PyObject *keywords = PyDict_New();

    if (keywords && !(add_keyword(instance, keywords, "seed", seed) &&
                      add_keyword(instance, keywords, "options", options)))
        Py_CLEAR(keywords);
    return keywords;
}

static PyObject *call_reset(PyObject *env, PyObject *keywords)
{
    PyObject *method = PyObject_GetAttrString(env, "reset");
    PyObject *no_arguments = method ? PyTuple_New(0) : NULL;
    PyObject *returned = no_arguments ? PyObject_Call(method, no_arguments, keywords) : NULL;

    Py_XDECREF(no_arguments);
    Py_XDECREF(method);
    return returned;
}

static enum farm_status host_reset(void *env, struct span seed, struct span options,
                                   struct buffer *out, struct host_failure *failure)
{
    struct instance *instance = env;
    struct result result;
    enum farm_status status;

    enter(instance->host);
    PyObject *keywords = reset_keywords(instance, seed, options);
    PyObject *returned = keywords ? call_reset(instance->env, keywords) : NULL;
    returned = take_extras(instance, returned);
    if (returned && result_read_reset(returned, &result) == 0)
        status = deliver(instance, &result, out, failure);
    else
        status = fail(instance, keywords ? FARM_EENV : FARM_EINVAL, failure);
    Py_XDECREF(returned);
    Py_XDECREF(keywords);
    leave(instance->host);
    return status;
}

static enum farm_status host_step(void *env, struct span packed_action, struct buffer *out,
                                  bool *ended, struct host_failure *failure)
{
    struct instance *instance = env;
    struct gymnasium *host = instance->host;
    struct result result;
    enum farm_status status;

    enter(host);
    PyObject *action = codec_unpack_in_space(instance->action_space, packed_action, host->pickles);
    PyObject *returned =
        action ? PyObject_CallMethodObjArgs(instance->env, host->step_name, action, NULL) : NULL;
    returned = take_extras(instance, returned);
    if (returned && result_read_step(returned, &result) == 0) {
        *ended = result.terminated || result.truncated;
        status = deliver(instance, &result, out, failure);
    } else {
        status = fail(instance, action ? FARM_EENV : FARM_EINVAL, failure);
    }
    Py_XDECREF(returned);
    Py_XDECREF(action);
    leave(host);
    return status;
}

static double read_statistic(struct instance *instance, PyObject *reader)
{
    double tally = 0;

    enter(instance->host);
    PyObject *number = PyObject_CallNoArgs(reader);
    if (number)
        tally = PyFloat_AsDouble(number);
    if (PyErr_Occurred()) { /* Statistics that hold no number must not fail the step. */
        PyErr_Clear();
        tally = 0;
    }
    Py_XDECREF(number);
    leave(instance->host);
    return tally;
}

static double host_tally(void *env)
{
    return read_statistic(env, ((struct instance *)env)->tally);
}

static double host_length(void *env)
{
    return read_statistic(env, ((struct instance *)env)->length);
}

static enum farm_status host_call(void *env, struct span request, struct buffer *out,
                                  struct host_failure *failure)
{
    struct instance *instance = env;
    bool pickles = instance->host->pickles;
    enum farm_status status = FARM_OK;

    enter(instance->host);
    PyObject *fields = codec_unpack(request, pickles);
    PyObject *answer = fields ? PyObject_CallMethod(instance->hosted, "call", "(O)", fields) : NULL;
    if (!answer)
        status = fail(instance, fields ? FARM_EENV : FARM_EINVAL, failure);
    else if (codec_pack_named("result", NULL, answer, pickles, out) < 0)
        status = fail(instance, FARM_EINVAL, failure);
    Py_XDECREF(answer);
    Py_XDECREF(fields);
    leave(instance->host);
    return status;
}

static enum farm_status save_by(const char *method, void *env, struct buffer *out,
                                struct host_failure *failure)
{
    struct instance *instance = env;
    enum farm_status status = FARM_OK;

    enter(instance->host);
    PyObject *state = PyObject_CallMethod(instance->hosted, method, NULL);
    const char *packed = state ? PyBytes_AsString(state) : NULL;
    if (packed)
        buffer_append(out, packed, (size_t)PyBytes_Size(state));
    else
        status = fail(instance, FARM_EENV, failure);
    Py_XDECREF(state);
    leave(instance->host);
    return status;
}

static enum farm_status host_save(void *env, struct buffer *out, struct host_failure *failure)
{
    return save_by("save", env, out, failure);
}

static enum farm_status host_hand_over(void *env, struct buffer *out, struct host_failure *failure)
{
    return save_by("hand_over", env, out, failure);
}

static void host_warning(void *env, struct buffer *text)
{
    struct instance *instance = env;

    enter(instance->host);
    PyObject *warning = PyObject_CallMethod(instance->hosted, "warning", NULL);
    PyObject *encoded = warning ? PyUnicode_AsEncodedString(warning, "utf-8", "replace") : NULL;
    if (encoded)
        buffer_append(text, PyBytes_AsString(encoded), (size_t)PyBytes_Size(encoded));
    else
        PyErr_WriteUnraisable(instance->hosted);
    Py_XDECREF(encoded);
    Py_XDECREF(warning);
    leave(instance->host);
}

static enum farm_status host_checkpoint(void *env, struct buffer *out, struct host_failure *failure)
{
    return save_by("checkpoint", env, out, failure);
}

static enum farm_status host_restore(void *env, struct span packed, bool diverge,
                                     struct host_failure *failure)
{
    struct instance *instance = env;
    enum farm_status status = FARM_OK;

    enter(instance->host);
    PyObject *state = codec_unpack(packed, false);
    PyObject *restored = state ? PyObject_CallMethod(instance->hosted, "restore", "OO", state,
                                                     diverge ? Py_True : Py_False)
                               : NULL;
    if (!restored)
        status = fail(instance, state ? FARM_EENV : FARM_EINVAL, failure);
    Py_XDECREF(restored);
    Py_XDECREF(state);
    leave(instance->host);
    return status;
}

static enum farm_status host_return_to(void *env, struct span checkpoint,
                                       struct host_failure *failure)
{
    return host_restore(env, checkpoint, false, failure);
}

static void host_close(void *env)
{
    struct gymnasium *host = ((struct instance *)env)->host;

    enter(host);
    instance_free(env);
    leave(host);
    (void)fflush(NULL);
}

static struct host host_of(struct gymnasium *context)
{
    return (struct host){.context = context,
                         .make = host_make,
                         .reset = host_reset,
                         .step = host_step,
                         .extras = host_extras,
                         .tally = host_tally,
                         .length = host_length,
                         .call = host_call,
                         .save = host_save,
                         .hand_over = host_hand_over,
                         .restore = host_restore,
                         .warning = host_warning,
                         .checkpoint = host_checkpoint,
                         .return_to = host_return_to,
                         .before_fork = interpreter_before_fork,
                         .after_fork = interpreter_after_fork,
                         .close = host_close};
}

PyObject *gymnasium_serve(PyObject *source, bool pickles)
{
    struct gymnasium context = {
        .source = source, .pickles = pickles, .step_name = PyUnicode_InternFromString("step")};
    const struct host host = host_of(&context);

    if (!context.step_name)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int status = worker_serve(&host);
    PyEval_RestoreThread(thread);
    Py_DECREF(context.step_name);
    return PyLong_FromLong(status);
}

static void release_inline(void *context)
{
    struct gymnasium *host = context;

    enter(host);
    Py_DECREF(host->source);
    Py_DECREF(host->step_name);
    leave(host);
    free(host);
}

PyObject *gymnasium_open_inline(PyObject *source)
{
    PyObject *step_name = PyUnicode_InternFromString("step");

    if (!step_name)
        return NULL;
    struct gymnasium *context = must_allocate(1, sizeof *context);
    *context =
        (struct gymnasium){.source = Py_NewRef(source), .pickles = true, .step_name = step_name};
    struct host host = host_of(context);
    struct inline_worker *worker = inline_worker_new(&host, release_inline);
    PyObject *capsule = PyCapsule_New(worker, INLINE_WORKER_CAPSULE, NULL);
    if (!capsule)
        worker->close(worker);
    return capsule;
}
