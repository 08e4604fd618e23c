/* The Batch type: the order of calls, and one thread at a time. */
#include "python/ext/client/client.h"

#include "farmer/batch/clone.h"
#include "farmer/net/blocking.h"

static PyTypeObject *batch_type;

static const char *const pending_names[] = {
    [PENDING_NONE] = "",       [PENDING_STEP] = "step", [PENDING_RESET] = "reset",
    [PENDING_CALL] = "call",   [PENDING_SEND] = "send", [PENDING_OPEN] = "open",
    [PENDING_CLONE] = "clone",
};

static const char *const count_names[FAULT_COUNTS] = {"faults", "replays", "fallbacks", "moves"};

static void note_counts(struct batch_object *self)
{
    for (size_t i = 0; self->batch && i < FAULT_COUNTS; i++)
        self->counts[i] = farmer_batch_counter(self->batch, count_names[i]);
}

static void note_stats(struct batch_object *self)
{
    if (self->batch)
        self->last_stats = batch_stats(self->batch);
}

static void release(struct batch_object *self)
{
    note_stats(self);
    note_counts(self);
    farmer_batch_release(self->batch);
    self->batch = NULL;
    self->pending = PENDING_NONE;
    Py_CLEAR(self->owner);
}

typedef PyObject *batch_method(struct batch_object *self, PyObject *argument);

/* A close() that comes meanwhile, from another thread or a signal handler, takes effect here. */
static PyObject *run_exclusively(struct batch_object *self, batch_method *method,
                                 PyObject *argument)
{
    if (self->closing)
        return raise_made_by("closed", "()");
    if (self->in_use)
        return raise_made_by("in_use", "()");
    self->in_use = true;
    self->receiver = 0;
    PyObject *result = method(self, argument);
    self->out = NULL;
    note_counts(self);
    self->in_use = false;
    if (self->closing)
        release(self);
    return result;
}

static int read_index(const struct batch_object *self, PyObject *number, size_t *index)
{
    Py_ssize_t value = PyNumber_AsSsize_t(number, NULL);
    if (value >= 0 && (size_t)value < self->count) {
        *index = (size_t)value;
        return 0;
    }
    if (!PyErr_Occurred())
        raise_made_by("no_such_env", "(On)", number, (Py_ssize_t)self->count);
    return -1;
}

/* `envs` is a list of indices, or None for all. */
static int choose(struct batch_object *self, PyObject *envs)
{
    if (envs == Py_None) {
        memcpy(self->chosen, self->all_envs, self->count * sizeof *self->chosen);
        self->chosen_count = self->count;
        return 0;
    }
    Py_ssize_t count = PyList_Size(envs);
    if (count < 0)
        return -1;
    if ((size_t)count > self->count) {
        raise_made_by("wrong_count", "(snn)", "env indices", count, (Py_ssize_t)self->count);
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *number = PyList_GetItem(envs, i);
        if (!number || read_index(self, number, &self->chosen[i]) < 0)
            return -1;
    }
    self->chosen_count = (size_t)count;
    return 0;
}

/* Cloning does not change the env, so a clone that nobody has waited for can be given up. */
static void drop_clone(struct batch_object *self)
{
    if (self->pending != PENDING_CLONE)
        return;
    batch_cancel_clone(self->batch);
    self->pending = PENDING_NONE;
}

static int check_can_start(struct batch_object *self, enum pending next)
{
    drop_clone(self);
    if (self->pending == PENDING_NONE || (self->pending == PENDING_SEND && next == PENDING_SEND))
        return 0;
    raise_made_by("already_pending", "(ssi)", pending_names[next], pending_names[self->pending],
                  self->front == FRONT_SINGLE);
    return -1;
}

static int check_started(const struct batch_object *self, enum pending wanted)
{
    if (self->pending == wanted)
        return 0;
    raise_made_by("not_pending", "(s)", pending_names[wanted]);
    return -1;
}

/* Keeps the GIL: it does not block, and a hand-over to another thread would cost more. */
static int submit(struct batch_object *self, enum pending kind)
{
    struct farm_error err;
    enum batch_pace pace = kind == PENDING_SEND ? BATCH_FIRST_READY : BATCH_LOCK_STEP;
    if (batch_submit(self->batch, pace, &err) != FARM_OK) {
        raise_error(&err);
        return -1;
    }
    self->pending = kind;
    return 0;
}

static PyObject *no_results(const struct batch_object *self)
{
    (void)self;
    return Py_NewRef(Py_None);
}

static PyObject *collect(struct batch_object *self, double timeout, result_converter *convert)
{
    struct collected collected;
    struct wait wait;
    collected.convert = convert;
    wait_begin_collect(&wait, self);
    collected.status = batch_collect_all(self->batch, timeout, &collected.err);
    return collect_deliver(self, &wait, &collected);
}

