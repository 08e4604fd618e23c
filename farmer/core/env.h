/* One env of a batch, as a state machine without I/O or a clock. It outlives any one lease: it
 * takes the trainer's operation through whatever items that needs, a replacement's included.
 *
 * The events are the functions below. The actions are the effects that it calls, none of which may
 * call back into it. docs/architecture.md draws the states. */
#ifndef FARMER_CORE_ENV_H
#define FARMER_CORE_ENV_H

#include "common/protocol/lease_options.h"
#include "farmer/core/episode.h"
#include "farmer/core/recorder.h"

/* What the env is waiting for. From ENV_BUILDING on, it has exactly one item under way. */
enum env_state {
    ENV_IDLE,
    ENV_AWAITING_LEASE,
    ENV_BUILDING,   /* The new instance is built, and describes itself. */
    ENV_REPLAYING,  /* It is brought to the very point where the lost one was. */
    ENV_RESTORING,  /* It is given the state that outlasts an episode. */
    ENV_LOADING,    /* It is brought to the point where a user's snapshot was taken. */
    ENV_PRIMING,    /* It makes a reset that nobody sees, so that it can take a call. */
    ENV_RESTARTING, /* It makes its first reset, in the place of a step. */
    ENV_RUNNING,    /* The trainer's own operation. */
    ENV_DEPARTING,  /* The same, but a reset is left undone and handed over. */
    ENV_RESUMING,   /* The old instance makes that reset after all. */
    /* In these two the env has the move target's lease. The target keeps the old lease until the
     * new instance has been verified. */
    ENV_MOVING_BY_REPLAY,
    ENV_MOVING_AT_RESET,
    ENV_STATE_COUNT
};

/* How far the instance, which is the env's simulator in a worker, has come. */
enum instance_stage {
    INSTANCE_NONE,
    INSTANCE_LEASED,
    INSTANCE_BUILT,
    INSTANCE_RESTORED, /* It has the lasting state of the one that was lost, but no episode. */
    INSTANCE_PRIMED,   /* It has an episode that the trainer has not seen. */
    INSTANCE_CURRENT,  /* It is where the trainer believes the env to be. */
    INSTANCE_HANDED_OVER
};

/* What has become of the episode that the trainer saw last. */
enum episode_fate {
    EPISODE_INTACT, /* It can go on, if need be after a replay. */
    EPISODE_CUT,    /* It is lost, and the trainer is still to be given its truncation. */
    EPISODE_CLOSED, /* Its instance was lost, and the trainer knows that it is over. */
    EPISODE_BROKEN  /* The fault was raised, and only a reset is accepted. */
};

/* What an env tells its batch, for counters and the log. */
enum env_report {
    ENV_REPORT_FAULT,
    ENV_REPORT_BUILD_FAULT,
    ENV_REPORT_REPLAYING,
    ENV_REPORT_REPLAYED,
    ENV_REPORT_REPLAY_IMPOSSIBLE,
    ENV_REPORT_REPLAY_FAILED,
    ENV_REPORT_REPLACING,
    ENV_REPORT_STATE_LEFT, /* The cause begins with the env's name and a colon. */
    ENV_REPORT_MOVED,
    ENV_REPORT_MOVE_POSTPONED, /* It will move at its episode's end. */
    ENV_REPORT_MOVE_FAILED     /* It will try again with another target. */
};

struct env;

struct env_effects {
    /* Answer with env_leased() or env_refused(). */
    void (*request_lease)(struct env *env);
    void (*release_lease)(struct env *env);
    /* The lease's farm cannot serve this env. `details` are the host's, or empty. */
    void (*exclude_farm)(struct env *env, const struct farm_error *why, struct span details);
    /* Answer with env_receive(). `argument` lasts until then. */
    void (*send)(struct env *env, enum op op, struct span argument);
    /* FARM_ECONFIG if the instance is not of the kind that the batch has. */
    enum farm_status (*check_description)(struct env *env, struct span description,
                                          struct farm_error *err);

