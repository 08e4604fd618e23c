/* A world round one real env of farmer/core, whose instances are the worker's real hosted envs.
 *
 *   trainer.c     chooses the operations
 *   batch.c       gives the env its effects, its leases and its standbys
 *   farm.c        runs each item, and makes trouble
 *   host.c        hosts the game of game.c in the worker's code
 *   reference.c   an undisturbed game, against which results and instances are checked
 *   rules.c       what docs/faults.md and docs/replay.md say must follow each item
 *   snapshots.c   takes and restores the trainer's own snapshots, and checks what comes of that
 *   coverage.c    what a run must have met
 *
 * The last four are the oracle. It knows what the trainer asked for and what the farm did. It
 * reads the env's state only for coverage, its recorder only to measure it, and its fate only to
 * learn whether a record that may have passed its limit did. */
#ifndef TESTS_SIMULATION_ENV_WORLD_H
#define TESTS_SIMULATION_ENV_WORLD_H

#include "farmer/core/env.h"
#include "tests/c/simulation/env/game.h"
#include "worker/hosted_env.h"

#define ARENA_OFFSET 4096
/* Half of it holds most steps, but not all of those that begin an episode. */
#define ARENA_SIZE 256
#define STATISTICS_KEY "episode"
/* In the place of an event: the instance was given up for a restore that then failed. */
#define MADE_ROOM UINT64_MAX

#define PROMISE(condition, text) ((condition) ? (void)0 : promise_broken(text, __FILE__, __LINE__))
_Noreturn void promise_broken(const char *text, const char *file, int line);

#define BIT(number) (1U << (number))

// clang-format off
#define TROUBLES(X) \
    X(NONE) X(LEASE_REFUSED) X(DIES_BEFORE) X(DIES_AFTER) X(DIES_BLAMED) X(FARM_LOST) \
    X(STALE_LEASE) X(BUILD_ERROR) X(OTHER_SPACES) X(NONSENSE_RESULT) X(NONSENSE_ERROR) \
    X(TOO_LARGE) X(UNDELIVERED) X(RAISES_BEFORE) X(RAISES_AFTER) X(CANNOT_TRAVEL) \
    X(REFUSES_STATE) X(REFUSES_SETTER) X(NOT_DETERMINISTIC)

/* What a run must have met, beside each trouble in each state and each change of state. */
#define SIGHTS(X) \
    X(truncation) X(repeated_truncation) X(raised_fault) X(replay) X(replay_from_checkpoint) \
    X(second_blame) X(ninth_replay) X(overflow) X(incomplete_record) X(fourth_replacement) \
    X(move_by_replay) X(move_at_reset) X(recycling) X(spare) X(failed_standby) X(arena) \
    X(outgrown_arena) X(refused_operation) X(second_play) X(restore) \
    X(restore_of_lost_episode) X(failed_restore) X(failed_restore_without_room)
// clang-format on
#define AS_TROUBLE(name) TROUBLE_##name,
enum trouble { TROUBLES(AS_TROUBLE) TROUBLE_COUNT };
#define AS_SIGHT(name) SAW_##name,
enum sight { SIGHTS(AS_SIGHT) SIGHT_COUNT };

/* A lease and its instance, alone in a worker. */
struct lease {
    struct worker_context worker;
    struct progress progress;
    struct hosted_env hosted;
    bool ended;         /* Its holder has been told that it is over. */
    bool half_restored; /* It was sent a snapshot that it did not take whole. */
};

/* An item, and what the farm did with it. */
struct item {
    enum op op;
    struct span argument;
    bool on_target;  /* It went to the move target's lease. */
    bool had_target; /* A target was ready when it was sent. */
    bool replays, from_checkpoint;

    enum trouble trouble;
    bool struck; /* The trouble found something to spoil. */
    bool ran, recycled, handed_over, blamed;
    enum farm_status status; /* What the env should make of the answer. */
};

/* What the batch knows of an env or a standby. */
struct entry {
    struct env env;
    struct lease *lease; /* Or NULL. */
    enum { OWED_NOTHING, OWED_LEASE, OWED_OUTCOME } owed;
    bool busy;
    struct item item;
    unsigned farms_excluded; /* During this operation. */

    /* What it has done since its last event began. */
    unsigned reports; /* A bit for each enum env_report. */
    bool excluded;
};

struct settings {
    struct env_policy policy;
    bool seeded; /* The first episode that the trainer sees has a seed. */
    bool arena, statistics, counts_length;
    unsigned checkpoint_steps, recycle_steps;
    unsigned trouble, bursts, standbys, resets, ends; /* Chances in a hundred. */
    unsigned restores;
    unsigned due_resets; /* The chance of a reset when there is no episode to step. */
};

/* What the trainer should be given for a reset or a step. */
struct result {
    uint64_t observation, reward, steps;
    bool terminated;
    bool begins; /* It is an episode's first. */
    bool has_final;
    uint64_t final_observation;
};

/* The env as it would be if nothing outside it had gone wrong since its last replacement. */
struct reference {
    struct game game;
    bool generator_known;    /* False from a new instance until the trainer has seen its episode. */
    bool ended;              /* Its last step ended the episode. */
    struct result last_step; /* With "same_step", `terminated` means that its reset is still due. */
    struct lasting kept;     /* What a replacement must be given. */

