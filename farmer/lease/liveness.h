/* Judges, while a route waits for answers, whether its connection or its farm is dead.
 *
 * The heartbeat thread notices a farm that is silent for a lease life. These checks are for a
 * connection that has died alone, for a farm that answers heartbeats but not items, and for one
 * whose leases never expire, such as a private farm, to which no heartbeats are sent. */
#ifndef FARMER_LEASE_LIVENESS_H
#define FARMER_LEASE_LIVENESS_H

#include "farmer/lease/route.h"
#include "farmer/net/channel.h"

/* No network lies between a trainer and its private farm, so a sign of life cannot be far behind.
 */
#define PRIVATE_FARM_PATIENCE_MS 5000
#define FARM_IS_FROZEN "it has not answered, though an env's deadline has passed"

struct liveness {
    struct farm_facts facts; /* From the last connection that worked. */
    mono_ms trouble_since;   /* Since when there has been no working connection. */
    mono_ms sent_at;         /* When a request went out with no other unanswered. */
    mono_ms answered_at;
    mono_ms probed_at;
    mono_ms shortest_deadline; /* Of the items since the route was last idle. */
    size_t longest_replay;
};

/* Call it when the route has no item any more, and at first. */
void liveness_reset(struct liveness *liveness);
void liveness_note_item(struct liveness *liveness, const struct farm_facts *facts,
                        const struct item *item);
/* May doubt the channel's connection or give up its farm, and sets the channel's timer. */
void liveness_check(struct liveness *liveness, struct channel *channel, unsigned epoch,
                    mono_ms now);

#endif
