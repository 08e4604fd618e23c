/* Swinging up a rod of unit mass and length, with the constants and the order of arithmetic of
 * Gymnasium's Pendulum-v1, so that the two agree. Angle 0 is upright. */
#include <math.h>

#include "worker/plugin/envs/builtin.h"

#define MAX_SPIN 8.0
#define MAX_TORQUE 2.0
#define TIME_STEP 0.05

enum { ANGLE, SPIN, VARIABLES };

struct pendulum {
    int64_t step_limit;
    double gravity;
    struct {
        double variables[VARIABLES];
        uint64_t steps;
    } episode;
};

static void create(struct farm_env *env, void *state)
{
    struct pendulum *pendulum = state;
    pendulum->gravity = farm_env_number(env, "g", 10);
    pendulum->step_limit = builtin_step_limit(env, 200);
    farm_env_vector(env, FARM_ENV_OBSERVATION, FARM_ENV_FLOAT32, 3, (double[]){-1, -1, -MAX_SPIN},
                    (double[]){1, 1, MAX_SPIN});
    farm_env_box(env, FARM_ENV_ACTION, FARM_ENV_FLOAT32, 1, (size_t[]){1}, -MAX_TORQUE, MAX_TORQUE);
}

static void observe(const double *variables, float *observation)
{
    observation[0] = (float)cos(variables[ANGLE]);
    observation[1] = (float)sin(variables[ANGLE]);
    observation[2] = (float)variables[SPIN];
}

static void reset(struct farm_env *env, void *state, void *observation)
{
    struct pendulum *pendulum = state;
    double *variables = pendulum->episode.variables;
    double widest[VARIABLES] = {farm_env_number(env, "x_init", M_PI),
                                farm_env_number(env, "y_init", 1)};

    if (!farm_env_numbers(env, "state", variables, VARIABLES, VARIABLES))
        for (size_t i = 0; i < VARIABLES; i++)
            variables[i] = farm_env_uniform(env, -widest[i], widest[i]);
    pendulum->episode.steps = 0;
    observe(variables, observation);
}

/* NaN stays NaN, so a trainer that has diverged sees it. */
static double clip(double number, double limit)
{
    return fabs(number) > limit ? copysign(limit, number) : number;
}

/* The same angle, in [-pi, pi). */
static double from_upright(double angle)
{
    double turned = fmod(angle + M_PI, 2 * M_PI);
    return (turned < 0 ? turned + 2 * M_PI : turned) - M_PI;
}

static void step(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result)
{
    struct pendulum *pendulum = state;
    double *variables = pendulum->episode.variables;
    (void)env;

    /* Terms of the torque alone are float32, as NumPy computes them. */
    float torque = (float)clip(*(const float *)action, MAX_TORQUE);
    float effort = 0.001F * (torque * torque);
    float drive = 3 * torque;

    double tilt = from_upright(variables[ANGLE]);
    result->reward = -(tilt * tilt + 0.1 * (variables[SPIN] * variables[SPIN]) + effort);

    double spin_change = 3 * pendulum->gravity / 2 * sin(variables[ANGLE]) + drive;
    variables[SPIN] = clip(variables[SPIN] + spin_change * TIME_STEP, MAX_SPIN);
    variables[ANGLE] += variables[SPIN] * TIME_STEP;
    observe(variables, result->observation);
    result->truncated = builtin_time_is_up(&pendulum->episode.steps, pendulum->step_limit);
}

static void save(struct farm_env *env, const void *state)
{
    const struct pendulum *pendulum = state;
    farm_env_write(env, &pendulum->episode, sizeof pendulum->episode);
}

static void restore(struct farm_env *env, void *state, const void *saved, size_t size)
{
    struct pendulum *pendulum = state;
    builtin_restore(env, &pendulum->episode, sizeof pendulum->episode, saved, size);
}

const struct farm_env_type builtin_pendulum = {
    FARM_ENV_HEAD,
    .flags = FARM_ENV_SAVES_MID_EPISODE,
    .state_size = sizeof(struct pendulum),
    .create = create,
    .reset = reset,
    .step = step,
    .save = save,
    .restore = restore,
};
