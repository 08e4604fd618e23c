/* Staying awake for the next items. Waking a core that has gone idle costs more than a cheap env's
 * step. The spinning is bounded, gives way to any process that wants the core, and rests for long
 * after each time that it was in vain, so a slow trainer or a busy machine loses little to it. */
#ifndef WORKER_SPIN_H
#define WORKER_SPIN_H

#include <stdint.h>

/* All zeroes is ready for use. */
struct spin {
    uint64_t rest_until_us;
};

/* Returns when `fd` is readable, or when the caller had better block. */
void spin_until_readable(struct spin *spin, int fd);

#endif
