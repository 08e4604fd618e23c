/* The insides of a batch, for the files of this folder.
 *
 * Any thread that drives the farmer's loop moves every batch on, so a batch is guarded by the
 * loop's lock. The exception is an env with no operation pending, whose argument and results only
 * the batch's owner touches. */
#ifndef FARMER_BATCH_INTERNAL_H
#define FARMER_BATCH_INTERNAL_H

#include "farmer/batch/completions.h"
#include "farmer/batch/config.h"
#include "farmer/core/env.h"
#include "farmer/lease/route.h"

/* Where an env's operation stands, as the batch's owner sees it. */
enum phase { PHASE_FREE, PHASE_STAGED, PHASE_PENDING };

enum counter { COUNTER_FAULTS, COUNTER_REPLAYS, COUNTER_FALLBACKS, COUNTER_MOVES, COUNTER_COUNT };

/* All zeroes, unless the env is a shard that has been built. It does not change after that. */
struct shard_layout {
    size_t rows;
    struct farmer_space *observations, *actions; /* Batched. */
};

/* An env of the batch, or a standby: a spare or a move target, which is only built, so that an env
 * can take over its lease. */
struct batch_env {
    struct env core;
    struct farmer_batch *batch;
    size_t index; /* A move target has that of the env which it is for. */
    struct lease lease;
    struct lease aside; /* The one before, while a user's snapshot is loaded. */
    struct list link;   /* Among the staged, those awaiting a lease, the done or the collected. */

    enum phase phase;
    enum op staged_op;
    enum batch_pace pace;
    bool counted;         /* The profile has had this operation. */
    bool named;           /* Set only while a list of indices is checked for repeats. */
    bool left_unfit_farm; /* That is why it needs the lease that it is about to ask for. */
    uint64_t spaces_hash;
    struct shard_layout shard;
};

/* The first env to be built, which the others must be like. */
struct model {
    bool is_known;
    uint64_t spaces_hash;
    char farm[ADDRESS_TEXT_SIZE];
    char code[32]; /* Its fingerprint. Empty once another has been warned of. */
};

#define MOST_WARNED_NAMES 16

struct farmer_batch {
    struct farmer *farmer;
    struct batch_config config;
    struct env_policy policy, standby_policy;
    uint64_t ticket;
    uint64_t group; /* Of its items in lock step. */
    bool open;      /* Every env has been built once. */
    struct model model;
    struct farmer_space *observation_space, *action_space;

    struct batch_env *envs; /* The envs, then the spares. */
    size_t env_count;
    struct batch_env *move_targets; /* One for each env, once any has had to move. */
    struct provision *provision;
    struct cloning *cloning; /* While it is being cloned. */
    _Atomic uint64_t counters[COUNTER_COUNT];
    uint64_t warned_worker;
    uint64_t warned_names[MOST_WARNED_NAMES]; /* Hashes of the envs that have left state behind. */
    size_t warned_count;
    bool warned_of_snapshot;

    struct list staged, done;
    struct list collected; /* The envs that the latest collect took, until a stage or collect. */
    size_t pending, done_count, failed_count;
    const struct batch_env *last_failed;
    struct task *observer; /* Or NULL. */
    struct batch_watch watch;
    struct profile *profile; /* NULL for a lone lease. */
    enum op last_op;         /* Of the latest submit. */

    struct span shared; /* Its part of a private farm's arena, or empty. */
    uint64_t shared_offset;
    struct c_results *c_results; /* For C callers. */
};

/* ---- batch.c ---- */

/* Makes an open lone lease with the model's options and spaces, whose env has no instance yet. It
 * needs the loop's lock. False when out of memory; `*out` is to be released either way. */
bool batch_make_like(struct farmer_batch *model, struct farmer_batch **out);

/* ---- effects.c ---- */

void batch_env_init(struct batch_env *env, struct farmer_batch *batch, size_t index, bool standby);
void batch_env_free(struct batch_env *env);
/* Gives a lease to an env that has asked for one. */
void batch_env_adopt(struct batch_env *env, const struct grant *grant, uint64_t worker);
extern const struct env_effects batch_effects;

/* ---- space_check.c ---- */

/* Checks the description of a newly built env. FARM_ECONFIG if its spaces differ from what they
 * must be. */
FARM_MUST_CHECK enum farm_status
space_check_description(struct batch_env *env, struct span description, struct farm_error *err);

static inline bool batch_env_is_standby(const struct batch_env *env)
{
    return env->core.policy->standby;
}

static inline void batch_wake_observer(const struct farmer_batch *batch)
{
    if (batch->observer)
        task_wake(batch->observer);
}

#endif
