/* What the farmer remembers of an env's episode: its last transition, what a replacement must be
 * told, and what it takes to end the episode truthfully if the env is lost. */
#ifndef FARMER_CORE_EPISODE_H
#define FARMER_CORE_EPISODE_H

#include "common/base/clock.h"
#include "common/protocol/arena_ref.h"
#include "common/protocol/transition.h"

/* All zeroes is an env that has never been reset. */
struct episode {
    bool begun;
    bool over;                    /* It has ended, and the next has not begun. */
    struct transition transition; /* Points into `payload` or `shared`. */
    struct buffer payload;
    struct buffer incoming;
    struct span shared; /* Its part of the arena, whose halves take turns. Or empty. */
    uint64_t shared_offset;
    uint64_t length;
    mono_ms began_at;

    struct buffer start; /* The env's state from just before the reset. */
    uint64_t seed_hash;  /* 0 unless that reset was seeded, which the state does not show. */
    struct buffer calls; /* The calls since that set an attribute, end to end. */
    size_t call_count;
};

/* Takes the payload of a reset with this packed argument, or of a step. False, with nothing
 * changed, if it is no transition. */
bool episode_take_reset(struct episode *episode, struct span payload, struct span argument,
                        mono_ms now);
bool episode_take_step(struct episode *episode, struct span payload, mono_ms now);
/* Where a worker may write the next step, leaving the last one whole. */
struct arena_ref episode_next_place(const struct episode *episode);
void episode_note_call(struct episode *episode, struct span call);

/* Append the arguments that bring a replacement up: of its restore, and of its first reset. */
void episode_pack_restore(const struct episode *episode, struct buffer *out);
void episode_pack_reset(const struct episode *episode, struct buffer *out);

/* Ends the episode with its last observation, and `fault` as the cause. `statistics_key` is where
 * the env records them, or empty. With "same_step", `next` is the payload of the replacement's
 * reset; otherwise it is empty. */
bool episode_truncate(struct episode *episode, struct span fault, struct span statistics_key,
                      struct span next, mono_ms now);
void episode_free(struct episode *episode);

#endif
