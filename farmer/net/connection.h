/* One connection to a farm, from looking up its name to the answer to hello and beyond. Nothing
 * here blocks. It belongs to a task, which it has woken whenever it needs to be advanced.
 *
 * After a failure, close it. The statuses are FARM_ELOST (it broke), FARM_EUNREACHABLE, and those
 * with which a farm turns a peer away. A farm that refuses the call or the key is marked as lost.
 */
#ifndef FARMER_NET_CONNECTION_H
#define FARMER_NET_CONNECTION_H

#include "common/net/stream.h"
#include "farmer/net/remote_farm.h"

enum connection_state {
    CONNECTION_READING_KEY,
    CONNECTION_LOOKING_UP,
    CONNECTION_CONNECTING,
    CONNECTION_GREETING,
    CONNECTION_READY
};

struct connection {
    struct remote_farm *farm;
    struct task *task;
    unsigned epoch;
    enum connection_state state;
    struct farm_facts facts; /* Once it is READY. */
    struct stream stream;
    bool takes_notices; /* Only the heartbeat thread's is read all the time, so only it asks. */
    uint32_t last_id;
    mono_ms began;

    /* The rest are for getting it ready. */
    struct subscription job_done;
    struct id token;
    uint64_t key_read;
    bool has_key;
    struct key key;
    struct endpoints *endpoints;
    size_t tried;
    mono_ms next_address_at;
    bool was_refused, only_refused;
};

/* NULL when out of memory. Advance it at once. */
struct connection *connection_open(struct remote_farm *farm, struct task *task, mono_ms now);
/* Accepts a pointer to NULL, and leaves one. */
void connection_close(struct connection **connection);

/* Connects, reads and writes as far as it can. */
FARM_MUST_CHECK enum farm_status connection_advance(struct connection *connection, mono_ms now,
                                                    struct farm_error *err);
/* `reply->id` is 0 if there is none. It is valid until the next advance or the next reply. */
FARM_MUST_CHECK enum farm_status connection_next_reply(struct connection *connection,
                                                       struct rpc_message *reply,
                                                       struct farm_error *err);

/* Begins a request on a READY connection, and returns its id, never 0. Append the params to
 * `connection->stream.out`, then send. */
uint32_t connection_request(struct connection *connection, const char *method, size_t params);
/* Requests the farm's pending releases. 0 if there are none. */
uint32_t connection_request_releases(struct connection *connection, size_t *ids, size_t *tokens);
/* Writes what the socket takes now. Later advances write the rest. */
FARM_MUST_CHECK enum farm_status connection_send(struct connection *connection,
                                                 struct farm_error *err);

/* Accepts NULL. */
static inline bool connection_is_ready(const struct connection *connection)
{
    return connection && connection->state == CONNECTION_READY;
}

/* The lease life, or a stand-in if leases never expire. */
static inline mono_ms connection_patience(const struct connection *connection)
{
    return connection_is_ready(connection) && connection->facts.ttl < NEVER ? connection->facts.ttl
                                                                            : FALLBACK_TTL;
}

#endif
