/* What it takes to rebuild an env's present episode on another slot: a saved state, the items that
 * have run since, and a digest of what they gave the trainer. */
#ifndef FARMER_CORE_RECORDER_H
#define FARMER_CORE_RECORDER_H

#include "common/protocol/rpc.h"
#include "common/protocol/transition.h"

/* All zeroes but `limit` is the journal of an env that has done nothing. */
struct recorder {
    size_t limit;    /* Bytes. 0 records nothing. */
    bool overflowed; /* Until the next episode or checkpoint. */
    bool mid_episode;
    struct buffer state;
    struct buffer items; /* Each [operation, argument], end to end. */
    size_t count;
    uint64_t digest;
};

static inline bool recorder_is_whole(const struct recorder *recorder)
{
    return recorder->limit && !recorder->overflowed;
}

/* An episode has begun with this transition. `argument` is the reset's, or empty for an autoreset.
 */
void recorder_note_reset(struct recorder *recorder, struct span argument,
                         const struct transition *transition);
/* The step may have been an autoreset, or have ended with one. */
void recorder_note_step(struct recorder *recorder, struct span action,
                        const struct transition *transition);
/* A call, or an operation in which the env raised. Either may have changed the env. */
void recorder_note_other(struct recorder *recorder, enum op op, struct span argument);

/* Appends the argument of the restore that replays it, whose payload should equal `digest`. */
void recorder_pack(const struct recorder *recorder, struct buffer *out);
void recorder_free(struct recorder *recorder);

#endif
