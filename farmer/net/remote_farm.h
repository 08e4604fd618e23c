/* A farm as one farmer knows it. Sites live as long as their farmer, listed or not.
 *
 * Every lease and link belongs to an epoch of its site. When the farm is lost or restarts, the
 * epoch moves on, and that ends them all at once. */
#ifndef FARMER_NET_REMOTE_FARM_H
#define FARMER_NET_REMOTE_FARM_H

#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/net/key.h"
#include "common/protocol/rpc.h"
#include "farmer/base/backoff.h"
#include "farmer/base/resolver.h"

/* Stands in for the lease life where a farm has none, or has not told it yet. */
#define FALLBACK_TTL 30000

/* From a farm's answer to hello. */
struct farm_facts {
    struct id boot;
    mono_ms ttl;
    mono_ms longest_item; /* What building, resetting and stepping one env may take together. */
    size_t max_message;
};

/* What the keeper thread, and it alone, knows about a site. */
struct heartbeat_state {
    struct connection *connection;
    unsigned epoch;
    uint32_t request; /* The one that is unanswered, or 0. */
    size_t ids_sent, tokens_sent;
    mono_ms attempt_began, next_at, silent_since;
    unsigned failures;
    bool needed; /* Something is held there, or is to be released. */
    bool saying_goodbye, said_goodbye;
};

struct remote_farm {
    /* These never change. */
    struct farmer *farmer;
    struct address address;
    char name[ADDRESS_TEXT_SIZE];
    bool is_private;

    atomic_uint epoch;
    atomic_bool draining;
    struct heartbeat_state heartbeat_state;

    /* The farmer's lock guards the rest. */
    bool listed;
    size_t capacity; /* The list's. */
    char *key_file;
    bool has_key;
    struct key key;
    struct backoff backoff;

    struct resolver *resolver;
    struct endpoints endpoints;
    bool endpoints_stale;

    struct id token;
    struct farm_facts facts;
    char loss[256]; /* What ended the last epoch. */
    size_t held;
    struct buffer releases; /* Of struct id: leases that the farm has yet to take back. */
    struct buffer cancels;  /* Likewise, tokens of commits whose outcome is unwanted or unknown. */
    struct list idle_connections;
    size_t idle_count;
};

/* NULL when out of memory. */
struct remote_farm *remote_farm_new(struct farmer *farmer, const struct address *address);
void remote_farm_free(struct remote_farm *farm);

/* The rest take the farmer's lock. Those with an epoch do nothing if it is past. */

/* FARM_EBUSY while a name is being looked up for the first time. */
FARM_MUST_CHECK enum farm_status
remote_farm_find_endpoints(struct remote_farm *farm, struct endpoints *out, struct farm_error *err);
/* None of them answered: look the name up again, in the background. */
void remote_farm_doubt_endpoints(struct remote_farm *farm);
/* Reads the key file anew, so that a key can be replaced in mid-run, and falls back on the last key
 * that it read. Never gives `*has_key` false if a key is configured. */
FARM_MUST_CHECK enum farm_status remote_farm_find_key(struct remote_farm *farm, struct key *key,
                                                      bool *has_key, struct farm_error *err);
/* Returns the epoch that the token belongs to. */
unsigned remote_farm_token(struct remote_farm *farm, struct id *token);
/* Takes note of a greeting. A new boot id begins a new epoch, and moves `*epoch` on to it. */
void remote_farm_greeted(struct remote_farm *farm, const struct farm_facts *facts, unsigned *epoch);
void remote_farm_set_draining(struct remote_farm *farm, bool draining);
/* Gives up on all that is held there. The farm, if it lives, lets it expire. */
void remote_farm_lose(struct remote_farm *farm, unsigned epoch, const char *cause);
void remote_farm_describe_loss(struct remote_farm *farm, struct buffer *out);

/* How many more slots the list lets this farmer take. */
size_t remote_farm_allowance(struct remote_farm *farm);
/* Counts slots as held, from before their commit. False if the list does not allow them. */
bool remote_farm_hold(struct remote_farm *farm, unsigned epoch, size_t count);
/* Undoes remote_farm_hold(), and has the keeper release whatever the commit with this token made.
 */
void remote_farm_cancel(struct remote_farm *farm, unsigned epoch, size_t count,
                        const struct id *token);
/* The keeper releases it, once it is woken. */
void remote_farm_release(struct remote_farm *farm, unsigned epoch, const struct id *lease);
/* Appends the two params of a release_batch for what is pending. False, with nothing appended, if
 * nothing is. */
bool remote_farm_pack_releases(struct remote_farm *farm, struct buffer *out, size_t *ids,
                               size_t *tokens);
void remote_farm_releases_done(struct remote_farm *farm, unsigned epoch, size_t ids, size_t tokens);

enum remote_farm_verdict { REMOTE_FARM_SERVED, REMOTE_FARM_FULL, REMOTE_FARM_FAILED };
void remote_farm_judge(struct remote_farm *farm, enum remote_farm_verdict verdict);

#endif
