/* The insides of a batch. A member is one env of it, or a spare, and outlives any one lease: it
 * takes the caller's operation through whatever items that needs, a replacement's included. */
#ifndef FARMER_CORE_ENV_H
#define FARMER_CORE_ENV_H

#include "farmer/batch/config.h"
#include "farmer/core/episode.h"
#include "farmer/core/recorder.h"
#include "farmer/lease/farm_route.h"

/* FREE -> STAGED -> WORKING -> DONE -> FREE */
enum phase { PHASE_FREE, PHASE_STAGED, PHASE_WORKING, PHASE_DONE };

/* What the item under way is for. */
enum purpose {
    PURPOSE_OPERATION,
    PURPOSE_INSPECT,
    PURPOSE_RESTORE,
    PURPOSE_REPLAY,
    PURPOSE_MOVE,    /* A replay on the understudy's lease. */
    PURPOSE_DEPART,  /* The operation, but handed over if it comes to a reset. */
    PURPOSE_RESUME,  /* The rest of it, on the new lease. */
    PURPOSE_PRIME,   /* A reset that nobody sees, so that a replacement can take a call. */
    PURPOSE_RESTART, /* A replacement's reset, in the place of the autoreset that was due. */
    PURPOSE_TRUNCATE /* The same, with "same_step", as the second half of a truncation. */
};

enum count { COUNT_FAULTS, COUNT_REPLAYS, COUNT_FALLBACKS, COUNT_MOVES, COUNT_KINDS };

struct env {
    size_t index; /* An understudy has that of the env which it is for. */
    bool standby; /* A spare or an understudy: it is only built, and its lease then taken over. */
    struct list link; /* Among the staged, the needy or the done. */
    struct lease lease;
    struct episode episode;
    struct recorder recorder;

    enum phase phase;
    enum op op; /* OP_INSPECT only builds the env. */
    struct buffer argument;
    bool apart;
    enum purpose purpose;
    struct buffer purpose_argument;

    enum farm_status status; /* The rest of this group are for DONE. */
    struct buffer message;
    struct buffer value; /* Of a call; or the host's details of a failure. */
    bool unpublished;    /* Its transition is newer than the C caller's copy. */

    struct buffer description;
    uint64_t spaces_hash;
    bool inspected; /* The lease's env has been built, and has the right spaces. */

    /* What a fault leaves to be done. */
    bool needs_replay, needs_restore, needs_prime, needs_restart, owes_truncation;
    bool broken;  /* The fault was raised. Only a reset mends it. */
    bool mending; /* It is in a reset with one that is broken, so its own fault is not raised. */
    struct buffer fault;
    unsigned strikes; /* Faults since its last completed step, those that are replayed apart. */
    unsigned replays, blames; /* For this operation: replays, and faults that were its own env's. */

    bool needs_resume; /* `purpose_argument` holds a handover. */
    bool on_trial;     /* It has its understudy's lease, and the understudy minds the old one. */
    bool stays_for_episode; /* It could not be moved by replay. */
};

struct farmer_batch {
    struct farmer *farmer;
    struct batch_config config;
    uint64_t ticket;
    bool open; /* Every env has been built once. */
    struct farmer_space *observation_space, *action_space;
    const struct env *model; /* The first to be built. */
    char model_farm[ADDRESS_TEXT_SIZE];
    char model_code[32]; /* Its fingerprint. Empty once another has been warned of. */

    struct env *envs; /* The envs, then the spares. */
    size_t env_count;
    struct env *move_targets; /* One for each env, once any has had to move. */
    uint64_t counts[COUNT_KINDS];
    struct list staged, done;
    struct list collected; /* The envs that the latest collect took, until a stage or collect. */
    size_t pending, done_count, failed_count; /* Of envs: WORKING or DONE, DONE, and DONE badly. */
    const struct env *last_failed;
    size_t warned_worker;
    mono_ms warned_at;

    mono_ms attended_at; /* When a wait last moved the work on. */
    struct transport transport;
    struct poll_set watch;
    struct provision *provision;
    struct span shared;          /* Its part of a private farm's arena, or empty. */
    struct c_results *c_results; /* For C callers. */
};

/* `*env` starts as all zeroes. */
void env_init(struct env *env, size_t index, bool standby);
/* Built, and on a farm that is neither lost nor draining. */
bool env_is_ready_standby(const struct env *standby);
/* Releases its lease, unless it is still being built. */
void env_dismiss_standby(struct farmer_batch *batch, struct env *standby);

/* Sets a WORKING member on its next errand, or finishes it, or puts it among the needy. */
void env_proceed(struct farmer_batch *batch, struct env *env, mono_ms now);
/* `details` may be empty. */
void env_fail(struct farmer_batch *batch, struct env *env, const struct farm_error *err,
              struct span details);
transport_receiver env_receive;
void env_free(struct farmer_batch *batch, struct env *env);

/* Checks the description of a newly built env, and keeps it. FARM_ECONFIG if its spaces differ from
 * what they must be. */
FARM_MUST_CHECK enum farm_status space_check_description(struct farmer_batch *batch,
                                                         struct env *env, struct span description,
                                                         struct farm_error *err);

#endif
