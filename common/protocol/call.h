/* What the argument of a call, [verb, name, args, kwargs], can do to an env. */
#ifndef COMMON_PROTOCOL_CALL_H
#define COMMON_PROTOCOL_CALL_H

#include "common/base/buffer.h"

enum call_effect {
    CALL_READS, /* It changes nothing. */
    CALL_SETS,  /* It sets one attribute, so a later call for that attribute supersedes it. */
    CALL_RUNS   /* It runs the env's code, which may change anything. */
};

enum call_effect call_effect_of(struct span call);
/* Whether two calls that set attributes set the same one. */
bool call_sets_the_same(struct span a, struct span b);

/* The call that moves an env's generators to the streams that a seed decides, without a reset. */
void call_pack_reseed(struct buffer *out, uint64_t seed);
/* False for any other call. */
bool call_read_reseed(struct span call, uint64_t *seed);

/* Wraps a call, for a host whose description has reports_effects. The answer is then [its value,
 * effects]: all that calls have changed since the last start record, or nil if nothing is new. */
void call_pack_with_effects(struct buffer *out, struct span call);

#endif