    /* A move target is an instance that is built and waiting on another farm. */
    bool (*has_target)(struct env *env);
    void (*swap_with_target)(struct env *env);
    void (*release_target)(struct env *env);

    /* While a user's snapshot is loaded, the lease that the env had is kept aside. The batch may
     * release it to make room for the new one, and then it cannot be taken back. */
    void (*set_lease_aside)(struct env *env);
    bool (*take_lease_back)(struct env *env);
    void (*release_lease_aside)(struct env *env); /* Harmless if there is none. */

    /* `cause` is NULL where nothing has gone wrong. */
    void (*report)(struct env *env, enum env_report report, const char *cause);
    /* The env is idle again, and has its result. */
    void (*finish)(struct env *env);
};

struct env_policy {
    const struct env_effects *effects;
    enum autoreset autoreset;
    enum on_fault on_fault;
    size_t replay_limit;
    bool snapshots;     /* Every operation is recorded, whatever `on_fault` says. */
    bool ignores_infos; /* A replay counts even if its infos differ. */
    bool single;  /* A lone lease may be stepped past an episode's end, and ends with a fault. */
    bool shard;   /* It is a vector env, and `autoreset` is the mode that it has itself. */
    bool standby; /* A spare or a move target is only built, and gives up at its first failure. */
};

/* What the trainer has asked of an env. */
struct env_operation {
    enum op op; /* OP_INSPECT only has the instance built. OP_RESTORE is as loading.h says. */
    struct buffer argument;
    bool repairs;     /* It is part of a reset after a raised fault, so it raises no other. */
    unsigned replays; /* Begun for this operation. */
    unsigned blames;  /* Times that this operation has itself ended a worker. */

    struct recorder loaded;        /* In ENV_LOADING, the record of the user's snapshot. */
    enum instance_stage set_aside; /* That of the instance whose lease is kept aside. */
};

struct env {
    const struct env_policy *policy;
    enum env_state state;
    enum instance_stage instance;
    enum episode_fate fate;

    struct env_operation operation;
    struct buffer item; /* The argument of an item that is not the operation as it stands. */
    struct episode episode;
    struct recorder recorder;
    struct buffer description;
    struct buffer fault; /* Why the instance was lost. */
    unsigned strikes;    /* Replacements since the last completed step. */
    bool is_used;        /* It has been asked for something that may have changed it. */
    bool moves_at_reset; /* A move by replay has failed in a way that would happen again. */

    /* The result of the last operation. That of a step or a reset is in `episode`. */
    enum farm_status status;
    struct buffer message;
    struct buffer value; /* What a call gave, or the host's details of a failure. */
};

/* What came of an item. */
struct env_outcome {
    enum farm_status status;
    struct span payload; /* For a failure, as rpc_pack_error() makes it. */
    bool delivered;      /* False if the item certainly did not reach the instance. */
    const char *farm;    /* Its name, for messages. */
};

void env_init(struct env *env, const struct env_policy *policy);
void env_free(struct env *env);

/* Whether an idle env would take this operation. */
FARM_MUST_CHECK enum farm_status env_check_operation(const struct env *env, enum op op,
                                                     struct farm_error *err);
/* Starts an idle env on the operation whose argument is in `env->operation.argument`. */
void env_start(struct env *env, enum op op, bool repairs, mono_ms now);
/* These two answer a request for a lease. */
void env_leased(struct env *env, mono_ms now);
void env_refused(struct env *env, const struct farm_error *why, struct span details);
void env_receive(struct env *env, const struct env_outcome *outcome, mono_ms now);
/* An idle standby's lease has been released, or has gone to another env. */
void env_forget_lease(struct env *env);

/* How many operations the item that is being sent runs again. */
static inline size_t env_replayed_operations(const struct env *env)
{
    return (env->state == ENV_LOADING ? &env->operation.loaded : &env->recorder)->count;
}

static inline bool env_is_moving(const struct env *env)
{
    return env->state == ENV_MOVING_BY_REPLAY || env->state == ENV_MOVING_AT_RESET;
}

#endif
