/* Keeps account of a batch's recent time. It is told the time, in microseconds, and has no lock.
 *
 * The account begins with the first step, and is kept in windows of at least ten seconds and ten
 * rounds. The figures cover the current window and the one before it. */
#ifndef FARMER_STATS_PROFILE_H
#define FARMER_STATS_PROFILE_H

#include "farmer/stats/advice.h"

/* What the batch's owner is doing. */
enum activity {
    ACTIVITY_SERIAL,     /* Its own work, with nothing pending. */
    ACTIVITY_OVERLAPPED, /* Its own work, with operations pending. */
    ACTIVITY_STEPS,      /* Sending steps, or waiting for them. */
    ACTIVITY_OTHER       /* The same for resets and calls. */
};

struct stats {
    double seconds; /* What the figures cover. */
    double steps_per_second;
    double waiting; /* The share of those seconds. */
    bool has_step_times;
    struct step_times step_times; /* Of the envs that have told theirs. */
    struct advice advice;
};

/* NULL when out of memory. */
struct profile *profile_new(size_t env_count, struct setup setup);
void profile_free(struct profile *profile);
void profile_keep_lock_step(struct profile *profile);

void profile_switch(struct profile *profile, enum activity activity, uint64_t now);
/* `rows` is `steps`, unless the envs are shards. `first_ready` says that they were taken as they
 * came, and others left running. */
void profile_count_steps(struct profile *profile, size_t steps, size_t rows, bool first_ready);
void profile_add_timing(struct profile *profile, size_t env, struct placement placement,
                        const struct timing *timing);
/* Begins a new window if it is time. True at most once in a profile's life: when two windows in a
 * row have given the same `*advice`, and it is worth telling a user who has not asked. */
bool profile_review(struct profile *profile, struct advice *advice);

/* A wait that is under way counts. The owner's own work counts once it is over, so that the figures
 * stand still after the last step. */
struct stats profile_read(struct profile *profile, uint64_t now);

#endif
