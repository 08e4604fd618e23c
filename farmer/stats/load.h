/* What the envs' own step times add up to, given the workers and the cores that they share. */
#ifndef FARMER_STATS_LOAD_H
#define FARMER_STATS_LOAD_H

#include "common/protocol/timing.h"

#define SLOWEST_ENVS 5

/* Where an env runs. Farms and workers are only compared. */
struct placement {
    uintptr_t farm;
    uint64_t worker;
    size_t cores; /* The farm's. */
};

struct env_load {
    size_t index;
    struct placement placement;
    struct timing timing; /* It has at least one step. */
};

/* Times are the seconds that one step of every env needs, if nothing is lost on the way. */
struct load {
    size_t envs, workers;
    size_t cores;          /* Of all the farms. */
    double compute;        /* By the CPU time on the busiest farm. */
    double slowest_worker; /* In lock step, where chance too decides which one that is. */
    double slowest_env;    /* Likewise, if each env had a worker and a core. */
    double independent;    /* If no worker waited for another, nor for a core. */
    double packed;         /* In lock step, with a worker for each core. */
    double crowding;       /* The most workers beyond the first that a core of any farm has. */
};

/* The envs' own seconds for a step. */
struct step_times {
    double median; /* Among the envs' means. */
    double mean, longest;
    size_t slowest_count;
    struct {
        size_t index;
        double mean;
    } slowest[SLOWEST_ENVS];
};

/* Both need at least one env, and reorder them. */
struct load load_of(struct env_load *envs, size_t count);
struct step_times step_times_of(struct env_load *envs, size_t count);

#endif
