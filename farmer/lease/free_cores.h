/* Judges how many cores are free for workers to poll on, beside the trainer's own. */
#ifndef FARMER_LEASE_FREE_CORES_H
#define FARMER_LEASE_FREE_CORES_H

#include <pthread.h>
#include <stdbool.h>

#include "common/base/clock.h"

/* What the calling thread and its process have used so far, in microseconds. */
struct cpu_use {
    pthread_t thread;
    uint64_t at;
    uint64_t thread_ran, thread_waited, yielded, process_ran;
};

struct free_cores {
    bool disabled;
    unsigned count;
    struct cpu_use last;
    _Atomic uint64_t yielded;
    unsigned doubts; /* Times in a row that the trainer was kept waiting while workers polled. */
    uint64_t rest_until;
};

/* ENVFARM_POLLING=0 in the environment makes the count always 0. */
void free_cores_init(struct free_cores *cores);
/* Call it at every step. It measures only a few times a second. */
unsigned free_cores_count(struct free_cores *cores, unsigned cpus, uint64_t now_us);
/* The trainer has lent its core to a worker, so this much of its waiting is no sign of a crowd. Any
 * thread may call it, without a lock. */
static inline void free_cores_note_yield(struct free_cores *cores, uint64_t microseconds)
{
    cores->yielded += microseconds;
}

#endif
