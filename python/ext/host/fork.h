/* What the interpreter needs round the fork that makes a clone. See struct host. */
#ifndef PYTHON_EXT_HOST_FORK_H
#define PYTHON_EXT_HOST_FORK_H

#include <stdbool.h>

/* The first takes the GIL, and the second gives it back. */
void interpreter_before_fork(void);
void interpreter_after_fork(bool in_clone);

#endif
