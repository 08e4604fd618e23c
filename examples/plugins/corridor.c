/* Walk to the end of a slippery corridor. docs/plugins.md goes through this file. */
#include <farm_env.h>

struct corridor {
    int64_t length; /* Settings. */
    double slip;
    int64_t position; /* The episode. */
    int64_t steps;
};

static void create(struct farm_env *env, void *state)
{
    struct corridor *corridor = state;
    corridor->length = farm_env_integer(env, "length", 10, 2, 1000);
    corridor->slip = farm_env_number(env, "slip", 0.1);
    if (corridor->slip < 0 || corridor->slip > 1)
        farm_env_error(env, "slip is a probability, and cannot be %g", corridor->slip);

    farm_env_box(env, FARM_ENV_OBSERVATION, FARM_ENV_FLOAT32, 1, (size_t[]){1}, 0,
                 (double)corridor->length);
    farm_env_discrete(env, FARM_ENV_ACTION, 2);
}

static void reset(struct farm_env *env, void *state, void *observation)
{
    struct corridor *corridor = state;
    corridor->position = farm_env_integer(env, "start", 0, 0, corridor->length - 1);
    corridor->steps = 0;
    *(float *)observation = (float)corridor->position;
}

static void step(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result)
{
    struct corridor *corridor = state;
    bool slipped = farm_env_uniform(env, 0, 1) < corridor->slip;
    bool forward = (*(const int64_t *)action == 1) != slipped;
    if (forward && corridor->position < corridor->length)
        corridor->position++;
    else if (!forward && corridor->position > 0)
        corridor->position--;

    *(float *)result->observation = (float)corridor->position;
    result->reward = -1;
    result->terminated = corridor->position == corridor->length;
    result->truncated = ++corridor->steps >= 20 * corridor->length;
    farm_env_info_integer(env, "slipped", slipped);
}

const struct farm_env_type farm_env_plugin = {
    FARM_ENV_HEAD, /* The version of this header. */
    .state_size = sizeof(struct corridor),
    .create = create,
    .reset = reset,
    .step = step,
};
