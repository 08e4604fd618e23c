/* Writing an environment in C. A plug-in includes this header, links to nothing of ours, and
 * defines one symbol:
 *
 *     const struct farm_env_type farm_env_plugin = {FARM_ENV_HEAD, .create = ..., ...};
 *
 * One process may hold many instances, so keep what changes in the instance's state. Callbacks run
 * one at a time, and only they may call the functions below. docs/plugins.md is the guide.
 *
 * Within one ABI version, structs only gain fields at the end, so a built plug-in goes on working
 * with later farms. */
#ifndef FARM_ENV_H
#define FARM_ENV_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FARM_ENV_ABI 1
#define FARM_ENV_PORT_COUNT 16

#if defined(__GNUC__)
#define FARM_ENV_EXPORT __attribute__((visibility("default")))
#define FARM_ENV_PRINTF __attribute__((format(printf, 2, 3)))
#else
#define FARM_ENV_EXPORT
#define FARM_ENV_PRINTF
#endif

/* ---- What a plug-in gives ---- */

/* The host's side of one instance. */
struct farm_env {
    const struct farm_env_services *services;
};

/* Before each step, the reward is 0 and both flags are false. */
struct farm_env_result {
    void *observation;
    double reward;
    bool terminated;
    bool truncated;
};

/* What save() writes is enough to go on from the middle of an episode, too. */
#define FARM_ENV_SAVES_MID_EPISODE 1u

/* Observations and actions are aligned, row-major arrays of their space's type. An observation
 * starts as zeroes and keeps what was last written to it. */
struct farm_env_type {
    uint32_t abi; /* FARM_ENV_HEAD sets these three. */
    uint32_t size;
    uint32_t services_size;
    uint32_t flags;
    size_t state_size; /* The host gives each instance this many zeroed bytes, as `state`. */

    /* Reads env_kwargs and declares both spaces. */
    void (*create)(struct farm_env *env, void *state);
    /* Starts an episode. If the caller gave a seed, the generator has it already. */
    void (*reset)(struct farm_env *env, void *state, void *observation);
    /* Follows a reset that succeeded. A discrete action is in range; a Box's may be out of it. */
    void (*step)(struct farm_env *env, void *state, const void *action,
                 struct farm_env_result *result);
    /* Optional. Also called after a create() that failed. */
    void (*destroy)(void *state);

    /* Optional, as a pair: they carry what outlasts an episode to an instance that takes this one's
     * place. save() runs before a reset and calls farm_env_write(). restore() runs after create(),
     * and must check its bytes, which come over the network. The host carries the generator. */
    void (*save)(struct farm_env *env, const void *state);
    void (*restore)(struct farm_env *env, void *state, const void *saved, size_t size);
};

#define FARM_ENV_HEAD                                                                              \
    .abi = FARM_ENV_ABI, .size = sizeof(struct farm_env_type),                                     \
    .services_size = sizeof(struct farm_env_services)

FARM_ENV_EXPORT extern const struct farm_env_type farm_env_plugin;

/* ---- What the host gives ---- */

enum farm_env_role { FARM_ENV_OBSERVATION = 0, FARM_ENV_ACTION = 1 };

enum farm_env_dtype {
    FARM_ENV_INT8 = 1,
    FARM_ENV_INT16 = 2,
    FARM_ENV_INT32 = 3,
    FARM_ENV_INT64 = 4,
    FARM_ENV_UINT8 = 5,
    FARM_ENV_UINT16 = 6,
    FARM_ENV_UINT32 = 7,
    FARM_ENV_UINT64 = 8,
    FARM_ENV_FLOAT32 = 10,
    FARM_ENV_FLOAT64 = 11
};

/* Use the functions that follow it instead. */
struct farm_env_services {
    void (*fail)(struct farm_env *, bool fault, const char *format, va_list);
    bool (*failed)(struct farm_env *);
    void (*box)(struct farm_env *, enum farm_env_role, enum farm_env_dtype, size_t rank,
                const size_t *shape, size_t bounds, const double *low, const double *high);
    void (*discrete)(struct farm_env *, enum farm_env_role, int64_t n);
    void (*multi_discrete)(struct farm_env *, enum farm_env_role, size_t count, const int64_t *n);
    void (*multi_binary)(struct farm_env *, enum farm_env_role, size_t count);
    double (*number)(struct farm_env *, const char *name, double fallback);
    int64_t (*integer)(struct farm_env *, const char *name, int64_t fallback, int64_t least,
                       int64_t most);
    bool (*truth)(struct farm_env *, const char *name, bool fallback);
    const char *(*text)(struct farm_env *, const char *name, const char *fallback);
    size_t (*numbers)(struct farm_env *, const char *name, double *out, size_t least, size_t most);
    void (*info_number)(struct farm_env *, const char *key, double number);
    void (*info_integer)(struct farm_env *, const char *key, int64_t number);
    void (*info_text)(struct farm_env *, const char *key, const char *text);
    uint64_t (*random)(struct farm_env *);
    void (*write)(struct farm_env *, const void *data, size_t size);
    size_t (*slot)(struct farm_env *);
    uint16_t (*ports)(struct farm_env *);
};

