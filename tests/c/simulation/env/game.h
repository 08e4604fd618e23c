/* The rules of a small env, which both the instances and the reference follow. All that is done to
 * a game leaves a mark on it, so two games are equal only if they have had the same history. */
#ifndef TESTS_SIMULATION_ENV_GAME_H
#define TESTS_SIMULATION_ENV_GAME_H

#include "common/protocol/call.h"
#include "common/protocol/rpc.h"

#define ATTRIBUTES 2

/* How an operation goes wrong inside the env. */
enum flaw { FLAW_NONE, FLAW_RAISES_BEFORE, FLAW_RAISES_AFTER, FLAW_CANNOT_TRAVEL, FLAW_COUNT };

/* A step, a reset or a call. */
struct input {
    enum op op;
    uint32_t value; /* The action, the reset's option or the call's argument. */
    enum flaw flaw;
    bool ends; /* The step ends the episode, so that no episode's length depends on a generator. */
    bool seeded;
    uint64_t seed;
    enum call_effect effect;
    size_t attribute;
};

/* What outlasts an episode. */
struct lasting {
    uint64_t generator; /* Only a reset draws from it. */
    uint64_t level;     /* It shows only in the next episode. */
    uint64_t attributes[ATTRIBUTES];
};

/* All zeroes but the generator is a new game. It has no padding, so its bytes can be compared. */
struct game {
    struct lasting lasting;
    uint64_t running;
    uint64_t position;
    uint64_t secret; /* No observation shows it. */
    uint64_t steps, score;
};

uint64_t mix(uint64_t a, uint64_t b);

enum farm_status game_reset(struct game *game, const struct input *input);
enum farm_status game_step(struct game *game, const struct input *input, bool *ended);
enum farm_status game_call(struct game *game, const struct input *input);
uint64_t game_observation(const struct game *game);
uint64_t game_reward(const struct input *input);
/* What every call gives. It does not depend on the generator. */
uint64_t game_answer(const struct game *game);

/* An input as the argument of an operation, and back. */
void input_pack(const struct input *input, struct buffer *out);
struct input input_of_step(struct span action);
struct input input_of_reset(struct span seed, struct span options);
struct input input_of_call(struct span call);

#endif