static PyObject *collect_started(struct batch_object *self, enum pending kind, PyObject *seconds,
                                 result_converter *convert)
{
    double timeout;
    if (!PyArg_Parse(seconds, "d", &timeout) || check_started(self, kind) < 0)
        return NULL;
    return collect(self, timeout, convert);
}

static PyObject *wait_open(struct batch_object *self, PyObject *unused)
{
    (void)unused;
    if (check_started(self, PENDING_OPEN) < 0)
        return NULL;
    struct collected collected;
    struct wait wait;
    collected.convert = no_results;
    wait_begin_collect(&wait, self);
    collected.status = batch_collect_open(self->batch, FARMER_FOREVER, &collected.err);
    PyObject *result = collect_deliver(self, &wait, &collected);
    if (result)
        self->observation_space = farmer_batch_observation_space(self->batch);
    else
        self->closing = true;
    return result;
}

static int submit_step(struct batch_object *self, PyObject *actions)
{
    if (check_can_start(self, PENDING_STEP) < 0 || stage_actions(self, all_rows(self), actions) < 0)
        return -1;
    return submit(self, PENDING_STEP);
}

/* `arguments` is (timeout) or (timeout, out). */
static PyObject *collect_observed(struct batch_object *self, enum pending kind, PyObject *arguments,
                                  result_converter *convert)
{
    PyObject *seconds, *out = Py_None;
    if (!PyArg_UnpackTuple(arguments, "wait", 1, 2, &seconds, &out) ||
        observations_direct(self, out, all_rows(self)) < 0)
        return NULL;
    return collect_started(self, kind, seconds, convert);
}

static PyObject *check_out(struct batch_object *self, PyObject *out)
{
    return observations_direct(self, out, all_rows(self)) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *step(struct batch_object *self, PyObject *arguments)
{
    PyObject *actions, *out = Py_None;
    if (!PyArg_UnpackTuple(arguments, "step", 1, 2, &actions, &out) ||
        observations_direct(self, out, all_rows(self)) < 0 || submit_step(self, actions) < 0)
        return NULL;
    return collect(self, FARMER_FOREVER, results_of_step);
}

static PyObject *start_step(struct batch_object *self, PyObject *actions)
{
    return submit_step(self, actions) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *wait_step(struct batch_object *self, PyObject *arguments)
{
    return collect_observed(self, PENDING_STEP, arguments, results_of_step);
}

/* `arguments` is (envs, a value for each). */
static PyObject *start(struct batch_object *self, enum pending kind, enum op op,
                       PyObject *arguments)
{
    PyObject *envs, *values;
    if (!PyArg_ParseTuple(arguments, "OO", &envs, &values) || check_can_start(self, kind) < 0 ||
        choose(self, envs) < 0)
        return NULL;
    int staged = op == OP_STEP ? stage_actions(self, chosen_rows(self), values)
                               : stage_arguments(self, chosen_rows(self), op, values);
    return staged < 0 || submit(self, kind) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *start_reset(struct batch_object *self, PyObject *arguments)
{
    return start(self, PENDING_RESET, OP_RESET, arguments);
}

/* It is waited for as a reset is. */
static PyObject *start_restore(struct batch_object *self, PyObject *arguments)
{
    return start(self, PENDING_RESET, OP_RESTORE, arguments);
}

static PyObject *wait_reset(struct batch_object *self, PyObject *arguments)
{
    return collect_observed(self, PENDING_RESET, arguments, results_of_reset);
}

static PyObject *start_call(struct batch_object *self, PyObject *arguments)
{
    return start(self, PENDING_CALL, OP_CALL, arguments);
}

static PyObject *wait_call(struct batch_object *self, PyObject *timeout)
{
    return collect_started(self, PENDING_CALL, timeout, results_of_call);
}

static PyObject *send_steps(struct batch_object *self, PyObject *arguments)
{
    PyObject *result = start(self, PENDING_SEND, OP_STEP, arguments);
    if (result && batch_pending(self->batch) == 0)
        self->pending = PENDING_NONE;
    return result;
}

static PyObject *receive_steps(struct batch_object *self, PyObject *arguments)
{
    PyObject *size, *out = Py_None;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "Od|O", &size, &timeout, &out) ||
        check_started(self, PENDING_SEND) < 0)
        return NULL;
    Py_ssize_t sent = (Py_ssize_t)batch_pending(self->batch);
    Py_ssize_t count = size == Py_None ? sent : PyNumber_AsSsize_t(size, NULL);
    if (count < 1 || count > sent)
        return PyErr_Occurred() ? NULL : raise_made_by("wrong_batch_size", "(On)", size, sent);
    if (observations_direct(self, out, (struct rows){self->all_envs, (size_t)count}) < 0)
        return NULL;

    struct collected collected;
    struct wait wait;
    collected.convert = results_of_recv;
    self->chosen_count = (size_t)count;
    wait_begin(&wait, self->owner, &self->closing);
    collected.status =
        batch_collect_first(self->batch, self->chosen, self->chosen_count, timeout, &collected.err);
    return collect_deliver(self, &wait, &collected);
}

static PyObject *receive_chosen(struct batch_object *self, PyObject *arguments)
{
    PyObject *envs, *out = Py_None;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "Od|O", &envs, &timeout, &out) ||
        check_started(self, PENDING_SEND) < 0 || choose(self, envs) < 0 ||
        observations_direct(self, out, chosen_rows(self)) < 0)
        return NULL;

    struct collected collected;
    struct wait wait;
    collected.convert = results_of_recv;
    wait_begin(&wait, self->owner, &self->closing);
    collected.status = batch_collect_chosen(self->batch, self->chosen, self->chosen_count, timeout,
                                            &collected.err);
    return collect_deliver(self, &wait, &collected);
}

