/* The Farmer type. Its batches hold references to it, so it is collected after them. */
#include "python/ext/client/client.h"

#include <unistd.h>

#include "common/config/native_env.h"
#include "farmer/net/blocking.h"
#include "farmer/net/private_farm_api.h"
#include "farmer/open.h"
#include "farmer/private_farm_plan.h"

#define CLOSE_WAIT_MS 500    /* Waits notice a close within 100 ms. */
#define MAX_CONTEXT_DEPTH 64 /* A program can link exceptions in a circle. */

static PyTypeObject *farmer_type;
static struct farmer_object *open_farmers;

/* Whether `exception`, which may be NULL, is a KeyboardInterrupt or arose in handling one. */
static bool comes_of_ctrl_c(PyObject *exception)
{
    for (int depth = 0; exception && depth < MAX_CONTEXT_DEPTH; depth++) {
        if (!PyExceptionInstance_Check(exception))
            return false;
        if (PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt))
            return true;
        exception = PyException_GetContext(exception);
        Py_XDECREF(exception); /* The exception before it keeps it alive. */
    }
    return false;
}

/* A Ctrl-C that has landed outside the library shows only as an exception. */
static void note_ctrl_c(struct farmer *farmer, PyObject *exception)
{
    if (comes_of_ctrl_c(exception))
        farmer->interrupted = true;
}

/* The library's farmer, for the caller to close. NULL if that has been done. */
static struct farmer *detach(struct farmer_object *self)
{
    struct farmer *farmer = self->farmer;
    if (!farmer)
        return NULL;
    PyObject *handled = PyErr_GetHandledException();
    note_ctrl_c(farmer, handled);
    Py_XDECREF(handled);
    self->farmer = NULL;
    struct farmer_object **link = &open_farmers;
    while (*link != self)
        link = &(*link)->next_open;
    *link = self->next_open;
    return farmer;
}

/* For where nothing can be raised, so signals wait. */
static void close_now(struct farmer_object *self)
{
    struct farmer *farmer = detach(self);
    PyThreadState *thread = PyEval_SaveThread();
    farmer_close(farmer);
    PyEval_RestoreThread(thread);
}

void farmer_object_enter(struct farmer_object *self)
{
    self->users++;
}

void farmer_object_leave(struct farmer_object *self)
{
    if (--self->users == 0 && self->closing && !self->awaited)
        close_now(self);
}

/* The wait is bounded because a user may be below us on this stack, under a signal handler. */
static int close_when_unused(struct farmer_object *self)
{
    if (self->closing && self->users)
        return 0;
    self->closing = true;
    self->awaited = true;
    if (self->users)
        farmer_recheck_waits(self->farmer);
    for (int ms = 0; self->users && self->process == getpid() && ms < CLOSE_WAIT_MS; ms++) {
        PyThreadState *thread = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(thread);
    }
    self->awaited = false;
    if (self->users)
        return 0;

    struct farmer *farmer = detach(self);
    struct wait wait;
    wait_begin(&wait, NULL, NULL);
    farmer_close(farmer);
    return wait_end(&wait);
}

static PyObject *method_close(struct farmer_object *self, PyObject *arguments)
{
    int abort_private = 0;
    if (!PyArg_ParseTuple(arguments, "|p", &abort_private))
        return NULL;
    if (abort_private && self->farmer && self->process == getpid())
        farmer_abort_private(self->farmer);
    return close_when_unused(self) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *method_reload(struct farmer_object *self, PyObject *unused)
{
    (void)unused;
    if (self->closing)
        return raise_made_by("farmer_closed", "()");
    struct farm_error err;
    struct wait wait;
    wait_begin(&wait, self, NULL);
    enum farm_status status = farmer_reload(self->farmer, &err);
    if (wait_end(&wait) < 0)
        return NULL;
    return status == FARM_OK ? Py_NewRef(Py_None) : raise_error(&err);
}

/* Zeroed room for an element for each item of a tuple, and one more. Free it with PyMem_Free(). */
static void *allocate_for(PyObject *tuple, size_t size)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    void *memory = count < 0 ? NULL : PyMem_Calloc((size_t)count + 1, size);
    if (!memory && count >= 0)
        PyErr_NoMemory();
    return memory;
}

