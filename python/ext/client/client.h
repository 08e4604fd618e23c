/* envfarm._client: libfarmer for Python. envfarm/_client.pyi describes what Python sees.
 *
 * Unless a comment says otherwise, a function needs the GIL, and fails with an exception set and
 * NULL or -1. */
#ifndef PYTHON_EXT_CLIENT_CLIENT_H
#define PYTHON_EXT_CLIENT_CLIENT_H

#include "python/ext/codec.h"

#include "farmer/batch/batch.h"
#include "farmer/batch/stats.h"

struct farmer_object {
    PyObject ob_base;
    struct farmer *farmer; /* NULL once closed. */
    pid_t process;         /* The one that opened it. */
    size_t users;          /* Calls that are inside the library. */
    bool closing;          /* No call may begin, and those under way are to give up. */
    bool awaited;          /* A close() waits for the users. If none does, the last one closes. */
    struct farmer_object *next_open;
};

/* The interface whose conventions results follow. */
enum front { FRONT_SINGLE, FRONT_GYMNASIUM, FRONT_SB3, FRONT_SHARDS, FRONT_GAMES };

/* What has been started and not yet waited for. */
enum pending {
    PENDING_NONE,
    PENDING_OPEN,
    PENDING_STEP,
    PENDING_RESET,
    PENDING_CALL,
    PENDING_SEND,
    PENDING_CLONE
};

#define FAULT_COUNTS 4

/* What a batch's rewards have been so far. */
struct reward_form {
    bool has_numbers; /* A step has given a single number. */
    PyObject *zero;   /* Zeros of their shape and dtype, once a step has given an array. */
};

struct batch_object {
    PyObject ob_base;
    struct farmer_batch *batch; /* NULL once closed. */
    struct farmer_object *owner;
    const struct farmer_space *observation_space;
    size_t count;
    enum front front;
    bool pickles;
    bool in_use; /* A method is running, perhaps without the GIL. */
    bool closing;
    enum pending pending;
    enum pending collected; /* What was pending when the latest wait began. */
    unsigned long receiver; /* The thread to which the latest method returned results, or 0. */
    PyObject *stack;        /* Batches a list of observations that have no fixed layout. Or NULL. */
    PyObject *out;    /* Borrowed: where the running method is to put observations. Or NULL. */
    size_t *all_envs; /* 0 to count - 1. */
    size_t *chosen;   /* The envs of the latest reset, call, send or recv. */
    size_t chosen_count;
    size_t clone_count;              /* Of the latest clone. */
    bool *warned_of_cast;            /* A pointer, since converters get the batch as const. */
    struct reward_form *reward_form; /* A pointer for the same reason. */
    uint64_t counts[FAULT_COUNTS];   /* A copy, for when `batch` is in use or gone. */
    struct stats last_stats;         /* For when `batch` is gone. */
};

/* Some of a batch's envs, in the order in which they become rows. */
struct rows {
    const size_t *envs;
    size_t count;
};

static inline struct rows all_rows(const struct batch_object *self)
{
    return (struct rows){self->all_envs, self->count};
}

static inline struct rows chosen_rows(const struct batch_object *self)
{
    return (struct rows){self->chosen, self->chosen_count};
}

/* ---- farmer_object.c ---- */

int farmer_object_init(PyObject *module);
/* Keeps the farmer from being freed until the matching leave. */
void farmer_object_enter(struct farmer_object *self);
void farmer_object_leave(struct farmer_object *self);

/* An "O&" converter from a tuple of bytes, which it borrows. Free the array with PyMem_Free(). */
int to_texts(PyObject *tuple, const char ***out);

/* ---- project.c ---- */

int project_add_functions(PyObject *module);
/* An "O&" converter from None or a project, which it borrows. */
int to_project(PyObject *capsule, struct project **out);
PyObject *farmer_object_fetch(struct farmer_object *self, PyObject *arguments);

/* ---- batch_object.c ---- */

int batch_object_init(PyObject *module);
/* Takes over `batch`, on failure too. */
PyObject *batch_object_new(struct farmer_object *owner, struct farmer_batch *batch,
                           enum front front, bool pickles);

/* The library's batch, for a call that keeps the GIL. Fails if `object` is no Batch, or is closed.
 */
struct farmer_batch *batch_object_borrow(PyObject *object);

/* ---- completions_object.c ---- */

int completions_object_init(PyObject *module);
PyObject *completions_object_new(struct farmer *farmer);

/* ---- waiting.c ---- */

/* A stretch inside the library without the GIL. Signal handlers run during it. */
struct wait {
    PyThreadState *thread;
    struct farmer_object *farmer;
    const bool *closing; /* The handle's flag. May be NULL. */
    bool abandoned;      /* An exception is set. */
};

int waiting_init(void);
farmer_interrupt waiting_should_interrupt;
void waiting_set_hooks(struct farmer *farmer, enum farmer_log_level least);
/* Lets go of the GIL. `farmer` is NULL for the wait that closes it. */
void wait_begin(struct wait *wait, struct farmer_object *farmer, const bool *closing);
/* The same for a collect of all that is pending, but it keeps the GIL if that will not block.
 * Winning the GIL back from a busy thread takes milliseconds, which an event loop cannot spare. */
