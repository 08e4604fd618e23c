#include "common/base/thread.h"

#include <signal.h>

enum farm_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *context, struct farm_error *err)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return farm_fail(err, FARM_ESYSTEM, "cannot start a thread: %s", error_text(failure));
    pthread_setname_np(*thread, name);
    return FARM_OK;
}
