/* Carries items to their farms and brings back their outcomes, exactly once. An item keeps its
 * sequence number across broken links, so sending it again fetches its result and does not run it
 * again. Nothing here blocks. */
#ifndef FARMER_LEASE_FARM_ROUTE_H
#define FARMER_LEASE_FARM_ROUTE_H

#include "farmer/lease/acquisition.h"

/* A lease, and the one item that it may have under way. */
struct lease {
    struct list link;
    struct route *route; /* NULL while there is no lease. */
    struct remote_farm *farm;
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
typedef void transport_receiver(void *context, struct lease *lease, enum farm_status status,
                                struct span payload, mono_ms now);

struct transport {
    transport_receiver *receive;
    void *context;
    size_t leases;
    size_t longest_replay; /* In items. A farm may take that much longer to answer. */
    size_t last_worker;
    struct list routes; /* Those with nothing under way. */
    struct list busy_routes;
    struct buffer expanded; /* The last payload that came compressed. */
};

void transport_init(struct transport *transport, transport_receiver *receive, void *context);
/* Release every lease first. */
void transport_free(struct transport *transport);

/* Takes over a grant. When out of memory, releases it and returns false. */
bool transport_adopt(struct transport *transport, struct lease *lease, const struct grant *grant);
/* Moves a lease that has no item under way. */
void transport_move(struct lease *from, struct lease *to);
/* Harmless without a lease. An item under way is forgotten. Wake the keeper afterwards. */
void transport_release(struct transport *transport, struct lease *lease);

void transport_queue(struct transport *transport, struct lease *lease, enum op op,
                     struct span argument, bool apart);
static inline void transport_expect_replay(struct transport *transport, size_t items)
{
    if (items > transport->longest_replay)
        transport->longest_replay = items;
}

/* Sends what is queued, as far as it can. Brings no outcome. */
void transport_send(struct transport *transport, mono_ms now);
/* Gives every farm this much longer to be reached and to answer. */
void transport_excuse(struct transport *transport, mono_ms length, mono_ms now);
void transport_watch(struct transport *transport, struct poll_set *watch);
/* After the wait: brings outcomes, mends links, and fails the items of farms that are lost. */
void transport_advance(struct transport *transport, const struct poll_set *watch, mono_ms now);

#endif