static PyObject *start_clone(struct batch_object *self, PyObject *arguments)
{
    if (check_can_start(self, PENDING_CLONE) < 0 || clones_start(self, arguments) < 0)
        return NULL;
    self->pending = PENDING_CLONE;
    return Py_NewRef(Py_None);
}

static PyObject *wait_clone(struct batch_object *self, PyObject *unused)
{
    (void)unused;
    if (check_started(self, PENDING_CLONE) < 0)
        return NULL;
    self->pending = PENDING_NONE;
    return clones_collect(self);
}

static PyObject *drain(struct batch_object *self, PyObject *unused)
{
    (void)unused;
    drop_clone(self);
    if (self->pending == PENDING_NONE)
        return Py_NewRef(Py_None);
    struct collected collected;
    struct wait wait;
    collected.convert = no_results;
    wait_begin_collect(&wait, self);
    collected.status = batch_drain(self->batch, &collected.err);
    return collect_deliver(self, &wait, &collected);
}

static PyObject *settle(struct batch_object *self, PyObject *timeout)
{
    drop_clone(self);
    if (self->pending == PENDING_NONE)
        return Py_NewRef(Py_None);
    return collect_started(self, self->pending, timeout, no_results);
}

static PyObject *stack_with(struct batch_object *self, PyObject *function)
{
    PyObject *old = self->stack;
    self->stack = Py_NewRef(function);
    Py_XDECREF(old);
    return Py_NewRef(Py_None);
}

static PyObject *description(struct batch_object *self, PyObject *number)
{
    size_t index;
    if (read_index(self, number, &index) < 0)
        return NULL;
    return codec_unpack(batch_description(self->batch, index), self->pickles);
}

static PyObject *snapshot(struct batch_object *self, PyObject *number)
{
    size_t index;
    return read_index(self, number, &index) < 0 ? NULL : snapshot_of_env(self, index);
}

static PyObject *farm(struct batch_object *self, PyObject *number)
{
    size_t index;
    if (read_index(self, number, &index) < 0)
        return NULL;
    return PyUnicode_DecodeFSDefault(farmer_batch_farm(self->batch, index));
}

/* Trainers log these from other threads and after closing, so it refuses nobody. */
static PyObject *method_fault_counts(struct batch_object *self, PyObject *unused)
{
    (void)unused;
    if (!self->in_use)
        note_counts(self);
    PyObject *counts = PyDict_New();
    for (size_t i = 0; counts && i < FAULT_COUNTS; i++) {
        PyObject *count = PyLong_FromUnsignedLongLong(self->counts[i]);
        if (!count || PyDict_SetItemString(counts, count_names[i], count) < 0)
            Py_CLEAR(counts);
        Py_XDECREF(count);
    }
    return counts;
}

/* This too refuses nobody. The GIL keeps the batch from being released meanwhile. */
static PyObject *method_stats(struct batch_object *self, PyObject *unused)
{
    (void)unused;
    note_stats(self);
    struct stats stats = self->last_stats; /* Making the dict may let another thread in. */
    return stats_as_dict(&stats);
}

static PyObject *method_close(struct batch_object *self, PyObject *unused)
{
    (void)unused;
    self->closing = true;
    if (!self->in_use)
        release(self);
    else if (self->owner->farmer)
        farmer_recheck_waits(self->owner->farmer);
    return log_flush() < 0 ? NULL : Py_NewRef(Py_None);
}

/* This is an attribute and not a method because Python runs signal handlers after every call, and
 * an exception from one would then replace an env's failure on its way to the trainer. */
static int set_results_lost(struct batch_object *self, PyObject *value, void *unused)
{
    (void)unused;
    if (value == Py_True && self->batch && self->receiver == PyThread_get_thread_ident()) {
        self->receiver = 0;
        collect_undo(self);
    }
    return 0;
}

