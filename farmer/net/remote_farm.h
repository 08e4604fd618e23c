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
struct duty {
    struct link *link;
    unsigned epoch;
    uint32_t request; /* The one that is unanswered, or 0. */
    size_t ids_sent, tokens_sent;
    mono_ms attempt_began, next_at, silent_since;
    unsigned failures;
    bool needed; /* Something is held there, or is to be released. */
    bool saying_goodbye, said_goodbye;
};

struct site {
    /* These never change. */
    struct farmer *farmer;
    struct address address;
    char name[ADDRESS_TEXT_SIZE];
    bool is_private;

    atomic_uint epoch;
    atomic_bool draining;
    struct duty duty;

    /* The farmer's lock guards the rest. */
    bool listed;
    size_t capacity; /* The list's. */
    char *key_file;
    bool has_key;
    struct key key;
    struct backoff backoff;

    struct lookup *lookup;
    struct endpoints endpoints;
    bool endpoints_stale;

    struct id token;
    struct farm_facts facts;
    char loss[256]; /* What ended the last epoch. */
    size_t held;
    struct buffer releases; /* Of struct id: leases that the farm has yet to take back. */
    struct buffer cancels;  /* Likewise, tokens of commits whose outcome is unwanted or unknown. */
    struct list idle_links;
    size_t idle_count;
};

/* NULL when out of memory. */
struct site *site_new(struct farmer *farmer, const struct address *address);
void site_free(struct site *site);

/* The rest take the farmer's lock. Those with an epoch do nothing if it is past. */

/* FARM_EBUSY while a name is being looked up for the first time. */
FARM_MUST_CHECK enum farm_status site_find_endpoints(struct site *site, struct endpoints *out,
                                                     struct farm_error *err);
/* None of them answered: look the name up again, in the background. */
void site_doubt_endpoints(struct site *site);
/* Reads the key file anew, so that a key can be replaced in mid-run, and falls back on the last key
 * that it read. Never gives `*has_key` false if a key is configured. */
FARM_MUST_CHECK enum farm_status site_find_key(struct site *site, struct key *key, bool *has_key,
                                               struct farm_error *err);
/* Returns the epoch that the token belongs to. */
unsigned site_token(struct site *site, struct id *token);
/* Takes note of a greeting. A new boot id begins a new epoch, and moves `*epoch` on to it. */
void site_greeted(struct site *site, const struct farm_facts *facts, unsigned *epoch);
void site_set_draining(struct site *site, bool draining);
/* Gives up on all that is held there. The farm, if it lives, lets it expire. */
void site_lose(struct site *site, unsigned epoch, const char *cause);
void site_describe_loss(struct site *site, struct buffer *out);

/* How many more slots the list lets this farmer take. */
size_t site_allowance(struct site *site);
/* Counts slots as held, from before their commit. False if the list does not allow them. */
bool site_hold(struct site *site, unsigned epoch, size_t count);
/* Undoes site_hold(), and has the keeper release whatever the commit with this token made. */
void site_cancel(struct site *site, unsigned epoch, size_t count, const struct id *token);
/* The keeper releases it, once it is woken. */
void site_release(struct site *site, unsigned epoch, const struct id *lease);
/* Appends the two params of a release_batch for what is pending. False, with nothing appended, if
 * nothing is. */
bool site_pack_releases(struct site *site, struct buffer *out, size_t *ids, size_t *tokens);
void site_releases_done(struct site *site, unsigned epoch, size_t ids, size_t tokens);

enum site_verdict { SITE_SERVED, SITE_FULL, SITE_FAILED };
void site_judge(struct site *site, enum site_verdict verdict);

#endif
