/* The envs that farm-worker has built in, and what they share. They use farm_env.h alone. */
#ifndef WORKER_PLUGIN_ENVS_BUILTIN_H
#define WORKER_PLUGIN_ENVS_BUILTIN_H

#include <string.h>

#include "farm_env.h"

extern const struct farm_env_type builtin_cartpole;
extern const struct farm_env_type builtin_pendulum;

/* -1 is no limit, as in gymnasium.make(). */
static inline int64_t builtin_step_limit(struct farm_env *env, int64_t fallback)
{
    int64_t limit = farm_env_integer(env, "max_episode_steps", fallback, -1, INT32_MAX);
    if (limit == 0)
        farm_env_error(env, "kwarg \"max_episode_steps\" must be at least 1, or -1 for no limit");
    return limit;
}

/* Counts a step. True once the episode is at its limit. */
static inline bool builtin_time_is_up(uint64_t *steps, int64_t limit)
{
    return ++*steps >= (uint64_t)limit;
}

/* For an episode whose state is `expected` bytes that are valid whatever they hold. */
static inline void builtin_restore(struct farm_env *env, void *episode, size_t expected,
                                   const void *saved, size_t size)
{
    if (size == expected)
        memcpy(episode, saved, size);
    else
        farm_env_error(env, "the state was not saved by this env");
}

#endif
