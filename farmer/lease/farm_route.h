/* Carries items to their farms and brings back their outcomes, exactly once. An item keeps its
 * sequence number across broken links, so sending it again fetches its result and does not run it
 * again. Nothing here blocks. */
#ifndef FARMER_LEASE_FARM_ROUTE_H
#define FARMER_LEASE_FARM_ROUTE_H

#include "farmer/lease/acquisition.h"

/* A lease, and the one item that it may have under way. */
struct tenancy {
    struct list link;
    struct route *route; /* NULL while there is no lease. */
    struct site *site;
    unsigned epoch;
    struct id id;
    size_t worker; /* Equal for leases that share one. */
    uint64_t sequence;

    enum op op;
    struct span argument; /* Borrowed until the outcome. */
    bool apart;           /* It shares a request only with items for its own worker. */
    bool was_sent;
    uint32_t request;
    uint64_t sent_us; /* Of the first item of a request, and only at debug level. */
};

/* `payload` is borrowed, and for a failure is as rpc_pack_error() makes it. It may send another
 * item on this lease, or release it. */
typedef void courier_receiver(void *context, struct tenancy *tenancy, enum farm_status status,
                              struct span payload, mono_ms now);

struct courier {
    courier_receiver *receive;
    void *context;
    size_t leases;
    size_t longest_replay; /* In items. A farm may take that much longer to answer. */
    size_t last_worker;
    struct list routes; /* Those with nothing under way. */
    struct list busy_routes;
    struct buffer expanded; /* The last payload that came compressed. */
};

void courier_init(struct courier *courier, courier_receiver *receive, void *context);
/* Release every lease first. */
void courier_free(struct courier *courier);

/* Takes over a grant. When out of memory, releases it and returns false. */
bool courier_adopt(struct courier *courier, struct tenancy *tenancy, const struct grant *grant);
/* Moves a lease that has no item under way. */
void courier_move(struct tenancy *from, struct tenancy *to);
/* Harmless without a lease. An item under way is forgotten. Wake the keeper afterwards. */
void courier_release(struct courier *courier, struct tenancy *tenancy);

void courier_queue(struct courier *courier, struct tenancy *tenancy, enum op op,
                   struct span argument, bool apart);
static inline void courier_expect_replay(struct courier *courier, size_t items)
{
    if (items > courier->longest_replay)
        courier->longest_replay = items;
}

/* Sends what is queued, as far as it can. Brings no outcome. */
void courier_send(struct courier *courier, mono_ms now);
/* Gives every farm this much longer to be reached and to answer. */
void courier_excuse(struct courier *courier, mono_ms length, mono_ms now);
void courier_watch(struct courier *courier, struct watch *watch);
/* After the wait: brings outcomes, mends links, and fails the items of farms that are lost. */
void courier_advance(struct courier *courier, const struct watch *watch, mono_ms now);

#endif
