/* A farm as one farmer knows it. It lives while it is listed or has users: see farm_table.h.
 *
 * Every lease and connection belongs to an epoch of its farm. When the farm is lost or restarts,
 * the epoch moves on, and that ends them all at once. */
#ifndef FARMER_NET_REMOTE_FARM_H
#define FARMER_NET_REMOTE_FARM_H

#include "common/net/key.h"
#include "common/protocol/rpc.h"
#include "farmer/base/backoff.h"
#include "farmer/net/resolver.h"

/* Stands in for the lease life where a farm has none, or has not told it yet. */
#define FALLBACK_TTL 30000
/* The capacity of a farm for which the list sets none. */
#define FARMLIST_UNLIMITED SIZE_MAX

/* How long an env may take for each of these. NEVER is no limit. */
struct deadlines {
    mono_ms construct, reset, step;
};

/* From a farm's answer to hello. */
struct farm_facts {
    struct id boot;
    mono_ms ttl;
    struct deadlines deadlines;
    size_t max_message;
    bool takes_shared_data;
    bool knows_projects;
    bool takes_projects; /* A farm without a cache knows them, and takes none. */
    bool knows_clones;
    bool makes_clones; /* A farm that confines its leases knows them, and makes none. */
};

struct remote_farm {
    /* These never change. */
    struct farmer *farmer;
    struct address address;
    char name[ADDRESS_TEXT_SIZE];
    bool is_private;

    atomic_size_t users;
    atomic_uint epoch;
    struct notice epoch_ended;
    atomic_bool draining;
    atomic_bool has_answered;
    atomic_size_t cpus;               /* As it last said to a reserve. */
    struct farm_heartbeat *heartbeat; /* The heartbeat thread's own. Or NULL. */
    struct list channels;             /* The lock of the farmer's loop guards it. */

    /* The farmer's lock guards the rest. */
    struct list former_link, changed_link;
    bool listed;
    size_t capacity;           /* The list's. */
    struct key_file *key_file; /* Or NULL. */
    struct backoff backoff;
    char *lasting_name;

    struct job *lookup;
    struct endpoints endpoints;
    bool endpoints_stale;

    struct id token;
    struct farm_facts facts;
    char loss[256]; /* What ended the last epoch. */
    size_t held;
    /* Of struct id: tokens that were given up at a farm whose leases never expire. What they hold
     * comes free only when the farm is told goodbye under each. */
    struct buffer abandoned;
    struct buffer releases; /* Of struct id: leases that the farm has yet to take back. */
    struct buffer cancels;  /* Likewise, tokens of commits whose outcome is unwanted or unknown. */
};

/* NULL when out of memory. */
struct remote_farm *remote_farm_new(struct farmer *farmer, const struct address *address);
void remote_farm_free(struct remote_farm *farm);

/* The caller has the farmer's lock, or is a user already. */
static inline struct remote_farm *remote_farm_retain(struct remote_farm *farm)
{
    farm->users++;
    return farm;
}

/* Accepts NULL. */
static inline void remote_farm_drop(struct remote_farm *farm)
{
    if (farm)
        farm->users--;
}

/* A private farm answers only once it has loaded its envs' code, which may take minutes. */
static inline bool remote_farm_is_starting(const struct remote_farm *farm)
{
    return farm->is_private && !farm->has_answered;
}

/* True of a private farm, whether ours or one that is watched. It needs the farmer's lock. */
static inline bool remote_farm_has_unix_socket(const struct remote_farm *farm)
{
    return farm->endpoints.items[0].address.ss_family == AF_UNIX;
}

/* The rest take the farmer's lock. Those with an epoch do nothing if it is past. */

bool remote_farm_is_listed(struct remote_farm *farm);
/* FARM_EBUSY while a name is being looked up for the first time. */
FARM_MUST_CHECK enum farm_status
remote_farm_find_endpoints(struct remote_farm *farm, struct endpoints *out, struct farm_error *err);
/* None of them answered: look the name up again, in the background. */
void remote_farm_doubt_endpoints(struct remote_farm *farm);
/* As key_file_get(). Never gives `*has_key` false if a key is configured. */
FARM_MUST_CHECK enum farm_status remote_farm_find_key(struct remote_farm *farm, uint64_t *read,
                                                      struct key *key, bool *has_key,
                                                      struct farm_error *err);
/* Returns the epoch that the token belongs to. */
unsigned remote_farm_token(struct remote_farm *farm, struct id *token);
/* Takes note of a greeting. A new boot id begins a new epoch, and moves `*epoch` on to it. */
void remote_farm_greeted(struct remote_farm *farm, const struct farm_facts *facts, unsigned *epoch);
void remote_farm_set_draining(struct remote_farm *farm, bool draining);
/* Gives up on all that is held there. If the farm lives, that expires, or is released later. */
void remote_farm_lose(struct remote_farm *farm, unsigned epoch, const char *cause);
void remote_farm_describe_loss(struct remote_farm *farm, struct buffer *out);

/* How many more slots the list lets this farmer take. */
size_t remote_farm_allowance(struct remote_farm *farm);
/* Counts slots as held, from before their commit. False if the list does not allow them. */
bool remote_farm_hold(struct remote_farm *farm, unsigned epoch, size_t count);
/* Undoes remote_farm_hold(), and releases whatever the commit with this token made. */
void remote_farm_cancel(struct remote_farm *farm, unsigned epoch, size_t count,
                        const struct id *token);
/* The release goes with the next reservation or heartbeat, or at farmer_wake_heartbeat(). */
void remote_farm_release(struct remote_farm *farm, unsigned epoch, const struct id *lease);
/* Appends the two params of a release_batch for what is pending. False, with nothing appended, if
 * nothing is. */
bool remote_farm_pack_releases(struct remote_farm *farm, struct buffer *out, size_t *ids,
                               size_t *tokens);
void remote_farm_releases_done(struct remote_farm *farm, unsigned epoch, size_t ids, size_t tokens);
/* The oldest of the abandoned tokens needs no goodbye any more. */
void remote_farm_forget_abandoned(struct remote_farm *farm);
/* A farm whose holdings have changed since it was last given, for the caller to drop. Or NULL. */
struct remote_farm *remote_farm_next_changed(struct farmer *farmer);

enum remote_farm_verdict { REMOTE_FARM_SERVED, REMOTE_FARM_FULL, REMOTE_FARM_FAILED };
void remote_farm_judge(struct remote_farm *farm, enum remote_farm_verdict verdict);

#endif
