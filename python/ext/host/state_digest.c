#include "python/ext/host/state_digest.h"

#include "python/ext/codec_private.h"

/* A value's cost is its bytes, and for each item about as many as are hashed in the same time. */
#define ITEM_COST 64
#define STAND_IN_COST 2048
/* A value that costs less is compared before every reset. */
#define SMALL_COST 65536
#define MAX_DEPTH 100
/* A record nests a value a few levels deeper, and must stay within VALUE_MAX_DEPTH. */
#define MAX_FLAT_DEPTH 8

struct walk {
    PyObject *stand_in; /* Gives built-in values in the place of any other. */
    PyObject *seen;     /* Those others by their addresses, or NULL before the first. */
    uint64_t hash;
    size_t cost, limit, depth;
    bool is_flat; /* The codec takes it as it is, and nothing else refers to a part of it. */
};

static int add_value(struct walk *walk, PyObject *value);

static void add_bytes(struct walk *walk, char kind, const void *data, size_t size)
{
    size_t room = walk->cost < walk->limit ? walk->limit - walk->cost : 0;

    walk->hash = span_hash((struct span){data, size < room ? size : room}, walk->hash + kind);
    walk->cost += size;
}

static void add_number(struct walk *walk, char kind, uint64_t number)
{
    add_bytes(walk, kind, &number, sizeof number);
}

static int add_other(struct walk *walk, PyObject *value)
{
    walk->is_flat = false;
    walk->cost += STAND_IN_COST;
    if (!walk->seen)
        walk->seen = PyDict_New();
    PyObject *address = walk->seen ? PyLong_FromVoidPtr(value) : NULL;
    int known = address ? PyDict_Contains(walk->seen, address) : -1;
    if (known == 0) /* Keeping the value keeps its address from being used again. */
        known = PyDict_SetItem(walk->seen, address, value);
    Py_XDECREF(address);
    if (known != 0)
        return known < 0 ? -1 : 0;

    PyObject *plain = PyObject_CallFunctionObjArgs(walk->stand_in, value, NULL);
    int result = plain ? add_value(walk, plain) : -1;
    Py_XDECREF(plain);
    return result;
}

static int add_int(struct walk *walk, PyObject *value)
{
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);

    if (!overflow) {
        add_number(walk, 'i', (uint64_t)number);
        return 0;
    }
    PyObject *digits = PyNumber_ToBase(value, 16);
    int result = digits ? add_value(walk, digits) : -1;
    Py_XDECREF(digits);
    return result;
}

static int add_text(struct walk *walk, PyObject *value)
{
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);

    if (!text) { /* It holds a lone surrogate. */
        PyErr_Clear();
        return add_other(walk, value);
    }
    add_bytes(walk, 's', text, (size_t)size);
    return 0;
}

static int add_array(struct walk *walk, PyObject *value)
{
    PyArrayObject *array = (PyArrayObject *)value;
    size_t size = (size_t)PyArray_NBYTES(array);
    enum farmer_dtype dtype;

    if (!codec_dtype(PyArray_DESCR(array), &dtype))
        return add_other(walk, value);
    add_number(walk, 'a', dtype);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        add_number(walk, 'a', (uint64_t)PyArray_DIM(array, axis));
    if (size > walk->limit && !PyArray_IS_C_CONTIGUOUS(array)) {
        walk->cost += size;
        return 0;
    }
    PyObject *ordered =
        PyArray_IS_C_CONTIGUOUS(array) ? Py_NewRef(value) : PyArray_NewCopy(array, NPY_CORDER);
    if (!ordered)
        return -1;
    add_bytes(walk, 'a', PyArray_DATA((PyArrayObject *)ordered), size);
    Py_DECREF(ordered);
    return 0;
}

static bool is_mutable(PyObject *value)
{
    return PyList_CheckExact(value) || PyDict_CheckExact(value) || PyArray_CheckExact(value);
}

/* `item` is borrowed. Only one that may run Python code is held, since the write to its count would
 * copy a page that a forked worker shares. */
static int add_item(struct walk *walk, PyObject *item)
{
    if (PyFloat_CheckExact(item) || PyLong_CheckExact(item))
        return add_value(walk, item);
    walk->is_flat &= !is_mutable(item) || Py_REFCNT(item) == 1;
    Py_INCREF(item);
    int result = add_value(walk, item);
    Py_DECREF(item);
    return result;
}

