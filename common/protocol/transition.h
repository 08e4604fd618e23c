/* What a reset or a step gives: [observation, reward, terminated, truncated, info], and at times a
 * sixth element, a map of extras. A reset has reward 0 and both flags false. */
#ifndef COMMON_PROTOCOL_TRANSITION_H
#define COMMON_PROTOCOL_TRANSITION_H

#include "common/msgpack/reader.h"

#define TRANSITION_FIELDS 5

/* How a reward that is one number is packed. It follows the type that the env gave. */
enum reward_type { REWARD_FLOAT64, REWARD_FLOAT32, REWARD_INTEGER };

/* The spans are packed values inside the payload. Extras that are absent are empty. */
struct transition {
    struct span observation;
    double reward;            /* NaN if the reward is an array. */
    struct span reward_array; /* A typed array with several objectives, in the reward's place. */
    enum reward_type reward_type;
    bool terminated;
    bool truncated;
    struct span info;
    struct span final_observation; /* An episode ended, and "same_step" began the next. */
    struct span final_info;
    struct span start;  /* An episode began: the env's saved state from just before its reset. */
    struct span tally;  /* The episode's return so far, as the env's own statistics count it. */
    struct span length; /* Likewise its length, which differs where frames are skipped. */
    struct span checkpoint; /* The env's saved state from just before this step. */
    struct span timing;     /* Now and then: what the env's earlier steps took. See timing.h. */
    struct span warning;    /* Text: the env was rebuilt without some of its state. */
    struct span fault;      /* Text: the farmer made this transition up, to end a broken episode. */
    /* From a host whose rewards and flags have a shape. The scalars above are then a summary, which
     * alone says whether the lease's episode has ended. */
    struct span rewards, terminations, truncations;
};

bool transition_read(struct span payload, struct transition *transition);
/* An integer that a double may not hold exactly is packed as a float64. */
void transition_pack_reward(struct buffer *out, double reward, enum reward_type type);
void transition_pack(struct buffer *out, const struct transition *transition);

/* What a replay is verified by. All zeroes is the digests of no transitions. */
struct digests {
    uint64_t results; /* Of observations, rewards and flags. Release 0.1.0 has only this one. */
    uint64_t infos;   /* Of the parts of infos that info_digest() covers. */
};

/* Carries them on over what the trainer was given. At an episode's start that is only the
 * observation and the info: with "same_step" the rest belongs to the episode before. */
void digests_add(struct digests *digests, const struct transition *transition);

#endif
