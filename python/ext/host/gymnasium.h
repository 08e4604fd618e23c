/* The host of Gymnasium envs. Resets and steps go straight from C to the env. The rest goes through
 * an envfarm._worker.source.Source, and the envfarm._worker.hosted_env.HostedEnv that it makes for
 * each env. */
#ifndef PYTHON_EXT_HOST_GYMNASIUM_H
#define PYTHON_EXT_HOST_GYMNASIUM_H

#include "python/ext/codec.h"

/* Runs the worker loop, and holds the GIL only while an env is at work. Returns the exit status as
 * an int, or NULL with an exception. */
PyObject *gymnasium_serve(PyObject *source, bool pickles);
/* A capsule with a struct inline_worker, which whoever takes it must close. */
PyObject *gymnasium_open_inline(PyObject *source);

#endif