static bool goes_on(const struct walk *walk, int result)
{
    return result == 0 && walk->cost < walk->limit;
}

static int add_items(struct walk *walk, PyObject *items)
{
    bool is_list = PyList_CheckExact(items);
    int result = 0;

    add_number(walk, is_list ? 'l' : 't', (uint64_t)Py_SIZE(items));
    for (Py_ssize_t i = 0; i < Py_SIZE(items) && goes_on(walk, result); i++)
        result = add_item(walk, is_list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i));
    return result;
}

static int add_pairs(struct walk *walk, PyObject *dict)
{
    Py_ssize_t position = 0;
    PyObject *key, *value;
    int result = 0;

    add_number(walk, 'd', (uint64_t)PyDict_Size(dict));
    while (goes_on(walk, result) && PyDict_Next(dict, &position, &key, &value)) {
        Py_INCREF(key);
        result = add_item(walk, value) < 0 ? -1 : add_value(walk, key);
        Py_DECREF(key);
    }
    return result;
}

/* A set's order differs between processes, so its members' digests are summed. */
static int add_members(struct walk *walk, PyObject *set)
{
    PyObject *members = PySequence_List(set);
    uint64_t before = walk->hash, sum = 0;
    int result = members ? 0 : -1;

    walk->is_flat = false;
    for (Py_ssize_t i = 0; goes_on(walk, result) && i < PyList_Size(members); i++) {
        walk->hash = 0;
        result = add_value(walk, PyList_GetItem(members, i));
        sum += walk->hash;
    }
    walk->hash = before;
    add_number(walk, 'S', walk->cost < walk->limit ? sum : 0);
    Py_XDECREF(members);
    return result;
}

static int add_compound(struct walk *walk, PyObject *value)
{
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value))
        return add_items(walk, value);
    if (PyDict_CheckExact(value))
        return add_pairs(walk, value);
    if (PyAnySet_CheckExact(value))
        return add_members(walk, value);
    return PyArray_CheckExact(value) ? add_array(walk, value) : add_other(walk, value);
}

static int add_value(struct walk *walk, PyObject *value)
{
    enum farmer_dtype dtype;

    walk->cost += ITEM_COST;
    if (PyLong_CheckExact(value))
        return add_int(walk, value);
    if (PyUnicode_CheckExact(value))
        return add_text(walk, value);

    if (PyFloat_CheckExact(value)) {
        double number = PyFloat_AsDouble(value);
        add_bytes(walk, 'f', &number, sizeof number);
    } else if (value == Py_None || PyBool_Check(value)) {
        add_number(walk, value == Py_None ? 'n' : 'b', value == Py_True);
    } else if (PyBytes_CheckExact(value)) {
        add_bytes(walk, 'y', PyBytes_AsString(value), (size_t)PyBytes_Size(value));
    } else if (codec_scalar_dtype(value, &dtype)) {
        uint64_t element[2] = {0, dtype};
        PyArray_ScalarAsCtype(value, element);
        add_bytes(walk, 'e', element, sizeof element);
    } else if (walk->depth < MAX_DEPTH) {
        walk->is_flat &= walk->depth++ < MAX_FLAT_DEPTH;
        int result = add_compound(walk, value);
        walk->depth--;
        return result;
    }
    return 0;
}

static int walk_value(struct walk *walk, PyObject *value)
{
    walk->is_flat = true;
    int result = add_value(walk, value);

    Py_CLEAR(walk->seen);
    return result;
}

static PyObject *module_digest(PyObject *module, PyObject *args)
{
    struct walk walk = {0};
    PyObject *value;
    Py_ssize_t limit;

    (void)module;
    if (!PyArg_ParseTuple(args, "OOn", &value, &walk.stand_in, &limit))
        return NULL;
    walk.limit = (size_t)limit;
    if (walk_value(&walk, value) < 0)
        return NULL;
    return Py_BuildValue("KnO", (unsigned long long)walk.hash, (Py_ssize_t)walk.cost,
                         walk.is_flat ? Py_True : Py_False);
}

