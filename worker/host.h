/* What the worker loop needs from a kind of env. There are two hosts: C plug-ins and Gymnasium.
 *
 * Values are packed MessagePack, and spans are borrowed for the call. The loop has checked an
 * action's shape with space_check(), unless the lease says not to. On failure a function fills
 * `failure`, and the loop discards whatever it appended to `out`. */
#ifndef WORKER_HOST_H
#define WORKER_HOST_H

#include "common/base/buffer.h"
#include "common/base/error.h"

struct host_failure {
    /* FARM_EENV: the env's code raised. FARM_EFAULT: the env is beyond use, and its worker must go.
     * FARM_EINVAL: the request was refused, or a value cannot travel. The message is one line. */
    struct farm_error error;
    /* Empty, or a packed map that reaches the holder as it is. Its "traceback" is text. */
    struct buffer details;
};

struct host_request {
    size_t slot;
    struct span kwargs;   /* A map, or nil or absent. */
    struct span fault_on; /* An array of "module.Class" names, or nil or absent. */
    struct span code;     /* The bytes of a pickled factory. Empty unless the farm allows code. */
    bool shard;           /* A vector env is wanted. See common/protocol/shard.h. */
    size_t rows;          /* Of that shard, or 0 if the code decides. */
};

struct host {
    void *context;
    const struct host *for_shards; /* Takes this one's place for a shard. NULL if it hosts both. */

    /* Builds an env and appends its description, a map:
     *   observation_space, action_space   as in common/protocol/space.h
     *   episode_key   text, only if the env records episode statistics in its info under that key
     *   uncarried     array of text, only if it has wrappers whose state save() cannot carry
     *   reports_effects   true if call() takes the verb of call_pack_with_effects()
     *   rows, autoreset   only of a shard, whose spaces here are those of a single env
     * and whatever else the host's own clients want to know. */
    enum farm_status (*make)(void *context, const struct host_request *request, void **env,
                             struct buffer *out, struct host_failure *failure);

    /* Both append five values: observation, reward (a float or a typed array), terminated,
     * truncated and info (a map). An array leaf of the observation that has its space's dtype and
     * shape is a bin. `seed` is an integer or nil, `options` a map or nil. Either is empty if the
     * env is not to be given that keyword at all. */
    enum farm_status (*reset)(void *env, struct span seed, struct span options, struct buffer *out,
                              struct host_failure *failure);
    enum farm_status (*step)(void *env, struct span action, struct buffer *out, bool *ended,
                             struct host_failure *failure);

    /* The extras of the reset or step that has just succeeded: a packed map that lasts until the
     * next call, or empty. common/protocol/transition.h names them. May be NULL. */
    struct span (*extras)(void *env);

    /* The episode's return so far, as the env's statistics count it. Called after each step of an
     * env that has an episode_key. */
    double (*tally)(void *env);
    /* Likewise its length. NULL if that is the number of steps. */
    double (*length)(void *env);

    /* `request` is [verb, name, args, kwargs]. Appends one value. Verbs that begin with "set"
     * change an attribute, and are repeated on a replacement. */
    enum farm_status (*call)(void *env, struct span request, struct buffer *out,
                             struct host_failure *failure);

    /* Called just before a reset. Appends one value of plain data, never a pickle: all that
     * restore() needs to make a new env's next reset, and the episodes after it, equal this one's.
     */
    enum farm_status (*save)(void *env, struct buffer *out, struct host_failure *failure);
    /* Takes the place of save() when another env is about to take over, and so may take longer and
     * save more. May be NULL. */
    enum farm_status (*hand_over)(void *env, struct buffer *out, struct host_failure *failure);
    /* Called on an env that has not been reset. With `diverge`, it then moves the generator to
     * another stream, chosen by the state alone: the episode that ended in a fault is not played
     * again, and a seeded run stays repeatable. */
    enum farm_status (*restore)(void *env, struct span state, bool diverge,
                                struct host_failure *failure);
    /* Called once after the reset that follows restore(). If the env is known to lack some of the
     * old one's state, it appends a sentence that begins with its name and a colon. May be NULL. */
    void (*warning)(void *env, struct buffer *text);

    /* As save() and restore(), in the middle of an episode. Called only on an env whose description
     * has saves_mid_episode. After return_to(), the env is stepped without a reset. */
    enum farm_status (*checkpoint)(void *env, struct buffer *out, struct host_failure *failure);
    enum farm_status (*return_to)(void *env, struct span checkpoint, struct host_failure *failure);

    /* Called round the fork that makes a clone, the second in both processes. May be NULL. */
    void (*before_fork)(void);
    void (*after_fork)(bool in_clone);

    /* Closes and frees the env, and flushes what it has printed. */
    void (*close)(void *env);
};

#endif