/* These three are "O&" converters from tuples, whose items they borrow. */

int to_texts(PyObject *tuple, const char ***out)
{
    const char **texts = *out = (const char **)allocate_for(tuple, sizeof *texts);
    for (Py_ssize_t i = 0; texts && i < PyTuple_Size(tuple); i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &texts[i]))
            return 0;
    return texts != NULL;
}

static int to_options(PyObject *tuple, struct farmer_option **out)
{
    struct farmer_option *options = *out = allocate_for(tuple, sizeof *options);
    for (Py_ssize_t i = 0; options && i < PyTuple_Size(tuple); i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "sy", &options[i].name, &options[i].value))
            return 0;
    return options != NULL;
}

static int to_codes(PyObject *tuple, struct span **out)
{
    if (tuple == Py_None)
        return 1;
    struct span *codes = *out = allocate_for(tuple, sizeof *codes);
    for (Py_ssize_t i = 0; codes && i < PyTuple_Size(tuple); i++) {
        char *data;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &data, &size) < 0)
            return 0;
        codes[i] = (struct span){(const uint8_t *)data, (size_t)size};
    }
    return codes != NULL;
}

/* An envfarm._trainer.options.Request, whose items it borrows. It starts as all zeroes. */
struct request {
    struct batch_request batch;
    int front;
    struct farmer_option *options;
    struct span *codes;
};

/* An "O&" converter. The request is to be freed either way. */
static int to_request(PyObject *tuple, struct request *out)
{
    struct batch_request *batch = &out->batch;
    PyObject *codes;
    const char *kwargs;
    Py_ssize_t count, kwargs_size;

    if (!PyArg_ParseTuple(tuple, "sndiO&y#OziO&", &batch->env, &count, &batch->timeout, &out->front,
                          to_options, &out->options, &kwargs, &kwargs_size, &codes,
                          &batch->shared_data_name, &batch->shared_data_fd, to_project,
                          &batch->project) ||
        !to_codes(codes, &out->codes))
        return 0;
    batch->count = (size_t)(out->codes ? PyTuple_Size(codes) : count);
    batch->single = out->front == FRONT_SINGLE;
    batch->shards = out->front == FRONT_SHARDS;
    batch->options = out->options;
    batch->kwargs = (struct span){(const uint8_t *)kwargs, (size_t)kwargs_size};
    batch->codes = out->codes;
    return 1;
}

static void request_free(struct request *request)
{
    PyMem_Free(request->options);
    PyMem_Free(request->codes);
}

static PyObject *lease(struct farmer_object *self, const struct batch_request *request,
                       enum front front)
{
    if (self->closing)
        return raise_made_by("farmer_closed", "()");

    struct farmer_batch *batch = NULL;
    struct buffer details = {0};
    struct farm_error err;
    struct wait wait;
    wait_begin(&wait, self, NULL);
    enum farm_status status = batch_open(self->farmer, request, &batch, &details, &err);

    PyObject *result = NULL;
    bool pickles = request->codes != NULL;
    if (wait_end(&wait) < 0)
        farmer_batch_release(status == FARM_OK ? batch : NULL);
    else if (status == FARM_OK)
        result = batch_object_new(self, batch, front, pickles);
    else
        raise_exception(exception_of_failure(&err, buffer_span(&details), -1, pickles));
    buffer_free(&details);
    return result;
}

static PyObject *method_lease(struct farmer_object *self, PyObject *tuple)
{
    struct request request = {0};
    PyObject *result =
        to_request(tuple, &request) ? lease(self, &request.batch, (enum front)request.front) : NULL;
    request_free(&request);
    return result;
}

