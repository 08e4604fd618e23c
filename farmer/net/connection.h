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

enum link_state { LINK_LOOKING_UP, LINK_CONNECTING, LINK_GREETING, LINK_READY };

struct link {
    struct list idle_link;
    struct site *site;
    unsigned epoch;
    enum link_state state;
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

/* Both give NULL when out of memory. link_take() prefers an idle one. */
struct link *link_new(struct site *site);
struct link *link_take(struct site *site);
/* Both accept a pointer to NULL, and leave one. Replies that are still to come go to the next user,
 * who does not know their ids and so passes them over. */
void link_give_back(struct link **link);
void link_close(struct link **link);
void link_close_idle(struct site *site);

void link_watch(struct link *link, struct watch *watch);
/* After the wait: connects, reads and writes as far as it can. */
FARM_MUST_CHECK enum farm_status link_advance(struct link *link, const struct watch *watch,
                                              mono_ms now, struct farm_error *err);
/* `reply->id` is 0 if there is none. It is valid until the next call on the link. */
FARM_MUST_CHECK enum farm_status link_next_reply(struct link *link, struct rpc_message *reply,
                                                 struct farm_error *err);

/* Begins a request on a READY link, and returns its id, never 0. Append the params to
 * `link->stream.out`, then flush. */
uint32_t link_request(struct link *link, const char *method, size_t params);
/* Requests the site's pending releases. 0 if there are none. */
uint32_t link_request_releases(struct link *link, size_t *ids, size_t *tokens);
FARM_MUST_CHECK enum farm_status link_flush(struct link *link, struct farm_error *err);

/* The lease life, or a stand-in if leases never expire. */
static inline mono_ms link_patience(const struct link *link)
{
    return link->state == LINK_READY && link->facts.ttl < NEVER ? link->facts.ttl : FALLBACK_TTL;
}

#endif
