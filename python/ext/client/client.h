/* envfarm._client: libfarmer for Python. envfarm/_client.pyi describes what Python sees.
 *
 * Unless a comment says otherwise, a function needs the GIL, and fails with an exception set and
 * NULL or -1. */
#ifndef PYTHON_EXT_CLIENT_CLIENT_H
#define PYTHON_EXT_CLIENT_CLIENT_H

#include "python/ext/codec.h"

#include "farmer/batch/batch.h"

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
enum front { FRONT_SINGLE, FRONT_GYMNASIUM, FRONT_SB3 };

/* What has been started and not yet waited for. */
enum pending { PENDING_NONE, PENDING_STEP, PENDING_RESET, PENDING_CALL, PENDING_SEND };

#define FAULT_COUNTS 4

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
    size_t *all_envs; /* 0 to count - 1. */
    size_t *chosen;   /* The envs of the latest reset, call, send or recv. */
    size_t chosen_count;
    uint64_t counts[FAULT_COUNTS]; /* A copy, for when `batch` is in use or gone. */
};

/* Some of a batch's envs, in the order in which they become rows. */
struct rows {
    const size_t *envs;
    size_t count;
};

/* ---- farmer_object.c ---- */

int farmer_object_init(PyObject *module);
/* Keeps the farmer from being freed until the matching leave. */
void farmer_object_enter(struct farmer_object *self);
void farmer_object_leave(struct farmer_object *self);

/* ---- batch_object.c ---- */

int batch_object_init(PyObject *module);
/* Takes over `batch`, on failure too. */
PyObject *batch_object_new(struct farmer_object *owner, struct farmer_batch *batch,
                           enum front front, bool pickles);

/* ---- waiting.c ---- */

/* A stretch inside the library without the GIL. Signal handlers run during it. */
struct wait {
    PyThreadState *thread;
    struct farmer_object *farmer;
    const bool *closing; /* The handle's flag. May be NULL. */
    bool abandoned;      /* An exception is set. */
};

int waiting_init(void);
void waiting_set_hooks(struct farmer *farmer, enum farmer_log_level least);
/* Lets go of the GIL. `farmer` is NULL for the wait that closes it. */
void wait_begin(struct wait *wait, struct farmer_object *farmer, const bool *closing);
/* Takes the GIL back. Fails if Python raised meanwhile, whatever the library returned. */
int wait_end(struct wait *wait);
/* Hands queued lines to Python's logging. */
int log_flush(void);

/* ---- raising.c ---- These always give NULL. ---- */

PyObject *raise_error(const struct farm_error *err);
/* `details` are a host's, and `env` is the index to show or -1. */
PyObject *raise_failure(const struct farm_error *err, struct span details, Py_ssize_t env,
                        bool pickles);
/* Raises what a function of envfarm._trainer.exceptions makes of the tuple in `format`. */
PyObject *raise_made_by(const char *function, const char *format, ...);

/* ---- staging.c ---- On failure nothing is staged. ---- */

/* `actions` is an iterable of one action for each row. */
int stage_actions(struct batch_object *self, struct rows rows, PyObject *actions);
/* `arguments` is a list of one argument of `op` for each row. */
int stage_arguments(struct batch_object *self, struct rows rows, enum op op, PyObject *arguments);

/* ---- observations.c ---- */

/* Arrays with a row for each env, nested as the space is. A list if it has no fixed layout. */
PyObject *observations_stack(const struct batch_object *self, struct rows rows);

/* ---- infos.c ---- */

/* The infos of `rows` in Gymnasium's layout. With `by_env`, arrays have a place for every env of
 * the batch; without, one for each row. */
PyObject *infos_merge(const struct batch_object *self, struct rows rows, bool by_env);

/* ---- results.c ---- */

PyObject *results_of_step(const struct batch_object *self, struct rows rows);
PyObject *results_of_reset(const struct batch_object *self, struct rows rows);
PyObject *results_of_call(const struct batch_object *self, struct rows rows);

#endif
