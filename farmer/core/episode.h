/* An env's episode as the trainer has seen it: its last transition, and what it takes to end the
 * episode truthfully if the env is lost. */
#ifndef FARMER_CORE_EPISODE_H
#define FARMER_CORE_EPISODE_H

#include "common/base/clock.h"
#include "common/protocol/arena_ref.h"
#include "common/protocol/transition.h"

/* All zeroes is an env that has never been reset. */
struct episode {
    uint64_t transitions;         /* How many the env has given, in all its episodes. */
    bool over;                    /* It has ended, and the next has not begun. */
    struct transition transition; /* Points into `payload` or `shared`. */
    struct buffer payload;
    struct buffer incoming;
    struct span shared; /* Its part of the arena, whose halves take turns. Or empty. */
    uint64_t shared_offset;
    uint64_t length;
    mono_ms began_at;
};

static inline bool episode_has_begun(const struct episode *episode)
{
    return episode->transitions > 0;
}

/* Both take a payload, and give false, with nothing changed, if it is no transition. */
bool episode_take_reset(struct episode *episode, struct span payload, mono_ms now);
bool episode_take_step(struct episode *episode, struct span payload, mono_ms now);
/* Where a worker may write the next step, leaving the last one whole. */
struct arena_ref episode_next_place(const struct episode *episode);

/* Ends the episode with its last observation, and `fault` as the cause. `statistics_key` is where
 * the env records them, or empty. With "same_step", `next` is the payload of the replacement's
 * reset; otherwise it is empty. */
bool episode_truncate(struct episode *episode, struct span fault, struct span statistics_key,
                      struct span next, mono_ms now);
/* The same for a shard. The summary ends every row, unless `truncations` spares those that had just
 * ended. The info is not repeated, since it may tell of episodes' ends. */
bool episode_truncate_shard(struct episode *episode, struct span fault, struct span next,
                            mono_ms now);
void episode_free(struct episode *episode);

#endif
