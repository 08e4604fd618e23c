/* libfarmer: lease environments from farms and step them.
 *
 * Threads. A farmer may be shared by threads. A lease or batch belongs to one thread at a time.
 * Forks.   In a forked child every inherited handle refuses its calls, and releasing one does
 *          nothing.
 * Errors.  A call that can fail returns a status and, unless `err` is NULL, describes the cause in
 *          it. The library never prints, exits or changes signal handling.
 * Times.   Seconds. FARMER_FOREVER waits without limit.
 */
#ifndef FARMER_H
#define FARMER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define FARMER_API __attribute__((visibility("default")))
#define FARM_MUST_CHECK __attribute__((warn_unused_result))
#else
#define FARMER_API
#define FARM_MUST_CHECK
#endif

#define FARMER_VERSION "0.1.0"
#define FARMER_FOREVER (-1.0)

/* The numbers are also the protocol's. Later releases may add more. */
enum farm_status {
    FARM_OK = 0,
    FARM_EINVAL = 1,        /* A bad argument. Nothing ran, and the lease is still good. */
    FARM_ECONFIG = 2,       /* A farm list, key file or setting is wrong. */
    FARM_ENOMEM = 3,        /* Out of memory. */
    FARM_ESYSTEM = 4,       /* The operating system refused something. */
    FARM_EPROTOCOL = 5,     /* The peer sent nonsense. */
    FARM_EVERSION = 6,      /* The peer speaks another version of the protocol. */
    FARM_EDENIED = 7,       /* The key is wrong or missing, or lacks the right. */
    FARM_ELIMIT = 8,        /* A stated limit was passed. */
    FARM_ENOENV = 9,        /* No farm offers that env. */
    FARM_EFULL = 10,        /* Too few slots are free. */
    FARM_ENOFIT = 11,       /* Too few slots exist, so waiting cannot help. */
    FARM_EUNREACHABLE = 12, /* No farm could be reached. */
    FARM_ESTALE = 13,       /* The lease had already ended. The call did not run. */
    FARM_EBUSY = 14,        /* An earlier call is still in flight. This one did not run. */
    FARM_EAGAIN = 15,       /* The result did not fit in the reply. It is stored: ask again. */
    FARM_EENV = 16,         /* The env's own code raised an error. The lease is still good. */
    FARM_EBUILD = 17,       /* The env's constructor raised an error. */
    FARM_EFAULT = 18,       /* The worker died, hung or reported a fault. The lease is over. */
    FARM_ELOST = 19,        /* The farm is lost. The call may have run. The lease is over. */
    FARM_ETIMEOUT = 20,     /* The caller's time ran out. The work goes on. */
    FARM_EINTERRUPTED = 21  /* The interrupt hook ended the wait. The work goes on. */
};

struct farm_error {
    enum farm_status status;
    char message[4092]; /* For people. May run over several lines. */
};

/* The status as the protocol names it, such as "unknown_lease". */
FARMER_API const char *farmer_status_name(enum farm_status status);
/* The version of the library that is loaded. */
FARMER_API const char *farmer_version(void);

/* Options are arrays of these, ended by a NULL name. A NULL array, or a NULL value, means the
 * default. An unknown name is an error. docs/c-api.md lists them. */
struct farmer_option {
    const char *name;
    const char *value;
};

/* ---- Spaces ---- */

enum farmer_dtype {
    FARMER_BOOL = 0,
    FARMER_INT8 = 1,
    FARMER_INT16 = 2,
    FARMER_INT32 = 3,
    FARMER_INT64 = 4,
    FARMER_UINT8 = 5,
    FARMER_UINT16 = 6,
    FARMER_UINT32 = 7,
    FARMER_UINT64 = 8,
    FARMER_FLOAT16 = 9,
    FARMER_FLOAT32 = 10,
    FARMER_FLOAT64 = 11
};

enum farmer_space_kind {
    FARMER_SPACE_OTHER = 0, /* Text, Sequence, Graph, OneOf or custom: no fixed layout. */
    FARMER_SPACE_BOX = 1,
    FARMER_SPACE_DISCRETE = 2,
    FARMER_SPACE_MULTI_DISCRETE = 3,
    FARMER_SPACE_MULTI_BINARY = 4,
    FARMER_SPACE_TUPLE = 5,
    FARMER_SPACE_DICT = 6
};

