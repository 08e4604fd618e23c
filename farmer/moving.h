/* Moving envs off a farm that is draining, without loss. Each first gets an understudy: a new env
 * elsewhere, leased and built while stepping goes on. Then it moves at once by replay, if the batch
 * records for that, or else hands over at its next reset. The old lease is kept until then. */
#ifndef FARMER_MOVING_H
#define FARMER_MOVING_H

#include "farmer/member.h"

/* Releases understudies that are no longer needed. Lists up to `most` that need a lease. */
size_t moving_review(struct farmer_batch *batch, struct member **wanting, size_t most);
/* The member's understudy, if it is ready. */
struct member *moving_understudy(const struct farmer_batch *batch, const struct member *member);
/* Exchanges the two's leases. */
void moving_swap(struct member *member, struct member *understudy);
/* After a swap: gives up the old lease, or, if there is an `obstacle`, goes back to it. */
void moving_conclude(struct farmer_batch *batch, struct member *member, const char *obstacle,
                     mono_ms now);

#endif
