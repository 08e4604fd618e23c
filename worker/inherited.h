/* What differs in a template that is a fork of the trainer, and in its workers. */
#ifndef WORKER_INHERITED_H
#define WORKER_INHERITED_H

#include <stdbool.h>
#include <stdint.h>

struct inheritance {
    bool from_trainer;
    bool keeps_generators; /* Workers do not seed the C library's anew. */
    uint64_t memory;       /* The bytes that were resident when this worker was forked. */
};

extern struct inheritance inheritance;

#endif
