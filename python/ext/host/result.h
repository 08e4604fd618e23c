/* What an env's reset() and step() return, checked and then packed as worker/host.h asks. */
#ifndef PYTHON_EXT_HOST_RESULT_H
#define PYTHON_EXT_HOST_RESULT_H

#include "python/ext/codec.h"

#include "common/protocol/transition.h"

/* The objects are borrowed from the tuple that was read. */
struct result {
    PyObject *observation;
    double reward;
    PyObject *reward_array; /* Takes the place of `reward` if the env has several objectives. */
    enum reward_type reward_type;
    bool terminated;
    bool truncated;
    PyObject *info;
};

/* Each gives 0, or -1 with an exception that says what the env should have returned. */
int result_read_reset(PyObject *returned, struct result *result);
int result_read_step(PyObject *returned, struct result *result);

/* Appends five values. 0, or -1 with an exception that names what cannot travel. */
int result_pack(const struct result *result, const struct farmer_space *observation_space,
                bool pickles, struct buffer *out);

#endif