static PyObject *get_pending(struct batch_object *self, void *unused)
{
    (void)unused;
    return PyUnicode_FromString(pending_names[self->pending]);
}

static PyGetSetDef attributes[] = {
    {"pending", (getter)get_pending, NULL, NULL, NULL},
    {"results_lost", NULL, (setter)set_results_lost, NULL, NULL},
    {0},
};

#define EXCLUSIVE_METHODS(X)                                                                       \
    X(wait_open, METH_NOARGS)                                                                      \
    X(check_out, METH_O)                                                                           \
    X(step, METH_VARARGS)                                                                          \
    X(start_step, METH_O)                                                                          \
    X(wait_step, METH_VARARGS)                                                                     \
    X(start_reset, METH_VARARGS)                                                                   \
    X(start_restore, METH_VARARGS)                                                                 \
    X(start_clone, METH_VARARGS)                                                                   \
    X(wait_clone, METH_NOARGS)                                                                     \
    X(snapshot, METH_O)                                                                            \
    X(wait_reset, METH_VARARGS)                                                                    \
    X(start_call, METH_VARARGS)                                                                    \
    X(wait_call, METH_O)                                                                           \
    X(send_steps, METH_VARARGS)                                                                    \
    X(receive_steps, METH_VARARGS)                                                                 \
    X(receive_chosen, METH_VARARGS)                                                                \
    X(drain, METH_NOARGS)                                                                          \
    X(settle, METH_O)                                                                              \
    X(stack_with, METH_O)                                                                          \
    X(description, METH_O)                                                                         \
    X(farm, METH_O)

#define DEFINE_METHOD(name, flags)                                                                 \
    static PyObject *method_##name(PyObject *self, PyObject *argument)                             \
    {                                                                                              \
        return run_exclusively((struct batch_object *)self, name, argument);                       \
    }
EXCLUSIVE_METHODS(DEFINE_METHOD)

#define LIST_METHOD(name, flags) {#name, method_##name, flags, NULL},
static PyMethodDef methods[] = {
    {"close", (PyCFunction)method_close, METH_NOARGS, NULL},
    {"fault_counts", (PyCFunction)method_fault_counts, METH_NOARGS, NULL},
    {"stats", (PyCFunction)method_stats, METH_NOARGS, NULL},
    EXCLUSIVE_METHODS(LIST_METHOD){0},
};

static void batch_dealloc(struct batch_object *self)
{
    release(self);
    Py_XDECREF(self->stack);
    PyMem_Free(self->all_envs);
    PyMem_Free(self->chosen);
    PyMem_Free(self->warned_of_cast);
    if (self->reward_form)
        Py_XDECREF(self->reward_form->zero);
    PyMem_Free(self->reward_form);
    PyObject_Free(self);
    Py_DECREF(batch_type);
}

PyObject *batch_object_new(struct farmer_object *owner, struct farmer_batch *batch,
                           enum front front, bool pickles)
{
    struct batch_object *self = (struct batch_object *)PyType_GenericAlloc(batch_type, 0);
    if (!self) {
        farmer_batch_release(batch);
        return NULL;
    }
    self->batch = batch;
    self->owner = (struct farmer_object *)Py_NewRef((PyObject *)owner);
    self->observation_space = farmer_batch_observation_space(batch);
    self->count = farmer_batch_count(batch);
    self->front = front;
    self->pickles = pickles;
    if (front == FRONT_SB3)
        batch_stats_keep_lock_step(batch);
    self->all_envs = PyMem_Calloc(self->count, sizeof *self->all_envs);
    self->warned_of_cast = PyMem_Calloc(1, sizeof(bool));
    self->reward_form = PyMem_Calloc(1, sizeof *self->reward_form);
    self->chosen = PyMem_Calloc(self->count, sizeof *self->chosen);
    if (!self->all_envs || !self->warned_of_cast || !self->reward_form || !self->chosen) {
        Py_DECREF((PyObject *)self);
        return PyErr_NoMemory();
    }
    for (size_t i = 0; i < self->count; i++)
        self->all_envs[i] = i;
    return (PyObject *)self;
}

struct farmer_batch *batch_object_borrow(PyObject *object)
{
    const struct batch_object *self = (const struct batch_object *)object;

    if (!Py_IS_TYPE(object, batch_type))
        PyErr_SetString(PyExc_TypeError, "a Batch is needed");
    else if (self->closing || self->in_use)
        raise_made_by(self->closing ? "closed" : "in_use", "()");
    else
        return self->batch;
    return NULL;
}

int batch_object_init(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, batch_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, attributes}, {0}};
    static PyType_Spec spec = {
        .name = "envfarm._client.Batch",
        .basicsize = sizeof(struct batch_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    batch_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return batch_type ? PyModule_AddType(module, batch_type) : -1;
}
