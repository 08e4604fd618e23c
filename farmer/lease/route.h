/* A route carries a lease's items to its env and brings back their outcomes, exactly once. A batch
 * knows only this interface, which farm_route.c, direct_route.c and inline_route.c provide.
 *
 * Nothing here blocks, and everything needs the lock of the farmer's loop. Outcomes arrive from the
 * loop's tasks, never from inside one of these calls. */
#ifndef FARMER_LEASE_ROUTE_H
#define FARMER_LEASE_ROUTE_H

#include "farmer/net/remote_farm.h"

struct lease;

/* One operation on one lease. */
struct item {
    enum op op;
    struct span argument; /* Borrowed until the outcome. */
    /* Items that are sent one after another with the same group may be answered together, so each
     * may wait for the others. Groups are numbered by the farmer's `last_group`. */
    uint64_t group;
    mono_ms deadline;  /* How long the trainer allows the env for it, or NEVER. */
    size_t operations; /* How many it replays. Each has a deadline of its own. */
};

struct item_outcome {
    enum farm_status status;
    struct span payload; /* Borrowed. For a failure, as rpc_pack_error() makes it. */
    bool delivered;      /* False if the item certainly did not reach the env. */
};

/* It may send another item on any lease, or release any. */
typedef void lease_receiver(struct lease *lease, const struct item_outcome *outcome, mono_ms now);

struct route_type {
    /* Sends `lease->item`, under `lease->sequence`. */
    void (*send)(struct lease *lease);
    /* The lease is being given back, so its item, if it has one, is not to be answered. */
    void (*forget)(struct lease *lease);
};

struct route {
    const struct route_type *type;
};

/* The right to use one slot. It has at most one item under way. All zeroes is no lease. */
struct lease {
    struct route *route;
    lease_receiver *receive;
    struct remote_farm *farm;
    unsigned epoch;
    struct id id;
    uint64_t worker; /* A group, which is equal for leases that share a worker. */
    uint64_t sequence;
    struct item item;

    /* These are the route's. */
    struct list link;
    bool was_sent;
    uint32_t request;
    size_t position;  /* Among the items of that request. */
    uint64_t sent_us; /* Only at debug level. */
};

/* A lease as an acquisition hands it over. */
struct grant {
    struct remote_farm *farm;
    unsigned epoch;
    struct id id;
    bool new_worker;           /* It does not share a worker with the grant before it. */
    struct span options, code; /* Only for an inline env, which no farm has been told of. */
};

/* Takes over a grant, and chooses its route. When out of memory, releases it and returns false. */
bool lease_adopt(struct lease *lease, const struct grant *grant, uint64_t worker,
                 lease_receiver *receive);
void lease_send(struct lease *lease, const struct item *item);
/* Neither may have an item under way, and either may be no lease. */
void lease_swap(struct lease *a, struct lease *b);
/* Harmless without a lease. The farm is told as remote_farm_release() says. */
void lease_give_back(struct lease *lease);

/* Whether the lease is still worth keeping an env on. */
static inline bool lease_is_sound(const struct lease *lease)
{
    return lease->route && lease->epoch == lease->farm->epoch && !lease->farm->draining;
}

#endif
