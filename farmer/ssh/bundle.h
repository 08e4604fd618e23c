/* This machine's envfarm, as it is sent to hosts. envfarm/_deploy/bundle.py makes it. */
#ifndef FARMER_SSH_BUNDLE_H
#define FARMER_SSH_BUNDLE_H

#include <limits.h>
#include <pthread.h>

#include "farmer/ssh/subprocess.h"

#define BUNDLE_WORD_SIZE 64

struct bundle {
    char name[BUNDLE_WORD_SIZE];   /* The release, and a hash of all that is sent. */
    char system[BUNDLE_WORD_SIZE]; /* As `uname -sm` gives it. */
    char python[PATH_MAX];
    char python_version[BUNDLE_WORD_SIZE]; /* As in "3.11". */
    char oldest_python[BUNDLE_WORD_SIZE];  /* That its extensions can run on. */
    char requirements[1024];               /* As pip takes them, with spaces between. */
    pthread_mutex_t packing;
    struct subprocess packed;
    bool is_packed;
};

/* Close it even after a failure. */
FARM_MUST_CHECK enum farm_status bundle_open(struct bundle *bundle, struct farm_error *err);
/* A compressed tar archive, which lasts as long as the bundle. The first thread to ask makes it. */
FARM_MUST_CHECK enum farm_status bundle_archive(struct bundle *bundle, struct span *out,
                                                struct farm_error *err);
void bundle_close(struct bundle *bundle);

#endif
