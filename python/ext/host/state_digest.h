/* Digests of an env's attributes, which are taken before every reset to see what has changed. */
#ifndef PYTHON_EXT_HOST_STATE_DIGEST_H
#define PYTHON_EXT_HOST_STATE_DIGEST_H

#include "python/ext/codec.h"

/* Adds digest() and changed_attributes() to a module. _host.pyi has their contracts. 0 or -1. */
int state_digest_add_functions(PyObject *module);

#endif
