/* The Python codec's reading of a peer's values, in an embedded interpreter, with pickles refused.
 * The input is a space's description, which may be nil, then a value. */
#include "python/ext/codec.h"

#include "tests/fuzz/fuzz.h"

/* The interpreter keeps much for good. */
const char *__asan_default_options(void)
{
    return "detect_leaks=0:allocator_may_return_null=1";
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    setenv("PYTHONMALLOC", "malloc", 1); /* So that ASan knows where each object ends. */
    setenv("PYTHONWARNINGS", "ignore", 1);
    Py_InitializeEx(0);
    if (codec_init() < 0 || !PyImport_ImportModule("envfarm._codec.objects")) {
        PyErr_Print();
        exit(EXIT_FAILURE);
    }
    return 0;
}

static void expect_refusal(bool as_promised)
{
    if (!as_promised)
        PyErr_Print();
    INVARIANT(as_promised);
    PyErr_Clear();
}

static void unpack(const struct farmer_space *space, struct span packed)
{
    PyObject *value = codec_unpack_in_space(space, packed, false);
    struct buffer again = {0};

    if (!value) {
        expect_refusal(PyErr_ExceptionMatches(PyExc_ValueError));
        return;
    }
    INVARIANT(!PyErr_Occurred() && (!packed.size || is_one_value(packed)));
    if (codec_pack_in_space(space, value, false, &again) == 0)
        INVARIANT(is_one_value(buffer_span(&again)));
    else
        expect_refusal(PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_SystemError));
    buffer_free(&again);
    Py_DECREF(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader reader = reader_of((struct span){data, size});
    struct span description = read_value(&reader);
    struct farmer_space *space;
    struct farm_error err;

    accepted(space_parse(description, &space, &err), &err);
    unpack(space, reader.failed ? (struct span){data, size} : unread_of(&reader));
    space_free(space);
    return 0;
}