/* Observations and actions are memory in their space's layout: a row-major array of its dtype
 * (a Discrete is one element, as a rule an int64_t). The parts of a Tuple or Dict follow each
 * other at the offsets that farmer_space_part() gives. A space lives as long as its handle. */
struct farmer_space;

FARMER_API enum farmer_space_kind farmer_space_kind(const struct farmer_space *space);
FARMER_API enum farmer_dtype farmer_space_dtype(const struct farmer_space *space);
/* Bytes in one value. 0 if the space, or any part of it, has no fixed layout. */
FARMER_API size_t farmer_space_size(const struct farmer_space *space);
/* Elements in one value, or parts in a Tuple or Dict. */
FARMER_API size_t farmer_space_count(const struct farmer_space *space);
/* Returns the number of dimensions and points `*dims` at them. */
FARMER_API size_t farmer_space_shape(const struct farmer_space *space, const size_t **dims);
/* The least and the greatest value of one element, both included. */
FARMER_API void farmer_space_bounds(const struct farmer_space *space, size_t element, double *low,
                                    double *high);
/* A part of a Tuple or Dict, or NULL past the end. `key` and `offset` may be NULL. */
FARMER_API const struct farmer_space *
farmer_space_part(const struct farmer_space *space, size_t index, const char **key, size_t *offset);
/* Writes a random value of a space with a fixed layout, and advances `*random_state`. */
FARMER_API void farmer_space_sample(const struct farmer_space *space, uint64_t *random_state,
                                    void *value);

/* ---- Results ---- */

/* What a reset or step gave. The handle owns it until the next call on that env. Later releases
 * may add fields at the end, so never allocate or copy one. */
struct farmer_result {
    const void *observation; /* In the space's layout, aligned. NULL if it has no fixed layout. */
    double reward;
    bool terminated;
    bool truncated;
    const void *final_observation; /* With autoreset "same_step", at an episode's end. Or NULL. */
    const char *fault;             /* Why a fault cut this episode short. Or NULL. */
    const void *info;              /* A MessagePack map. */
    size_t info_size;
};

/* Reads a number from the top level of the info. False if there is none of that name. */
FARMER_API bool farmer_info_number(const struct farmer_result *result, const char *key,
                                   double *number);

/* ---- The farmer ---- */

struct farmer;

enum farmer_log_level { FARMER_LOG_DEBUG, FARMER_LOG_INFO, FARMER_LOG_WARNING, FARMER_LOG_ERROR };

/* Called on any thread, the library's own included. Must be quick and not call the library. */
typedef void farmer_logger(void *context, enum farmer_log_level level, const char *message);
/* Called on the waiting thread every 100 ms and after a signal. True ends the wait. */
typedef bool farmer_interrupt(void *context);

/* `list` is the path of a farm list, or the list itself if it starts with '[' or '{'. NULL means
 * $ENVFARM_LIST, or else "farmlist.json". No farm is contacted yet. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_open(const char *list,
                                                        const struct farmer_option *options,
                                                        struct farmer **out,
                                                        struct farm_error *err);
/* Set hooks before the first acquire. Messages below `least` are not made. */
FARMER_API void farmer_set_logger(struct farmer *farmer, enum farmer_log_level least,
                                  farmer_logger *logger, void *context);
FARMER_API void farmer_set_interrupt(struct farmer *farmer, farmer_interrupt *interrupt,
                                     void *context);
/* Reads the list now, as the farmer does by itself when the file changes. On failure the old list
 * stays in force. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_reload(struct farmer *farmer,
                                                          struct farm_error *err);
/* Gives back every slot, waiting at most two seconds for the farms. Handles that are still open
 * then fail with FARM_ESTALE; release them to free their memory. Accepts NULL. */
FARMER_API void farmer_close(struct farmer *farmer);

/* ---- One env ---- */

struct farmer_lease;

/* Leases a slot and builds `env` in it. `timeout` covers the wait for a slot, not the building.
 * On failure the message says what was wrong with each farm. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_acquire(struct farmer *farmer, const char *env,
                                                           double timeout,
                                                           const struct farmer_option *options,
                                                           struct farmer_lease **out,
                                                           struct farm_error *err);
/* Asks each farm once. FARM_EFULL if those that answered are full. */
FARMER_API FARM_MUST_CHECK enum farm_status
farmer_try_acquire(struct farmer *farmer, const char *env, const struct farmer_option *options,
                   struct farmer_lease **out, struct farm_error *err);
