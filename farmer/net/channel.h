/* A connection to a farm that all of a farmer's batches share, and that is dialled again when it is
 * wanted after a break. One is enough until the farm's limits for a connection are reached.
 *
 * Its users append their requests to the connection and wake the channel, which sends them all
 * together. Everything here needs the lock of the farmer's loop. */
#ifndef FARMER_NET_CHANNEL_H
#define FARMER_NET_CHANNEL_H

#include "farmer/net/connection.h"

struct channel_user;

/* A handler may leave the channel, but may not make any other user leave. */
struct channel_handlers {
    /* Sets `*taken` if the reply is to a request of its own. A failure breaks the connection. */
    enum farm_status (*take_reply)(struct channel_user *user, const struct rpc_message *reply,
                                   mono_ms now, bool *taken, struct farm_error *err);
    /* The connection has closed, and no request that was sent on it will be answered. */
    void (*take_break)(struct channel_user *user, const struct farm_error *why, mono_ms now);
    /* For a reservation: the connection has become ready. For a route: the channel has been woken.
     */
    void (*advance)(struct channel_user *user, mono_ms now);
    /* Only for a route, which lasts as long as its channel. */
    void (*free)(struct channel_user *user);
};

struct channel_user {
    struct list link;
    const struct channel_handlers *handlers;
};

struct channel {
    struct task task;
    struct remote_farm *farm;
    struct list farm_link, farmer_link;
    struct subscription epoch_ended, list_changed;
    bool is_idle;

    struct connection *connection; /* Or NULL. */
    bool wants_connection;
    const char *doubt;       /* Why a user has asked for the connection to be broken. Or NULL. */
    uint64_t moved;          /* The connection's count of bytes, as last seen. */
    mono_ms heard_at;        /* When bytes last arrived. */
    mono_ms transferring_at; /* When a large message, in either direction, last made progress. */

    struct channel_user *route; /* Carries the items of all its leases. Or NULL. */
    size_t leases;
    struct list reservations;
    size_t reservation_count;
};

/* Both give a channel with room for one more, or NULL when out of memory. */
struct channel *channel_add_lease(struct remote_farm *farm);
struct channel *channel_add_reservation(struct remote_farm *farm, struct channel_user *user);
void channel_remove_lease(struct channel *channel);
void channel_remove_reservation(struct channel *channel, struct channel_user *user);

/* Has it make a connection, unless it has one. */
void channel_dial(struct channel *channel);
/* Has it break its connection, which seems dead. `why` must be a constant. */
void channel_doubt(struct channel *channel, const char *why);

/* Closes every connection of a farmer that is being closed. No user is told. */
void channels_close(struct farmer *farmer);
void channels_free(struct farmer *farmer);

#endif
