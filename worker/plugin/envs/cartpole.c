/* A pole hinged on a cart (Barto, Sutton and Anderson, 1983), with the constants and the order of
 * arithmetic of Gymnasium's CartPole-v1, so that the two agree. */
#include <math.h>

#include "worker/plugin/envs/builtin.h"

#define GRAVITY 9.8
#define POLE_MASS 0.1
#define TOTAL_MASS (POLE_MASS + 1.0)
#define HALF_LENGTH 0.5
#define POLE_MOMENT (POLE_MASS * HALF_LENGTH)
#define PUSH 10.0
#define TIME_STEP 0.02
#define POSITION_LIMIT 2.4
#define ANGLE_LIMIT (12 * 2 * M_PI / 360)

enum { POSITION, VELOCITY, ANGLE, SPIN, VARIABLES };

struct cartpole {
    int64_t step_limit;
    struct {
        double variables[VARIABLES];
        uint64_t steps;
        uint64_t steps_fallen;
    } episode;
};

static void create(struct farm_env *env, void *state)
{
    static const double high[VARIABLES] = {2 * POSITION_LIMIT, INFINITY, 2 * ANGLE_LIMIT, INFINITY};
    static const double low[VARIABLES] = {-2 * POSITION_LIMIT, -INFINITY, -2 * ANGLE_LIMIT,
                                          -INFINITY};
    struct cartpole *cartpole = state;
    cartpole->step_limit = builtin_step_limit(env, 500);
    farm_env_vector(env, FARM_ENV_OBSERVATION, FARM_ENV_FLOAT32, VARIABLES, low, high);
    farm_env_discrete(env, FARM_ENV_ACTION, 2);
}

static void observe(const double *variables, float *observation)
{
    for (size_t i = 0; i < VARIABLES; i++)
        observation[i] = (float)variables[i];
}

static void reset(struct farm_env *env, void *state, void *observation)
{
    struct cartpole *cartpole = state;
    double *variables = cartpole->episode.variables;
    double low = farm_env_number(env, "low", -0.05);
    double high = farm_env_number(env, "high", 0.05);
    if (low > high)
        farm_env_error(env, "reset option \"low\" (%g) is above \"high\" (%g)", low, high);

    if (!farm_env_numbers(env, "state", variables, VARIABLES, VARIABLES))
        for (size_t i = 0; i < VARIABLES; i++)
            variables[i] = farm_env_uniform(env, low, high);
    cartpole->episode.steps = cartpole->episode.steps_fallen = 0;
    observe(variables, observation);
}

/* One step of Euler's method. */
static void advance(double *variables, double force)
{
    double sine = sin(variables[ANGLE]);
    double cosine = cos(variables[ANGLE]);
    double drive = (force + POLE_MOMENT * (variables[SPIN] * variables[SPIN]) * sine) / TOTAL_MASS;
    double inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * (cosine * cosine) / TOTAL_MASS);
    double spin_change = (GRAVITY * sine - cosine * drive) / inertia;
    double acceleration = drive - POLE_MOMENT * spin_change * cosine / TOTAL_MASS;

    variables[POSITION] += TIME_STEP * variables[VELOCITY];
    variables[VELOCITY] += TIME_STEP * acceleration;
    variables[ANGLE] += TIME_STEP * variables[SPIN];
    variables[SPIN] += TIME_STEP * spin_change;
}

static void step(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result)
{
    struct cartpole *cartpole = state;
    double *variables = cartpole->episode.variables;
    (void)env;

    advance(variables, *(const int64_t *)action == 1 ? PUSH : -PUSH);
    observe(variables, result->observation);
    result->terminated =
        fabs(variables[POSITION]) > POSITION_LIMIT || fabs(variables[ANGLE]) > ANGLE_LIMIT;
    result->truncated = builtin_time_is_up(&cartpole->episode.steps, cartpole->step_limit);
    /* The step on which the pole falls is still rewarded. */
    cartpole->episode.steps_fallen += result->terminated;
    result->reward = result->terminated && cartpole->episode.steps_fallen > 1 ? 0 : 1;
}

static void step_many(const struct farm_env_shard *shard)
{
    struct cartpole *cartpoles = shard->states;
    const int64_t *actions = shard->actions;
    float(*observations)[VARIABLES] = shard->observations;

    for (size_t i = 0; i < shard->count; i++) {
        if (shard->skip[i])
            continue;
        struct farm_env_result result = {.observation = observations[i]};
        step(shard->envs[i], &cartpoles[i], &actions[i], &result);
        shard->rewards[i] = result.reward;
        shard->terminated[i] = result.terminated;
        shard->truncated[i] = result.truncated;
    }
}

static void save(struct farm_env *env, const void *state)
{
    const struct cartpole *cartpole = state;
    farm_env_write(env, &cartpole->episode, sizeof cartpole->episode);
}

static void restore(struct farm_env *env, void *state, const void *saved, size_t size)
{
    struct cartpole *cartpole = state;
    builtin_restore(env, &cartpole->episode, sizeof cartpole->episode, saved, size);
}

const struct farm_env_type builtin_cartpole = {
    FARM_ENV_HEAD,
    .flags = FARM_ENV_SAVES_MID_EPISODE,
    .state_size = sizeof(struct cartpole),
    .create = create,
    .reset = reset,
    .step = step,
    .save = save,
    .restore = restore,
    .step_many = step_many,
};
