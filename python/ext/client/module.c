#include "python/ext/client/client.h"

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "envfarm._client",
    .m_doc = "libfarmer for Python.",
    .m_size = -1,
};

static int add_constants(PyObject *module)
{
    if (PyModule_AddIntMacro(module, FRONT_SINGLE) < 0 ||
        PyModule_AddIntMacro(module, FRONT_GYMNASIUM) < 0 ||
        PyModule_AddIntMacro(module, FRONT_SB3) < 0 ||
        PyModule_AddIntMacro(module, FRONT_SHARDS) < 0 ||
        PyModule_AddIntMacro(module, FRONT_GAMES) < 0 ||
        PyModule_AddStringMacro(module, CODE_ENV_NAME) < 0)
        return -1;
    return PyModule_AddStringConstant(module, "VERSION", farmer_version());
}

PyMODINIT_FUNC PyInit__client(void)
{
    if (codec_init() < 0 || waiting_init() < 0)
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_constants(module) < 0 || codec_add_functions(module) < 0 ||
                   project_add_functions(module) < 0 || farmer_object_init(module) < 0 ||
                   batch_object_init(module) < 0 || completions_object_init(module) < 0 ||
                   snapshots_init(module) < 0))
        Py_CLEAR(module);
    return module;
}