static PyObject *begin_lease(struct farmer_object *self, const struct request *request)
{
    struct farmer_batch *batch;
    struct farm_error err;

    if (self->closing)
        return raise_made_by("farmer_closed", "()");
    if (batch_begin(self->farmer, &request->batch, NULL, &batch, &err) != FARM_OK)
        return raise_error(&err);
    PyObject *result =
        batch_object_new(self, batch, (enum front)request->front, request->codes != NULL);
    if (result)
        ((struct batch_object *)result)->pending = PENDING_OPEN;
    return result;
}

static PyObject *method_begin_lease(struct farmer_object *self, PyObject *tuple)
{
    struct request request = {0};
    PyObject *result = to_request(tuple, &request) ? begin_lease(self, &request) : NULL;
    request_free(&request);
    return result;
}

static PyObject *method_completions(struct farmer_object *self, PyObject *unused)
{
    (void)unused;
    return self->closing ? raise_made_by("farmer_closed", "()")
                         : completions_object_new(self->farmer);
}

static PyObject *ask(struct farmer_object *self, const char *topic,
                     const struct farmer_option *options)
{
    if (self->closing)
        return raise_made_by("farmer_closed", "()");

    char *json;
    struct farm_error err;
    struct wait wait;
    wait_begin(&wait, self, NULL);
    enum farm_status status = farmer_ask(self->farmer, topic, options, &json, &err);

    PyObject *result = NULL;
    if (wait_end(&wait) == 0)
        result = status == FARM_OK ? PyUnicode_FromString(json) : raise_error(&err);
    free(json);
    return result;
}

static PyObject *method_ask(struct farmer_object *self, PyObject *arguments)
{
    const char *topic;
    struct farmer_option *options = NULL;
    PyObject *result = NULL;
    if (PyArg_ParseTuple(arguments, "sO&", &topic, to_options, &options))
        result = ask(self, topic, options);
    PyMem_Free(options);
    return result;
}

static void farmer_dealloc(struct farmer_object *self)
{
    close_now(self);
    PyObject_Free(self);
    Py_DECREF(farmer_type);
}

/* Takes over `farmer`, on failure too. */
static PyObject *wrap(struct farmer *farmer, int least_level)
{
    struct farmer_object *self = (struct farmer_object *)PyType_GenericAlloc(farmer_type, 0);
    if (!self) {
        farmer_close(farmer);
        return NULL;
    }
    waiting_set_hooks(farmer, (enum farmer_log_level)least_level);
    self->farmer = farmer;
    self->process = getpid();
    self->next_open = open_farmers;
    open_farmers = self;
    return (PyObject *)self;
}

static PyObject *open_listed(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *list, *result = NULL;
    const char *text = NULL;
    struct farmer_option *options = NULL;
    int level;
    if (PyArg_ParseTuple(arguments, "OO&i", &list, to_options, &options, &level) &&
        (list == Py_None || PyArg_Parse(list, "y", &text))) {
        struct farmer *farmer;
        struct farm_error err;
        struct wait wait;
        wait_begin(&wait, NULL, NULL);
        enum farm_status status =
            farmer_open_interruptibly(text, options, waiting_should_interrupt, &farmer, &err);
        if (wait_end(&wait) < 0)
            farmer_close(farmer);
        else
            result = status == FARM_OK ? wrap(farmer, level) : raise_error(&err);
    }
    PyMem_Free(options);
    return result;
}

static void run_template(void *function, int channel, int lifeline, int arena, int output)
{
    PyOS_AfterFork_Child();
    Py_XDECREF(PyObject_CallFunction(function, "iiii", channel, lifeline, arena, output));
}

