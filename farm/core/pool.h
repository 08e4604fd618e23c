/* The lease core: who holds which slot, and what each worker should be doing.
 *
 * It does no I/O and reads no clock. It is told the time and an event, and acts through `struct
 * pool_effects`. Call pool_settle() after every event, or run of events. Others may read the
 * records below; only the core writes them, except where a field says so. */
#ifndef FARM_CORE_POOL_H
#define FARM_CORE_POOL_H

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/protocol/rpc.h"
#include "farm/core/blob.h"

#define NO_SLOT SIZE_MAX
/* A holder's life once its last connection has closed, if that is less than the lease life. */
#define DISCONNECTED_TTL 10000
/* How long the slot of a failed env is kept for its holder's replacement. */
#define KEPT_SLOT_TTL 2000

/* All holders that came with one key. The shell owns it, and sets all but `leased`. */
struct account {
    char name[256]; /* Room for the longest that the settings accept. */
    size_t quota;
    bool admin;
    size_t leased;
    size_t reserved; /* Scratch, while slots are being shared out. */
};

struct holder {
    struct list link;
    struct id token;
    struct account *account;
    char label[160];          /* The shell's: who it says it is. */
    struct blob *description; /* The same, as a packed map. The core frees it. */
    mono_ms last_heard;
    size_t connections;
    mono_ms disconnected_at;

    struct list leases;
    size_t leased;
    struct list failed; /* Leases that are over, kept to tell why. Oldest first. */
    size_t failed_count;

    size_t kept;      /* Slots that only this holder may take, until `kept_until`. */
    size_t kept_left; /* Scratch, as `reserved` is. */
    mono_ms kept_until;

    unsigned start_failures; /* In a row. */
    mono_ms last_start_failure;
};

/* A wish for slots. The shell owns it. It blocks younger claims, but is no lease yet. */
struct claim {
    struct list link;
    struct holder *holder;
    uint64_t ticket; /* The lower is served first, and takes what a higher was granted. */
    struct id token;
    size_t want;
    size_t granted;
};

/* What a holder asked to be built, and how it is to be run. */
struct lease_spec {
    size_t source;
    uint64_t version;        /* Of the source's code. */
    struct span options;     /* For the worker. */
    struct span reuse_key;   /* Equal for envs that `reuse` may exchange. */
    bool has_default_spaces; /* Nothing in it changes the env's spaces. */
    bool reuse;
    size_t workers; /* To spread the envs over. */
    mono_ms limits[OP_COUNT];
    uint64_t recycle_episodes, recycle_steps, recycle_memory;
};

/* Leases that share a worker. While that retires, they move one by one to its successor. */
struct worker_group {
    size_t refs;
    struct lease_spec spec; /* Its spans point into the two blobs. */
    struct blob *options;
    struct blob *reuse_key;
    struct worker *newest; /* Where a lease that leaves a retiring worker goes. Or NULL. */
    size_t leaving;        /* Workers that are on their way out. */
    size_t size;
    struct blob *codes[]; /* By seat. */
};

struct outcome {
    enum farm_status status;
    bool ended;
    struct blob *payload; /* A failure's is as rpc_pack_error() makes it. */
};

/* Someone who wants a running item's outcome. The shell owns it, and may unlink it at any time. */
struct waiter {
    struct list link;
};

/* What a lease has done. The shell's. */
struct usage {
    uint64_t serial;
    mono_ms born, last;
    uint64_t steps, episodes;
};

struct lease {
    struct id id;
    struct lease *next_in_bucket;
    struct list link;
    struct holder *holder;
    struct id token;       /* Of the acquire that made it. */
    struct worker *worker; /* NULL once it has failed. */
    size_t env_index;

    uint64_t sequence;
    enum op op;
    bool running;
    bool dispatched;       /* Some worker has been given the running item. */
    struct blob *deferred; /* Its argument, while the worker has yet to start. */
    enum op deferred_op;
    struct outcome outcome; /* Of the item numbered `sequence`, unless that is running. */
    struct outcome failure; /* Why it is over. */
    struct list waiters;
    struct usage usage;
};

struct env_entry {
    struct lease *lease;
    size_t slot;
    bool making, running, closing; /* The answers that the worker owes, in the order they come. */
};

/* QUEUED -> ACTIVE <-> WARM.  The last lease ends -> CLOSING.  A fault -> DYING.  Then it is gone.
 */
enum worker_state { WORKER_QUEUED, WORKER_ACTIVE, WORKER_WARM, WORKER_CLOSING, WORKER_DYING };
#define WORKER_STATE_COUNT (WORKER_DYING + 1)

struct worker {
    struct list link; /* In the pool's list for its state. */
    enum worker_state state;
    mono_ms state_since;
    mono_ms started_at;
    struct worker_group *group;
    struct holder *holder; /* NULL once it is CLOSING or DYING. */
    void *process;         /* The shell's. */
    size_t leases;
    size_t making;
    size_t pending_answers; /* Answers. */
    mono_ms busy_since;
    enum op first_op; /* Since it was last idle. */
    bool retiring;
    mono_ms starved_since;  /* QUEUED for want of slots. */
    char kill_reason[1024]; /* Why the farm is killing it. Empty if it went by itself. */
    bool overdue;           /* The verdict is an overrun deadline. */
    struct blob *details;   /* From the env that reported a fault. */
    size_t blamed_env;      /* The seat that was running, or SIZE_MAX. */
    struct env_entry envs[];
};

/* What a worker last began. */
struct activity {
    mono_ms since;
    enum op op;
    size_t env_index;
    bool idle; /* It ended an item at `since`, and has begun no other. */
};

