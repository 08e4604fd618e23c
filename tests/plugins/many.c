/* A walk with step_many(), and with infos that only some steps give. */
#include "farm_env.h"

enum { STAY, MOVE, FALL_OFF, ACTIONS };

struct walk {
    int64_t steps, limit;
    double place;
    bool tells_count; /* It also makes FALL_OFF a fault. */
};

static void create(struct farm_env *env, void *state)
{
    struct walk *walk = state;
    walk->limit = farm_env_integer(env, "max_episode_steps", 100, 1, 100);
    walk->tells_count = farm_env_bool(env, "tells_count", false);
    farm_env_box(env, FARM_ENV_OBSERVATION, FARM_ENV_FLOAT64, 1, (size_t[]){1}, 0, 101);
    farm_env_discrete(env, FARM_ENV_ACTION, ACTIONS);
}

static void reset(struct farm_env *env, void *state, void *observation)
{
    struct walk *walk = state;
    walk->steps = 0;
    *(double *)observation = walk->place = farm_env_uniform(env, 0, 1);
    farm_env_info_text(env, "word", "began");
}

static void step(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result)
{
    struct walk *walk = state;
    int64_t choice = *(const int64_t *)action;

    if (choice == MOVE) {
        walk->place += farm_env_uniform(env, 0, 1);
        farm_env_info_number(env, "place", walk->place);
    }
    if (choice == FALL_OFF && walk->tells_count)
        farm_env_fault(env, "fell off");
    farm_env_info_integer(env, "steps", ++walk->steps);
    *(double *)result->observation = result->reward = walk->place;
    result->terminated = choice == FALL_OFF;
    result->truncated = walk->steps == walk->limit;
}

static void step_many(const struct farm_env_shard *shard)
{
    struct walk *walks = shard->states;

    for (size_t i = 0; i < shard->count; i++) {
        if (shard->skip[i])
            continue;
        struct farm_env_result result = {.observation = (double *)shard->observations + i};
        step(shard->envs[i], &walks[i], (const int64_t *)shard->actions + i, &result);
        shard->rewards[i] = result.reward;
        shard->terminated[i] = result.terminated;
        shard->truncated[i] = result.truncated;
        if (walks[i].tells_count)
            farm_env_info_integer(shard->envs[i], "count", (int64_t)shard->count);
    }
}

const struct farm_env_type farm_env_plugin = {
    FARM_ENV_HEAD,    .state_size = sizeof(struct walk),
    .create = create, .reset = reset,
    .step = step,     .step_many = step_many,
};
