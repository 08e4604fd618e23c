/* What an env's steps have cost it since it last said: the `timing` extra of a transition.
 *
 * A step's own time is its time on a core, and all the rest as well if it blocked. So it leaves out
 * the wait for a core where a step only computes. */
#ifndef COMMON_PROTOCOL_TIMING_H
#define COMMON_PROTOCOL_TIMING_H

#include "common/msgpack/reader.h"

/* Times are seconds. All zeroes is no steps. */
struct timing {
    double steps;
    double own;     /* The sum of their own times. */
    double squares; /* The sum of the squares of those. */
    double cpu;     /* The part of `own` that was spent on a core. */
    double longest;
};

void timing_add(struct timing *sum, const struct timing *more);
void timing_pack(struct buffer *out, const struct timing *timing);
/* False unless it has a step, and every number is one that a clock could give. */
bool timing_read(struct span packed, struct timing *timing);

#endif
