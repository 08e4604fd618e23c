/* An env whose info holds an array. */
#include <farm_env.h>

static void create(struct farm_env *env, void *state)
{
    (void)state;
    farm_env_discrete(env, FARM_ENV_OBSERVATION, 1);
    farm_env_discrete(env, FARM_ENV_ACTION, 2);
}

static void reset(struct farm_env *env, void *state, void *observation)
{
    (void)state, (void)observation;
    farm_env_info_array(env, "action_mask", FARM_ENV_INT8, 1, (size_t[]){2}, (int8_t[]){0, 1});
}

static void step(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result)
{
    (void)env, (void)state;
    result->reward = -(double)*(const int64_t *)action;
}

const struct farm_env_type farm_env_plugin = {FARM_ENV_HEAD, .create = create, .reset = reset,
                                              .step = step};
