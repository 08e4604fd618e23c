/* One connection to a farm, from looking up its name to the answer to hello and beyond. Nothing
 * here blocks. A link belongs to one caller at a time; between callers it waits at its site.
 *
 * After a failure, close it. The statuses are FARM_ELOST (it broke), FARM_EUNREACHABLE, and those
 * with which a farm turns a peer away. A farm that refuses the call or the key is marked as lost.
 */
#ifndef FARMER_NET_CONNECTION_H
#define FARMER_NET_CONNECTION_H

#include "common/net/stream.h"
#include "farmer/base/poll_set.h"
#include "farmer/net/remote_farm.h"

enum connection_state {
    CONNECTION_LOOKING_UP,
    CONNECTION_CONNECTING,
    CONNECTION_GREETING,
    CONNECTION_READY
};

struct connection {
    struct list idle_link;
    struct remote_farm *farm;
    unsigned epoch;
    enum connection_state state;
    struct farm_facts facts; /* Once it is READY. */
    struct stream stream;
    bool takes_notices; /* Only the keeper's is read all the time, so only it asks for them. */
    uint32_t last_id;
    size_t place; /* In the watch. */

    struct id token;
    struct endpoints *endpoints; /* While connecting. */
    size_t tried;
    bool was_refused, only_refused;
    mono_ms began, next_step_at;
};

/* Both give NULL when out of memory. connection_take() prefers an idle one. */
struct connection *connection_open(struct remote_farm *farm);
struct connection *connection_take(struct remote_farm *farm);
/* Both accept a pointer to NULL, and leave one. Replies that are still to come go to the next user,
 * who does not know their ids and so passes them over. */
void connection_give_back(struct connection **connection);
void connection_close(struct connection **connection);
void connection_close_idle(struct remote_farm *farm);

void connection_watch(struct connection *connection, struct poll_set *watch);
/* After the wait: connects, reads and writes as far as it can. */
FARM_MUST_CHECK enum farm_status connection_advance(struct connection *connection,
                                                    const struct poll_set *watch, mono_ms now,
                                                    struct farm_error *err);
/* `reply->id` is 0 if there is none. It is valid until the next call on the link. */
FARM_MUST_CHECK enum farm_status connection_next_reply(struct connection *connection,
                                                       struct rpc_message *reply,
                                                       struct farm_error *err);

/* Begins a request on a READY link, and returns its id, never 0. Append the params to
 * `connection->stream.out`, then flush. */
uint32_t connection_request(struct connection *connection, const char *method, size_t params);
/* Requests the site's pending releases. 0 if there are none. */
uint32_t connection_request_releases(struct connection *connection, size_t *ids, size_t *tokens);
FARM_MUST_CHECK enum farm_status connection_send(struct connection *connection,
                                                 struct farm_error *err);

/* The lease life, or a stand-in if leases never expire. */
static inline mono_ms connection_patience(const struct connection *connection)
{
    return connection->state == CONNECTION_READY && connection->facts.ttl < NEVER
               ? connection->facts.ttl
               : FALLBACK_TTL;
}

#endif
