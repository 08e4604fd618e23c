/* Which change would speed a trainer's loop up most, and by how much. It is a pure function of what
 * was measured. A round is as many env steps as the batch has envs. */
#ifndef FARMER_STATS_ADVICE_H
#define FARMER_STATS_ADVICE_H

#include "farmer/stats/load.h"

enum advice_kind {
    ADVICE_UNKNOWN, /* Too little has been measured. */
    ADVICE_NONE,    /* The envs are the limit, and none of these changes would gain much. */
    ADVICE_PACK,
    ADVICE_ADD_FARMS,
    ADVICE_FIRST_READY,
    ADVICE_POLICY
};

/* Where wall time went, in seconds. */
struct time_use {
    double waiting;    /* Sending steps and waiting for them. */
    double serial;     /* In the trainer, with no step under way. */
    double overlapped; /* In the trainer, while envs stepped. */
    double paused;     /* In resets, calls, and rare long turns such as a learner's update. */
};

struct setup {
    bool packs_by_core;  /* envs_per_worker is "auto". */
    bool has_shards;     /* Each env is a whole vector env, with a worker to itself. */
    bool is_private;     /* Another farm would bring a network with it. */
    bool lock_step_only; /* The trainer's interface has no first-ready stepping. */
};

struct advice_facts {
    struct setup setup;
    double rounds;
    struct time_use round; /* The mean of those. */
    bool is_first_ready;
    const struct load *load; /* NULL unless every env has told its step times. */
};

struct advice {
    enum advice_kind kind;
    /* The estimated multiple of today's rate. With ADVICE_POLICY it is the most that faster envs
     * could give, and with no advice it is 1. */
    double gain;
    char text[320];
};

struct advice advice_for(const struct advice_facts *facts);
const char *advice_name(enum advice_kind kind);

static inline bool advice_is_a_change(enum advice_kind kind)
{
    return kind == ADVICE_PACK || kind == ADVICE_ADD_FARMS || kind == ADVICE_FIRST_READY;
}

static inline double time_use_total(const struct time_use *use)
{
    return use->waiting + use->serial + use->overlapped + use->paused;
}

#endif