void wait_begin_collect(struct wait *wait, struct batch_object *batch);
/* Takes the GIL back. Fails if Python raised meanwhile, whatever the library returned. */
int wait_end(struct wait *wait);
/* Hands queued lines to Python's logging. */
int log_flush(void);

/* ---- collecting.c ---- */

typedef PyObject *result_converter(const struct batch_object *self);

/* What a collect of the library returned, and how its results become Python's. */
struct collected {
    enum farm_status status;
    struct farm_error err;
    result_converter *convert;
};

/* Ends the wait in which the collect ran, and returns its results or raises its failure. What timed
 * out stays pending, and so does whatever an exception from elsewhere keeps from being delivered.
 */
PyObject *collect_deliver(struct batch_object *self, struct wait *wait,
                          const struct collected *collected);
/* Makes what the latest wait collected pending again. */
void collect_undo(struct batch_object *self);

/* ---- raising.c ---- Each raise_ function gives NULL. ---- */

/* A new exception, not yet raised. `details` are a host's, and `env` is the index to show or -1. */
PyObject *exception_of_failure(const struct farm_error *err, struct span details, Py_ssize_t env,
                               bool pickles);
/* Takes over `exception`. If that is NULL, the exception that is set stays. */
PyObject *raise_exception(PyObject *exception);
PyObject *raise_error(const struct farm_error *err);
/* Raises what a function of envfarm._trainer.exceptions makes of the tuple in `format`. */
PyObject *raise_made_by(const char *function, const char *format, ...);

/* ---- staging.c ---- On failure nothing is staged. ---- */

/* `actions` is an iterable of one action for each row. */
int stage_actions(struct batch_object *self, struct rows rows, PyObject *actions);
/* `arguments` is a list of one argument of `op` for each row. */
int stage_arguments(struct batch_object *self, struct rows rows, enum op op, PyObject *arguments);

/* ---- results/observations.c ---- */

/* Arrays with a row for each env, nested as the space is. If the space has no fixed layout,
 * what the batch's `stack` makes of a list. */
PyObject *observations_stack(const struct batch_object *self, struct rows rows);
/* Has the running method put its observations in `out`, unless that is None. Fails if it cannot
 * hold that many rows. */
int observations_direct(struct batch_object *self, PyObject *out, struct rows rows);

/* ---- results/games.c ---- */

/* (frames, [(info, fault, final frame, final info) for each game]) */
PyObject *games_results(const struct batch_object *self, struct rows rows);

/* ---- results/infos.c ---- */

/* The infos of `rows` in Gymnasium's layout. With `by_env`, arrays have a place for every env of
 * the batch; without, one for each row. */
PyObject *infos_merge(const struct batch_object *self, struct rows rows, bool by_env);
/* Raises that a reset's info was None, and gives NULL. */
PyObject *infos_refuse_none(void);

/* ---- results/rewards.c ---- */

/* Learns the rewards' shape from restored envs, whose next step may be an autoreset. 0 or -1. */
int rewards_learn_shape(const struct batch_object *self, struct rows rows);
/* An array with a row for each of `rows`. */
PyObject *rewards_stack(const struct batch_object *self, struct rows rows);
/* The reward of a single env: a float, or an array. */
PyObject *rewards_single(const struct batch_object *self);

/* ---- results/casts.c ---- */

/* Writes a leaf of an observation in `row`, converted to the leaf's dtype, and logs the batch's
 * first conversion that changes a value. A failure leaves an exception only if it is one such as
 * Ctrl-C's. */
enum farm_status cast_store(const struct batch_object *self, const struct farmer_space *leaf,
                            struct span value, uint8_t *row, struct farm_error *err);

/* ---- results/shards.c ---- Here each of `rows` is a shard. ---- */

/* How many rows the arrays of these envs have. */
size_t shards_count_rows(const struct batch_object *self, struct rows rows);
/* What the batch's `stack` makes of the observations of `observed`, and of the columns of each of
 * `rows`. See ShardResults in envfarm/_trainer/shard_results.py. */
PyObject *shards_results(const struct batch_object *self, struct rows observed, struct rows rows,
                         bool of_reset);

/* ---- results/shard_columns.c ---- */

/* A tuple of the rewards, terminations, truncations and info of a step of these shards. NULL
 * without an exception if one has a fault, or unless all have the same keys, and under them numeric
 * arrays of one dtype and row shape. */
PyObject *shard_columns_join(const struct batch_object *self, struct rows shards);

/* ---- clones.c ---- */

/* `arguments` is (count, timeout). */
int clones_start(struct batch_object *self, PyObject *arguments);
/* A list of Batches. If the wait is interrupted, nothing stays leased. */
PyObject *clones_collect(struct batch_object *self);

/* ---- snapshots.c ---- */

int snapshots_init(PyObject *module);
PyObject *snapshot_of_env(const struct batch_object *self, size_t env);

/* ---- results/results.c ---- */

/* Of a step of all envs. */
result_converter results_of_step;
/* These three are of the chosen envs. A recv gives a step's results and the envs' indices. */
result_converter results_of_recv;
result_converter results_of_reset;
result_converter results_of_call;
PyObject *stats_as_dict(const struct stats *stats);

#endif