FARMER_API const struct farmer_space *farmer_observation_space(const struct farmer_lease *lease);
FARMER_API const struct farmer_space *farmer_action_space(const struct farmer_lease *lease);
/* The farm that holds the env, as "host:port". */
FARMER_API const char *farmer_lease_farm(const struct farmer_lease *lease);
/* Starts an episode. `seed` may be NULL; `options` is a JSON object or NULL. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_reset(struct farmer_lease *lease,
                                                         const uint64_t *seed, const char *options,
                                                         const struct farmer_result **out,
                                                         struct farm_error *err);
/* Takes one action, of `size` bytes. It runs at most once, even across a broken connection.
 * After FARM_EINTERRUPTED the episode's place is unknown: reset or release. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_step(struct farmer_lease *lease,
                                                        const void *action, size_t size,
                                                        const struct farmer_result **out,
                                                        struct farm_error *err);
/* As farmer_batch_counter(). */
FARMER_API uint64_t farmer_lease_counter(const struct farmer_lease *lease, const char *name);
/* Frees the handle at once. The slot goes back in the background, with retries. Accepts NULL. */
FARMER_API void farmer_release(struct farmer_lease *lease);

/* ---- Many envs ---- */

struct farmer_batch;

/* Leases `count` slots, spread over the farms, all or nothing. A timeout of 0 is a single try. */
FARMER_API FARM_MUST_CHECK enum farm_status
farmer_batch_acquire(struct farmer *farmer, const char *env, size_t count, double timeout,
                     const struct farmer_option *options, struct farmer_batch **out,
                     struct farm_error *err);
FARMER_API size_t farmer_batch_count(const struct farmer_batch *batch);
FARMER_API const struct farmer_space *
farmer_batch_observation_space(const struct farmer_batch *batch);
FARMER_API const struct farmer_space *farmer_batch_action_space(const struct farmer_batch *batch);
/* The farm that holds env `index`, as "host:port". Empty while it awaits a replacement. */
FARMER_API const char *farmer_batch_farm(const struct farmer_batch *batch, size_t index);
/* Resets the envs that `mask` marks, or all if it is NULL. `seeds` holds one for each env of the
 * batch, or is NULL. Steps still in flight are waited for and dropped. */
FARMER_API FARM_MUST_CHECK enum farm_status
farmer_batch_reset(struct farmer_batch *batch, const uint64_t *seeds, const bool *mask,
                   const char *options, struct farm_error *err);
/* Steps all envs, with one message to each farm. `actions` holds one for each env, end to end,
 * `size` bytes in all. If an env fails, the message names it and the others have stepped. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_batch_step(struct farmer_batch *batch,
                                                              const void *actions, size_t size,
                                                              struct farm_error *err);
/* Starts a step on the `count` envs in `indices`, without waiting. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_batch_send(struct farmer_batch *batch,
                                                              const size_t *indices, size_t count,
                                                              const void *actions, size_t size,
                                                              struct farm_error *err);
/* Waits for `count` sent steps, and writes which they are to `indices`, earliest first. If an env
 * fails, only its step is consumed: `indices[0]` names it, and the others wait for the next call.
 */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_batch_recv(struct farmer_batch *batch,
                                                              size_t *indices, size_t count,
                                                              double timeout,
                                                              struct farm_error *err);
/* The latest result of env `index`. Observations lie end to end, in the order of the envs, so that
 * of env 0 is the start of them all. */
FARMER_API const struct farmer_result *farmer_batch_result(const struct farmer_batch *batch,
                                                           size_t index);
/* How many "faults" its envs have had, how many episodes were saved by "replays" or cut short as
 * "fallbacks" from them, and how many "moves" left a draining farm. 0 for any other name. */
FARMER_API uint64_t farmer_batch_counter(const struct farmer_batch *batch, const char *name);
/* As farmer_release(). */
FARMER_API void farmer_batch_release(struct farmer_batch *batch);

/* ---- Watching and steering ---- */

/* Asks all listed farms at once, or the one that the option "farm" names. `topic` is "status",
 * "leases", "logs", "errors", "trace", "check", "drain" or "restart". On FARM_OK `*json` is a JSON
 * object, for the caller to free(); docs/operations.md describes it. A farm that does not answer is
 * one of its "problems", except in a drain or restart, which fails as its farm does. */
FARMER_API FARM_MUST_CHECK enum farm_status farmer_ask(struct farmer *farmer, const char *topic,
                                                       const struct farmer_option *options,
                                                       char **json, struct farm_error *err);

#ifdef __cplusplus
}
#endif
#endif
