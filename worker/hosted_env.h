/* One env in a worker, and the operations on it: autoreset, start records and handing over. */
#ifndef WORKER_HOSTED_ENV_H
#define WORKER_HOSTED_ENV_H

#include "common/protocol/rpc.h"
#include "common/protocol/space.h"
#include "common/protocol/worker_channel.h"
#include "worker/host.h"
#include "worker/ports.h"
#include "worker/step_timer.h"

/* What the envs of one worker share. */
struct worker_context {
    const struct host *host;
    struct progress *progress;
    struct host_failure failure; /* Of the operation that has just failed. */
    struct buffer start;
    struct buffer checkpoint;
    struct buffer mailbox_offer; /* How a trainer opens the worker's mailbox. Or empty. */
    size_t max_message;
    bool departing; /* The running item hands over to its holder, if it comes to a reset. */
    bool replaying;
    bool retiring; /* A recycling limit was reached: each env leaves at its next reset. */
};

/* All zeroes is a place without an env. */
struct hosted_env {
    bool occupied;
    bool alone; /* It has its worker to itself. */
    const struct host *host;
    void *instance;
    size_t slot;
    struct port_claim ports;
    struct buffer description;
    struct farmer_space *action_space;

    enum autoreset autoreset;
    bool checks_actions;
    bool sends_starts;
    bool sends_tallies;
    uint64_t checkpoint_steps; /* 0 for none. */
    uint64_t recycle_episodes, recycle_steps, recycle_memory;

    bool ended;             /* The last step ended the episode. */
    struct buffer finished; /* With "same_step": that step's result, until a reset succeeds. */
    bool in_episode;        /* There has been a step since the last reset. */
    bool was_restored;      /* And it has not been reset since. */
    uint64_t unsaved_steps; /* Since the last reset or checkpoint. */
    struct buffer warning;  /* Packed text, if it was restored without some of its state. */
    uint64_t episodes, steps;
    struct step_timer timer;
};

void worker_context_free(struct worker_context *worker);

/* Makes this the env whose code is running, and returns the one that was. Either may be NULL. */
struct hosted_env *hosted_env_select(struct hosted_env *env);
/* Tells the farm that `op` starts now. */
void worker_mark(struct worker_context *worker, enum op op);

/* Runs one operation and appends its payload. Returns an enum farm_status, with `worker->failure`
 * filled unless it is FARM_OK, or STATUS_HANDOVER. `*ended` says whether an episode ended. */
int hosted_env_run(struct worker_context *worker, struct hosted_env *env, enum op op,
                   struct span argument, struct buffer *out, bool *ended);
void hosted_env_close(struct worker_context *worker, struct hosted_env *env);

#endif