/* ---- Looking for changes ---- */

/* One object's attributes, and what is known of them. Everything is borrowed. */
struct watch {
    PyObject *key;
    PyObject *held;    /* Each attribute's first value, or a weak reference to that. */
    PyObject *digests; /* Of those whose contents are compared as well. */
    PyObject *skipped; /* A set of names. */
    PyObject *stand_in;
    PyObject *changes; /* The list that is being made. */
};

/* A new reference to what is held, which is None if a weak reference has died. */
static PyObject *follow(PyObject *held)
{
    return PyWeakref_CheckRefExact(held) ? PyObject_CallNoArgs(held) : Py_NewRef(held);
}

/* 1, 0, or -1 with an exception. */
static int has_changed(const struct watch *watch, PyObject *name, PyObject *value, PyObject *held)
{
    if (value != held) {
        PyObject *first = follow(held);
        bool is_same = first == value && value != Py_None;
        Py_XDECREF(first);
        if (!is_same)
            return first ? 1 : -1;
    }
    PyObject *digest = PyDict_GetItem(watch->digests, name);
    if (!digest)
        return 0;
    uint64_t before = PyLong_AsUnsignedLongLongMask(digest);
    struct walk walk = {.stand_in = watch->stand_in, .limit = SMALL_COST};
    return walk_value(&walk, value) < 0 ? -1 : walk.hash != before;
}

static int note_change(const struct watch *watch, PyObject *name)
{
    PyObject *change = PyTuple_Pack(2, watch->key, name);
    int result = change ? PyList_Append(watch->changes, change) : -1;

    Py_XDECREF(change);
    return result;
}

static int note_deletions(const struct watch *watch, PyObject *attributes)
{
    Py_ssize_t position = 0;
    PyObject *name;

    while (PyDict_Next(watch->held, &position, &name, NULL)) {
        if (!PyDict_GetItem(attributes, name) && note_change(watch, name) < 0)
            return -1;
    }
    return 0;
}

static int note_changes(const struct watch *watch, PyObject *attributes)
{
    Py_ssize_t position = 0, found = 0;
    PyObject *name, *value;
    int changed = 0;

    while (changed >= 0 && PyDict_Next(attributes, &position, &name, &value)) {
        PyObject *held = PyDict_GetItem(watch->held, name);
        found += held != NULL;
        Py_INCREF(name);
        Py_INCREF(value);
        changed = held ? has_changed(watch, name, value, held)
                       : PySet_Contains(watch->skipped, name) == 0;
        if (changed > 0)
            changed = note_change(watch, name);
        Py_DECREF(value);
        Py_DECREF(name);
    }
    if (changed < 0)
        return -1;
    return found < PyDict_Size(watch->held) ? note_deletions(watch, attributes) : 0;
}

static int look_at(struct watch *watch, PyObject *entry)
{
    PyObject *held_owner;

    if (!PyArg_ParseTuple(entry, "OOO!O!O!", &watch->key, &held_owner, &PyDict_Type, &watch->held,
                          &PyDict_Type, &watch->digests, &PySet_Type, &watch->skipped))
        return -1;
    PyObject *owner = follow(held_owner);
    if (owner == Py_None) {
        Py_DECREF(owner);
        return 0;
    }
    PyObject *attributes = owner ? PyObject_GenericGetDict(owner, NULL) : NULL;
    int result = attributes ? note_changes(watch, attributes) : -1;
    Py_XDECREF(attributes);
    Py_XDECREF(owner);
    return result;
}

static PyObject *module_changed_attributes(PyObject *module, PyObject *args)
{
    struct watch watch;
    PyObject *entries;

    (void)module;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &entries, &watch.stand_in))
        return NULL;
    watch.changes = PyList_New(0);
    for (Py_ssize_t i = 0; watch.changes && i < PyTuple_Size(entries); i++) {
        if (look_at(&watch, PyTuple_GetItem(entries, i)) < 0)
            Py_CLEAR(watch.changes);
    }
    return watch.changes;
}

int state_digest_add_functions(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"digest", module_digest, METH_VARARGS, NULL},
        {"changed_attributes", module_changed_attributes, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };

    if (PyModule_AddIntConstant(module, "SMALL", SMALL_COST) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