/* None of these may call the core. A worker that was started ends with worker_gone(). */
struct pool_effects {
    void *context;
    void (*start)(void *context, struct worker *worker);
    void (*send)(void *context, struct worker *worker, size_t env_index, enum op op,
                 struct span argument);
    void (*finish)(void *context, struct worker *worker); /* Let it close its envs and exit. */
    void (*kill)(void *context, struct worker *worker);
    struct activity (*activity)(void *context, const struct worker *worker);
    void (*deliver)(void *context, struct waiter *waiter, const struct outcome *outcome);
    /* The holder is about to be freed. Its claims have been dropped. */
    void (*holder_ended)(void *context, struct holder *holder, bool expired);
};

struct pool_settings {
    size_t capacity;
    mono_ms ttl;
    size_t max_starts; /* 0 is no limit. */
    size_t max_message;
};

struct pool {
    struct pool_settings settings;
    struct pool_effects effects;
    struct list holders;
    struct list claims; /* By ticket. */
    struct list workers[WORKER_STATE_COUNT];
    size_t leased;
    size_t building; /* ACTIVE workers that owe a construction. */
    bool draining;   /* No claim is granted anything. */
    bool claims_stale;
    bool queue_stale;

    bool *slot_taken;
    size_t slot_count; /* The largest capacity so far. */
    size_t slots_taken;
    size_t lowest_free_slot; /* No slot below it is free. */
    struct lease **buckets;
    size_t bucket_mask;
};

/* They add up to the capacity. A recovering slot can be leased; its env is built when it is clean.
 */
struct pool_counts {
    size_t free, leased, recovering;
};

struct pool *pool_new(const struct pool_settings *settings, const struct pool_effects *effects);
/* Every holder must have ended, and every worker be gone. */
void pool_free(struct pool *pool);
/* Shares out free slots and starts queued workers. True if any claim's grant may have changed. */
bool pool_settle(struct pool *pool, mono_ms now);
/* Enforces every deadline. Each is late by at most the time between calls, and never early. */
void pool_tick(struct pool *pool, mono_ms now);
struct pool_counts pool_count(const struct pool *pool);
/* Claims that have less than they want. */
size_t pool_count_waiting(const struct pool *pool);
/* Fails every lease, ends every worker and sets the capacity. `exit_reason` completes "its worker
 * ...". */
void pool_restart(struct pool *pool, size_t capacity, const char *exit_reason, mono_ms now);

static inline void pool_set_draining(struct pool *pool, bool draining)
{
    pool->draining = draining;
    pool->claims_stale = true;
}

static inline void pool_quotas_changed(struct pool *pool)
{
    pool->claims_stale = true;
}

/* ---- Holders ---- */

/* A connection has named this token. Finds its holder under that account, or makes one. */
struct holder *holder_connect(struct pool *pool, const struct id *token, struct account *account,
                              mono_ms now);
/* Frees the holder if it has nothing left to come back for. Drop the connection's claims first. */
void holder_disconnect(struct pool *pool, struct holder *holder, mono_ms now);
/* Ends its leases, closes its warm envs and frees it. */
void holder_end(struct pool *pool, struct holder *holder, mono_ms now);

static inline void holder_renew(struct holder *holder, mono_ms now)
{
    holder->last_heard = now;
}

/* ---- Claims ---- */

/* Enters a claim whose link is initialised, or takes note that its ticket or want has changed. */
void claim_place(struct pool *pool, struct claim *claim);
/* Harmless if it is not placed. */
void claim_drop(struct pool *pool, struct claim *claim);
/* Turns `count` granted slots into leases, and drops the claim. `codes` is NULL or holds one for
 * each. False, with nothing changed, if fewer are granted by now. Leases of a worker are adjacent.
 */
bool claim_commit(struct pool *pool, struct claim *claim, size_t count,
                  const struct lease_spec *spec, const struct span *codes, struct lease **leases,
                  mono_ms now);

/* ---- Leases ---- */

/* NULL unless this very holder has a lease of that id, live or failed. */
struct lease *lease_find(const struct pool *pool, const struct holder *holder, struct span id);
/* Runs an item, joins the running one, or repeats the stored outcome, by its sequence number; 0
 * means the next. On FARM_OK the waiter gets an outcome, now or later. On FARM_EBUSY and
 * FARM_EINVAL nothing has changed. */
FARM_MUST_CHECK enum farm_status lease_submit(struct pool *pool, struct lease *lease,
                                              uint64_t sequence, enum op op, struct span argument,
                                              struct waiter *waiter, mono_ms now,
                                              struct farm_error *err);
/* Frees the lease. Its waiters get FARM_ESTALE. */
void lease_release(struct pool *pool, struct lease *lease, mono_ms now);
/* Releases whatever the acquire with this token made. */
void lease_release_acquired(struct pool *pool, struct holder *holder, struct span token,
                            mono_ms now);

/* ---- Workers ---- */

/* One answer from a worker, for the seat at `index`. One that it does not owe gets it killed. */
void worker_answered(struct pool *pool, struct worker *worker, size_t index, uint64_t status,
                     bool ended, struct span payload, mono_ms now);
/* Kills it. `kill_reason` completes "its worker ...", or is empty if it seems to be dying anyway.
 */
void worker_kill(struct pool *pool, struct worker *worker, const char *kill_reason, mono_ms now);
/* Nobody will want this WARM worker again. */
void worker_close_warm(struct pool *pool, struct worker *worker, mono_ms now);
/* It and all its descendants have ended. `exit_reason` completes "its worker ...", and `output` is
 * the last that it printed. Fails its leases and frees it. */
void worker_gone(struct pool *pool, struct worker *worker, const char *exit_reason,
                 struct span output, mono_ms now);

#endif