static PyObject *open_private(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *result = NULL;
    struct request request = {0};
    const char *program, *python, **preload = NULL, **environment = NULL;
    PyObject *inheritor;
    int exec_workers, level;
    if (PyArg_ParseTuple(arguments, "O&yyO&O&pOi", to_request, &request, &program, &python,
                         to_texts, &preload, to_texts, &environment, &exec_workers, &inheritor,
                         &level)) {
        struct trainer_fork hooks = {PyOS_BeforeFork, PyOS_AfterFork_Parent, run_template,
                                     inheritor};
        struct private_farm_setup setup = {program,      python,
                                           preload,      environment,
                                           exec_workers, inheritor == Py_None ? NULL : &hooks};
        struct farmer *farmer;
        struct farm_error err;
        enum farm_status status = farmer_open_for_batch(&request.batch, &setup, &farmer, &err);
        result = status == FARM_OK ? wrap(farmer, level) : raise_error(&err);
    }
    request_free(&request);
    PyMem_Free((void *)preload);
    PyMem_Free((void *)environment);
    return result;
}

static PyObject *open_local(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *result = NULL;
    struct farmer_option *options = NULL;
    struct private_farm_setup setup = {0};
    const char **environment = NULL;
    int level;
    if (PyArg_ParseTuple(arguments, "O&yyO&i", to_options, &options, &setup.program, &setup.python,
                         to_texts, &environment, &level)) {
        struct farmer *farmer;
        struct farm_error err;
        setup.environment = environment;
        enum farm_status status = farmer_open_local_with(options, &setup, &farmer, &err);
        result = status == FARM_OK ? wrap(farmer, level) : raise_error(&err);
    }
    PyMem_Free(options);
    PyMem_Free((void *)environment);
    return result;
}

static PyObject *is_native(PyObject *module, PyObject *name)
{
    (void)module;
    const char *source;
    return PyArg_Parse(name, "y", &source) ? PyBool_FromLong(native_env_matches(source)) : NULL;
}

static PyObject *open_inline(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    struct farmer *farmer;
    struct farm_error err;
    int level;
    struct inline_worker *worker = PyArg_ParseTuple(arguments, "Oi", &capsule, &level)
                                       ? PyCapsule_GetPointer(capsule, INLINE_WORKER_CAPSULE)
                                       : NULL;
    if (!worker)
        return NULL;
    return farmer_open_inline(worker, &farmer, &err) == FARM_OK ? wrap(farmer, level)
                                                                : raise_error(&err);
}

static PyObject *close_all(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    struct farmer_object *farmer = open_farmers;
    while (farmer) {
        if (farmer->closing) {
            farmer = farmer->next_open;
            continue;
        }
        note_ctrl_c(farmer->farmer, PySys_GetObject("last_value")); /* What went uncaught. */
        Py_INCREF((PyObject *)farmer);
        int result = close_when_unused(farmer);
        Py_DECREF((PyObject *)farmer);
        if (result < 0)
            return NULL;
        farmer = open_farmers; /* Other threads have run, and may have changed the list. */
    }
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"open_listed", open_listed, METH_VARARGS, NULL},
    {"open_private", open_private, METH_VARARGS, NULL},
    {"open_local", open_local, METH_VARARGS, NULL},
    {"is_native", is_native, METH_O, NULL},
    {"open_inline", open_inline, METH_VARARGS, NULL},
    {"close_all", close_all, METH_NOARGS, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"lease", (PyCFunction)method_lease, METH_O, NULL},
    {"begin_lease", (PyCFunction)method_begin_lease, METH_O, NULL},
    {"completions", (PyCFunction)method_completions, METH_NOARGS, NULL},
    {"ask", (PyCFunction)method_ask, METH_VARARGS, NULL},
    {"fetch", (PyCFunction)farmer_object_fetch, METH_VARARGS, NULL},
    {"reload", (PyCFunction)method_reload, METH_NOARGS, NULL},
    {"close", (PyCFunction)method_close, METH_VARARGS, NULL},
    {0},
};

int farmer_object_init(PyObject *module)
{
    static PyType_Slot slots[] = {{Py_tp_dealloc, farmer_dealloc}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {
        .name = "envfarm._client.Farmer",
        .basicsize = sizeof(struct farmer_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    farmer_type = (PyTypeObject *)PyType_FromSpec(&spec);
    if (!farmer_type || PyModule_AddType(module, farmer_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
