/* Threads that work in the background. */
#ifndef COMMON_BASE_THREAD_H
#define COMMON_BASE_THREAD_H

#include <pthread.h>

#include "common/base/error.h"

/* The thread has every signal blocked, so that the program's own threads get them. */
FARM_MUST_CHECK enum farm_status thread_start(pthread_t *thread, const char *name,
                                              void *(*run)(void *), void *context,
                                              struct farm_error *err);

#endif
