/* Keeps a snapshot of one env up to date, from the operations that it runs and their results.
 *
 * There is one log. It always has the calls that have set an attribute since the episode began.
 * While a replay is possible, it has every other operation since the saved state too. */
#ifndef FARMER_CORE_RECORDER_H
#define FARMER_CORE_RECORDER_H

#include "common/protocol/snapshot.h"
#include "common/protocol/transition.h"

/* All zeroes but `limit` is the recorder of an env that has done nothing. */
struct recorder {
    size_t limit; /* The most bytes that a replay may take. With 0, only setters are logged. */
    /* Either of these rules out a replay, until the next episode or checkpoint. */
    bool overflowed; /* The limit was passed. */
    bool incomplete; /* The env may have run only a part of an operation. */

    struct buffer start;   /* The env's state from just before the episode's reset. */
    uint64_t seed_hash;    /* 0 unless that reset had a seed, which the state does not show. */
    struct buffer effects; /* What calls have changed since, as the host reported it. Or empty. */
    struct buffer checkpoint; /* A later state, or empty. */

    struct buffer log; /* Operations as snapshot_pack_operation() makes them, end to end. */
    size_t count;
    bool has_setters;
    size_t older_count, older_size; /* The front of the log, which the checkpoint covers. */
    struct digests digests;         /* Of the results of the rest. */
    bool skips_infos; /* The digest of infos is not known, as a stored record lacked it. */
};

static inline bool recorder_can_replay(const struct recorder *recorder)
{
    return recorder->limit && !recorder->overflowed && !recorder->incomplete;
}

static inline size_t recorder_replay_length(const struct recorder *recorder)
{
    return recorder->count - recorder->older_count;
}

/* An episode has begun with `transition`. `argument` is the reset's, or empty for an autoreset. */
void recorder_note_reset(struct recorder *recorder, struct span argument,
                         const struct transition *transition);
/* The step may have been an autoreset, or have ended with one. */
void recorder_note_step(struct recorder *recorder, struct span action,
                        const struct transition *transition);
/* Notes an operation that gave no transition: a call, or anything that failed. It may have changed
 * the env all the same. */
void recorder_note_other(struct recorder *recorder, enum op op, struct span argument,
                         enum farm_status status);
/* Notes a step or a reset that may have stopped half-way, which a replay cannot repeat. */
void recorder_note_partial(struct recorder *recorder);
/* For an env that was replaced before its first episode, and has been given only the setters. */
void recorder_keep_only_setters(struct recorder *recorder);
/* Drops the saved state and the setters, so that the next replacement starts as a new env. */
void recorder_forget_state(struct recorder *recorder);

/* Appends the argument of the `restore` that rebuilds the env exactly. */
void recorder_pack_replay(const struct recorder *recorder, struct buffer *out);
/* NULL if that `restore` has answered with the right digests, or else what was different. */
const char *recorder_difference(const struct recorder *recorder, struct span answer,
                                bool compares_infos);
/* Appends the argument of the `restore` from which a replacement begins another episode. */
void recorder_pack_restart(const struct recorder *recorder, struct buffer *out);
/* Appends the argument of a replacement's first reset. `wanted` is the trainer's own, or empty. */
void recorder_pack_first_reset(const struct recorder *recorder, struct span wanted,
                               struct buffer *out);

/* Appends the whole record as a map, for a stored snapshot. */
void recorder_pack(const struct recorder *recorder, struct buffer *out);
/* Whether a value is such a map. With `replays`, it must hold a result to verify a replay by. */
bool recorder_can_unpack(struct span packed, bool replays);
/* Replaces the record with such a map's, and lifts the limit. */
void recorder_unpack(struct recorder *recorder, struct span packed);
/* A record that is too large for the new limit keeps only its setters. */
void recorder_set_limit(struct recorder *recorder, size_t limit);
/* Leaves all zeroes. */
void recorder_free(struct recorder *recorder);

#endif