/* Failing. Either call makes the running callback fail once it returns. The first message is kept,
 * but a fault outranks an error. */

/* The holder gets the message, and its lease stays good. */
FARM_ENV_PRINTF static inline void farm_env_error(struct farm_env *env, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    env->services->fail(env, false, format, arguments);
    va_end(arguments);
}

/* The instance is beyond use, and its worker is replaced. */
FARM_ENV_PRINTF static inline void farm_env_fault(struct farm_env *env, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    env->services->fail(env, true, format, arguments);
    va_end(arguments);
}

/* Whether the running callback has failed, by one of those or in any function below. */
static inline bool farm_env_failed(struct farm_env *env)
{
    return env->services->failed(env);
}

/* Spaces. create() declares one for each role. */

/* A Box whose elements all have the same bounds. */
static inline void farm_env_box(struct farm_env *env, enum farm_env_role role,
                                enum farm_env_dtype dtype, size_t rank, const size_t *shape,
                                double low, double high)
{
    env->services->box(env, role, dtype, rank, shape, 1, &low, &high);
}

/* A Box of one dimension, with bounds for each element. */
static inline void farm_env_vector(struct farm_env *env, enum farm_env_role role,
                                   enum farm_env_dtype dtype, size_t count, const double *low,
                                   const double *high)
{
    env->services->box(env, role, dtype, 1, &count, count, low, high);
}

/* One int64_t, from 0 to n - 1. */
static inline void farm_env_discrete(struct farm_env *env, enum farm_env_role role, int64_t n)
{
    env->services->discrete(env, role, n);
}

/* `count` int64_t, each from 0 to its n[i] - 1. */
static inline void farm_env_multi_discrete(struct farm_env *env, enum farm_env_role role,
                                           size_t count, const int64_t *n)
{
    env->services->multi_discrete(env, role, count, n);
}

/* `count` int8_t, each 0 or 1. */
static inline void farm_env_multi_binary(struct farm_env *env, enum farm_env_role role,
                                         size_t count)
{
    env->services->multi_binary(env, role, count);
}

/* Arguments: env_kwargs in create(), and the options in reset(). One that is absent or null gives
 * the fallback. So does one of the wrong type or out of range, which is also an error. A kwarg that
 * create() never asks for is an error too. */

static inline double farm_env_number(struct farm_env *env, const char *name, double fallback)
{
    return env->services->number(env, name, fallback);
}

static inline int64_t farm_env_integer(struct farm_env *env, const char *name, int64_t fallback,
                                       int64_t least, int64_t most)
{
    return env->services->integer(env, name, fallback, least, most);
}

static inline bool farm_env_bool(struct farm_env *env, const char *name, bool fallback)
{
    return env->services->truth(env, name, fallback);
}

/* The text lasts until the callback returns. */
static inline const char *farm_env_text(struct farm_env *env, const char *name,
                                        const char *fallback)
{
    return env->services->text(env, name, fallback);
}

/* Reads an array of `least` to `most` numbers, and returns how many. The fallback is 0. */
static inline size_t farm_env_numbers(struct farm_env *env, const char *name, double *out,
                                      size_t least, size_t most)
{
    return env->services->numbers(env, name, out, least, most);
}

/* The info of the running reset or step. Give each key once. Text is UTF-8, and is copied. */

static inline void farm_env_info_number(struct farm_env *env, const char *key, double number)
{
    env->services->info_number(env, key, number);
}

static inline void farm_env_info_integer(struct farm_env *env, const char *key, int64_t number)
{
    env->services->info_integer(env, key, number);
}

static inline void farm_env_info_text(struct farm_env *env, const char *key, const char *text)
{
    env->services->info_text(env, key, text);
}

/* The instance's own generator. After a seed it gives what numpy.random.default_rng(seed) does. */

/* 64 random bits. */
static inline uint64_t farm_env_random(struct farm_env *env)
{
    return env->services->random(env);
}

static inline double farm_env_uniform(struct farm_env *env, double low, double high)
{
    return low + (high - low) * ((double)(farm_env_random(env) >> 11) / 9007199254740992.0);
}

/* In save(): adds bytes for restore(). */
static inline void farm_env_write(struct farm_env *env, const void *data, size_t size)
{
    env->services->write(env, data, size);
}

/* The instance's slot in its farm, from 0. */
static inline size_t farm_env_slot(struct farm_env *env)
{
    return env->services->slot(env);
}

/* The first of FARM_ENV_PORT_COUNT ports that no other env on this machine is given while this one
 * lives. If none are left, it is 0 and an error. */
static inline uint16_t farm_env_ports(struct farm_env *env)
{
    return env->services->ports(env);
}

#ifdef __cplusplus
}
#endif
#endif
