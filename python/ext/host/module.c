/* envfarm._host: the life cycle of a worker, as envfarm._worker drives it. _host.pyi has the types.
 */
#include "python/ext/host/gymnasium.h"

#include "python/ext/host/heap.h"
#include "python/ext/host/state_digest.h"
#include "worker/worker.h"

static PyObject *module_begin(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return PyBool_FromLong(worker_begin());
}

static PyObject *module_begin_inherited(PyObject *module, PyObject *args)
{
    int reseeds, channel, lifeline, arena, output;

    (void)module;
    if (!PyArg_ParseTuple(args, "piiii", &reseeds, &channel, &lifeline, &arena, &output))
        return NULL;
    return PyBool_FromLong(worker_begin_inherited(reseeds, channel, lifeline, arena, output));
}

static PyObject *module_map_shared_data(PyObject *module, PyObject *unused)
{
    void *data;
    size_t size;

    (void)module;
    (void)unused;
    if (!worker_map_shared_data(&data, &size))
        return PyErr_SetFromErrno(PyExc_OSError);
    return size ? PyMemoryView_FromMemory(data, (Py_ssize_t)size, PyBUF_WRITE) : Py_NewRef(Py_None);
}

/* At least one bytes object, as C strings with a NULL after them. The caller frees the array. */
static char **borrow_words(PyObject *words)
{
    Py_ssize_t count = PyTuple_Size(words);

    if (count < 1) {
        PyErr_SetString(PyExc_TypeError, "at least one argument is needed");
        return NULL;
    }
    char **texts = (char **)must_allocate((size_t)count + 1, sizeof *texts);
    for (Py_ssize_t i = 0; i < count; i++) {
        texts[i] = PyBytes_AsString(PyTuple_GetItem(words, i));
        if (!texts[i]) {
            free((void *)texts);
            return NULL;
        }
    }
    return texts;
}

static PyObject *module_note_code(PyObject *module, PyObject *words)
{
    char **texts = borrow_words(words);

    (void)module;
    if (!texts)
        return NULL;
    worker_note_code(texts[0], (const char *const *)texts + 1, (size_t)PyTuple_Size(words) - 1);
    free((void *)texts);
    return Py_NewRef(Py_None);
}

static void before_fork(void)
{
    heap_prepare_for_forks(true);
    PyOS_BeforeFork();
}

/* A trainer calls this before it forks, since filling the holes in the fork would copy them. */
static PyObject *module_prepare_heap(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    heap_prepare_for_forks(false);
    return Py_NewRef(Py_None);
}

static PyObject *module_become(PyObject *module, PyObject *words)
{
    static const struct fork_hooks hooks = {before_fork, PyOS_AfterFork_Parent,
                                            PyOS_AfterFork_Child};
    char **argv = borrow_words(words);

    (void)module;
    if (!argv)
        return NULL;
    worker_become(&hooks, argv);
    free((void *)argv);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* An inline env runs in the trainer, whose global generators are not the env's to restore. */
static bool is_worker;

static PyObject *module_serve(PyObject *module, PyObject *args)
{
    PyObject *source;
    int pickles;

    (void)module;
    is_worker = true;
    return PyArg_ParseTuple(args, "Op", &source, &pickles) ? gymnasium_serve(source, pickles)
                                                           : NULL;
}

static PyObject *module_open_inline(PyObject *module, PyObject *source)
{
    (void)module;
    return gymnasium_open_inline(source);
}

static PyObject *module_slot(PyObject *module, PyObject *unused)
{
    size_t slot;

    (void)module;
    (void)unused;
    return worker_slot(&slot) ? PyLong_FromSize_t(slot) : Py_NewRef(Py_None);
}

static PyObject *module_is_alone(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return is_worker ? PyBool_FromLong(worker_is_alone()) : Py_NewRef(Py_None);
}

static PyObject *module_ports(PyObject *module, PyObject *unused)
{
    struct farm_error err;
    uint16_t first;

    (void)module;
    (void)unused;
    if (worker_ports(&first, &err) != FARM_OK)
        return PyErr_Format(PyExc_OSError, "%s", err.message);
    return Py_BuildValue("ii", (int)first, WORKER_PORT_COUNT);
}

static PyObject *module_confine_wants_paths(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return PyBool_FromLong(confine_wants_paths());
}

static PyObject *module_confine_allow(PyObject *module, PyObject *args)
{
    const char *path;
    int only_listing;

    (void)module;
    if (!PyArg_ParseTuple(args, "yp", &path, &only_listing))
        return NULL;
    confine_allow(path, only_listing ? PATH_LIST : PATH_READ);
    return Py_NewRef(Py_None);
}

static PyObject *module_confine_scratch(PyObject *module, PyObject *unused)
{
    const char *scratch = confine_scratch();

    (void)module;
    (void)unused;
    return scratch ? PyUnicode_DecodeFSDefault(scratch) : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"begin", module_begin, METH_NOARGS, NULL},
    {"begin_inherited", module_begin_inherited, METH_VARARGS, NULL},
    {"map_shared_data", module_map_shared_data, METH_NOARGS, NULL},
    {"become", module_become, METH_VARARGS, NULL},
    {"prepare_heap", module_prepare_heap, METH_NOARGS, NULL},
    {"serve", module_serve, METH_VARARGS, NULL},
    {"open_inline", module_open_inline, METH_O, NULL},
    {"slot", module_slot, METH_NOARGS, NULL},
    {"is_alone", module_is_alone, METH_NOARGS, NULL},
    {"ports", module_ports, METH_NOARGS, NULL},
    {"confine_wants_paths", module_confine_wants_paths, METH_NOARGS, NULL},
    {"confine_allow", module_confine_allow, METH_VARARGS, NULL},
    {"confine_scratch", module_confine_scratch, METH_NOARGS, NULL},
    {"note_code", module_note_code, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "envfarm._host",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__host(void)
{
    PyObject *module = codec_init() == 0 ? PyModule_Create(&definition) : NULL;

    if (module && (codec_add_functions(module) < 0 || state_digest_add_functions(module) < 0 ||
                   PyModule_AddIntConstant(module, "REFUSED", FARM_EINVAL) < 0 ||
                   PyModule_AddIntConstant(module, "RAISED", FARM_EENV) < 0 ||
                   PyModule_AddIntConstant(module, "INTERRUPTED", FARM_EINTERRUPTED) < 0 ||
                   PyModule_AddIntConstant(module, "FAULT", FARM_EFAULT) < 0 ||
                   PyModule_AddStringConstant(module, "VERSION", FARMER_VERSION) < 0))
        Py_CLEAR(module);
    return module;
}