    /* What the trainer has seen. */
    bool begun, over;
    uint64_t observation, generator, score, length;
    uint32_t action; /* Of the last step that it was given. */

    bool replaced;   /* The instance is a replacement, whose episode the trainer has not seen. */
    bool primed;     /* That replacement has made a reset in order to take a call. */
    bool broken;     /* A fault was raised, and no reset has succeeded since. */
    uint64_t cut_by; /* The event that cut an episode short, until that is announced. Or 0. */

    /* What a replay would have to repeat. */
    size_t record_size; /* At most. */
    bool unrepeatable;  /* An operation in it may go otherwise the second time. */
    bool incomplete;    /* The farmer cannot know how far an operation in it went. */
};

/* The counts that the documented limits apply to. */
struct limits {
    unsigned replays, blames; /* During this operation. */
    unsigned replacements;    /* Since a step was completed. */
    uint64_t lost_at;         /* The event that lost the instance, until it is replayed. Or 0. */
    bool move_postponed;
};

/* A trouble that strikes again and again in one state. */
struct burst {
    enum trouble trouble;
    unsigned left;
};

struct world {
    uint64_t random;  /* It decides the operations and the troubles. */
    uint64_t entropy; /* It gives each new instance its generator, and decides nothing else. */
    uint64_t event;   /* The number of this one. It is also the time, and names the farm. */
    struct settings settings;
    struct env_policy standby_policy;
    struct entry main, standby;
    bool swapped;        /* The two have each other's leases. */
    struct lease *aside; /* The env's lease from before a restore, or NULL. */
    bool lease_came_back;
    uint8_t arena[ARENA_SIZE];

    struct input input; /* The trainer's operation. */
    bool repairs;
    uint64_t stream; /* A digest of all that the trainer has been given. */

    struct item *item;             /* The one that is running. */
    enum flaw forced[OP_CALL + 1]; /* Flaws that this run of the operation has, and no other. */
    struct burst bursts[ENV_STATE_COUNT];

    struct reference reference;
    struct limits limits;

    /* The trainer's latest snapshot, and the reference at that point. */
    struct {
        struct buffer bytes;
        struct reference reference;
    } saved;
};
extern struct world world;

/* From 0 up to, but not including, `count`. */
size_t roll(size_t count);
static inline bool chance(unsigned percent)
{
    return roll(100) < percent;
}

/* A lone lease that raises its faults is never rebuilt or moved, so it keeps no records. */
static inline bool keeps_records(void)
{
    const struct env_policy *policy = &world.settings.policy;
    return !policy->single || policy->on_fault != ON_FAULT_RAISE || policy->snapshots;
}

static inline bool ends_lease(enum farm_status status)
{
    return status == FARM_EFAULT || status == FARM_ELOST || status == FARM_ESTALE ||
           status == FARM_EBUILD || status == FARM_EPROTOCOL;
}

/* trainer.c */
/* False if the env could not be built. */
bool trainer_open(void);
/* False if the trainer has started again, and its new env could not be built. */
bool trainer_operate(void);
void trainer_check_healing(void);

/* batch.c */
void batch_open(void);
/* Takes the env through `world.input`. */
void batch_run_operation(void);
void batch_close(void);

/* farm.c */
struct lease *farm_grant(void);
/* Takes NULL. */
void farm_release(struct lease *lease);
enum trouble farm_choose_trouble(enum env_state state);
/* Completes `item`, and gives its outcome, which borrows from `payload`. */
struct env_outcome farm_run(struct lease *lease, struct item *item, struct buffer *payload);
/* The name that the farm had at that event. It lasts until the next call. */
const char *farm_name(uint64_t event);

/* host.c */
const struct host *game_host(void);
/* The input as it runs this time. */
struct input with_forced_flaw(struct input input);

/* reference.c */
/* The episode is given up, and a replacement will go on. */
void reference_replace(uint64_t cause);
void reference_prime(const struct item *item);
void reference_check_instance(const char *promise);
/* Checks the result of the operation that has just ended. */
void reference_check_operation(void);

/* rules.c */
/* These check what the env or the standby has made of the outcome of `item`. */
void rules_check_env(const struct item *item);
void rules_check_standby(const struct item *item);
/* Whether the item is the trainer's operation, or a reset that is made in the place of its step. */
bool item_is_operation(const struct item *item);
bool item_is_mishap(const struct item *item);
bool rules_show_farm_unfit(const struct item *item, bool is_first_build);
bool rules_record_is_whole(void);

/* snapshots.c */
void snapshots_take(void);
void snapshots_restore(void);
void snapshots_check_item(const struct item *item);

/* coverage.c */
bool trouble_can_strike(enum trouble trouble, enum env_state state);
void coverage_note(enum sight sight);
void coverage_note_trouble(enum trouble trouble, enum env_state state);
void coverage_note_change(enum env_state from, enum env_state to);
void coverage_print(void);
/* Prints each thing that never arose, and returns how many there are. */
size_t coverage_print_gaps(void);

#endif
