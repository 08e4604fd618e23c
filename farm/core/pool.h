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
/* A holder expires this many ms after its last connection closes, or sooner if the lease TTL runs
 * out. */
#define DISCONNECTED_TTL 10000
/* How long the slot of a failed env is kept for its holder's replacement. */
#define KEPT_SLOT_TTL 2000

/* The rights and usage of all holders that use one key. The server owns it, and sets all but the
 * two counts. */
struct account {
    char name[256];       /* Room for the longest that the settings accept. */
    struct id key_digest; /* Tells the key's cache from those of other keys. */
    size_t quota;
    bool admin;
    size_t leased;
    size_t reserved; /* Used only within claims_share_out(). */
};

/* A client that holds leases, over any number of connections. It expires if it goes silent. */
struct holder {
    struct list link;
    struct id token;
    struct account *account;
    char label[160];          /* Who the holder says it is, for the log. The server sets it. */
    struct blob *description; /* The same as a packed map. The core frees it. */
    mono_ms last_heard;
    size_t connections;
    mono_ms disconnected_at;

    struct list leases;
    size_t leased;
    /* Failed leases, oldest first, kept so that their holder can learn the cause. */
    struct list failed;
    size_t failed_count;

    size_t kept;      /* Slots that only this holder may take, until `kept_until`. */
    size_t kept_left; /* Used only within claims_share_out(). */
    mono_ms kept_until;

    unsigned start_failures; /* Consecutive failures to build an env. */
    mono_ms last_start_failure;
};

/* A request for slots, which the server owns. It is no lease yet, but it keeps its granted slots
 * from younger claims. */
struct claim {
    struct list link;
    struct holder *holder;
    /* A lower ticket is served first, and takes slots that a higher one was granted. */
    uint64_t ticket;
    struct id token;
    size_t want;
    size_t granted;
};

/* What a holder asked to be built, and how it is to be run. */
struct lease_spec {
    size_t source;
    uint64_t version;         /* Which load of the source's code the envs come from. */
    struct span options;      /* The holder's packed options, which go on to the worker. */
    struct span reuse_key;    /* A warm env is reused only for a spec with an equal key. */
    struct blob *shared_data; /* A handle, or NULL. Each group with this spec refers to it. */
    bool has_default_spaces;  /* It has no kwargs or code that could change the env's spaces. */
    bool reuse;
    size_t workers; /* How many workers the envs are spread over. */
    mono_ms limits[OP_COUNT];
    /* If not 0, a call that is running when its lease is released gets only this long. */
    mono_ms release_grace;
    uint64_t recycle_episodes, recycle_steps, recycle_memory;
};

/* Leases that share a worker. When that worker is recycled, they move one by one to its successor,
 * so a group can have several workers for a time. */
struct worker_group {
    size_t refs;
    struct lease_spec spec; /* Its spans point into the two blobs. */
    struct blob *options;
    struct blob *reuse_key;
    /* The worker that a lease moves to when its own retires. NULL if there is none. */
    struct worker *newest;
    size_t leaving; /* How many of its workers are CLOSING or DYING. */
    size_t size;
    struct blob *codes[]; /* The pickled factory of each env, or NULL. */
};

struct outcome {
    enum farm_status status;
    bool ended;
    struct blob *payload; /* For a failure, this is what rpc_pack_error() makes. */
};

/* A request that waits for a running item's outcome. The server owns it, and may unlink it at any
 * time. */
struct waiter {
    struct list link;
};

/* What a lease has done, for telemetry. The server writes it. */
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
    struct id token;       /* The token of the acquire or commit that made it. */
    struct worker *worker; /* NULL once it has failed. */
    size_t env_index;

    uint64_t sequence;
    enum op op;
    bool running;
    bool dispatched;       /* Some worker has been given the running item. */
    struct blob *deferred; /* The running item's argument, kept until the worker starts. */
    enum op deferred_op;
    /* The outcome of the item numbered `sequence`, unless that is still running. */
    struct outcome outcome;
    struct outcome failure; /* Why the lease failed, once `worker` is NULL. */
    struct list waiters;
    struct usage usage;
};

/* One env of a worker. It has a slot for as long as it exists, even after its lease has ended. */
struct env_entry {
    struct lease *lease;
    size_t slot;
    /* Which answers the worker has yet to send for this env, in the order that they come. */
    bool making, forking, running, closing;
};

/* A worker goes QUEUED -> ACTIVE <-> WARM. It enters CLOSING when its last lease ends, and DYING at
 * a fault. worker_gone() frees it. */
enum worker_state { WORKER_QUEUED, WORKER_ACTIVE, WORKER_WARM, WORKER_CLOSING, WORKER_DYING };
#define WORKER_STATE_COUNT (WORKER_DYING + 1)

struct worker {
    struct list link; /* In the pool's list for its state. */
    enum worker_state state;
    mono_ms state_since;
    mono_ms started_at;
    struct worker_group *group;
    struct holder *holder; /* NULL once it is CLOSING or DYING. */
    void *process;         /* The supervisor's struct worker_process. */
    size_t leases;
    size_t making;
    size_t pending_answers; /* Items that it was sent and has not answered. */
    mono_ms busy_since;
    enum op first_op; /* The first operation that it was sent since it was last idle. */
    bool retiring;
    struct id parent;         /* The lease that it is a clone of, or empty. */
    uint64_t parent_sequence; /* That lease's, when the clone was asked for. */
    mono_ms starved_since;    /* Since when it has been QUEUED for lack of slots, or NEVER. */
    char kill_reason[1024];   /* Why the farm is killing it. Empty if it went by itself. */
    bool overdue;             /* It was killed for overrunning a deadline. */
    struct blob *details;     /* The packed details of a fault that an env reported. */
    size_t blamed_env;        /* The index of the env that was running then, or SIZE_MAX. */
    struct env_entry envs[];
};

static inline bool worker_is_clone(const struct worker *worker)
{
    return worker->parent.text[0] != '\0';
}

/* The item that a worker last began, as its progress page shows. */
struct activity {
    mono_ms since;
    enum op op;
    size_t env_index;
    bool idle; /* It ended an item at `since`, and has begun no other. */
    /* It has steps that came straight from the trainer, and has owed their answers since then. */
    bool has_direct_steps;
    mono_ms direct_since;
};

/* What the core asks the server to do. None of these may call back into the core. The server must
 * call worker_gone() for every worker that it was asked to start. */
struct pool_effects {
    void *context;
    /* `parent` is NULL, or the idle worker to fork it from. That owes the answer to an OP_FORK,
     * unless this returns false because it could not be asked. */
    bool (*start)(void *context, struct worker *worker, struct worker *parent);
    void (*send)(void *context, struct worker *worker, size_t env_index, enum op op,
                 struct span argument);
    void (*finish)(void *context, struct worker *worker); /* Let it close its envs and exit. */
    void (*kill)(void *context, struct worker *worker);
    struct activity (*activity)(void *context, const struct worker *worker);
    /* Whether the env has been sent a step straight from the trainer, who has no outcome yet.
     * NULL on a farm whose workers take no such steps. */
    bool (*has_direct_step)(void *context, const struct worker *worker, size_t env_index);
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
    struct list claims; /* In order of ticket, oldest first. */
    struct list workers[WORKER_STATE_COUNT];
    size_t leased;
    size_t building; /* How many ACTIVE workers are building an env. */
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

/* These counts add up to the capacity. A recovering slot can be leased, but its new env is built
 * only once the old one is gone. */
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
/* Counts the claims that are granted less than they want. */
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

/* Queues a claim whose link is initialised. Call it again whenever the claim's ticket or want
 * changes. */
void claim_place(struct pool *pool, struct claim *claim);
/* Takes a claim out of the queue, if it is there. */
void claim_drop(struct pool *pool, struct claim *claim);
/* Turns `count` granted slots into leases, and drops the claim. `codes` is NULL or holds one for
 * each lease. Leases that share a worker are adjacent in `leases`. Returns false, with nothing
 * changed, if fewer slots are granted by now. */
bool claim_commit(struct pool *pool, struct claim *claim, size_t count,
                  const struct lease_spec *spec, const struct span *codes, struct lease **leases,
                  mono_ms now);
/* The same for clones of a lease that has passed lease_check_parent(). Each has the parent's spec
 * and code, and a worker of its own. */
bool claim_commit_clones(struct pool *pool, struct claim *claim, size_t count,
                         const struct lease *parent, struct lease **leases, mono_ms now);

/* ---- Leases ---- */

/* Whether the lease, which may be NULL, can be cloned now. */
FARM_MUST_CHECK enum farm_status lease_check_parent(const struct lease *parent,
                                                    struct farm_error *err);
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

/* Takes a worker's answer for the env at `index`. A worker that sends an answer which is not
 * expected is killed. */
void worker_answered(struct pool *pool, struct worker *worker, size_t index, uint64_t status,
                     bool ended, struct span payload, mono_ms now);
/* Kills the worker. `kill_reason` completes "its worker ...", or is empty if the worker seems to be
 * dying anyway. */
void worker_kill(struct pool *pool, struct worker *worker, const char *kill_reason, mono_ms now);
/* Closes a WARM worker whose env can no longer be reused. */
void worker_close_warm(struct pool *pool, struct worker *worker, mono_ms now);
/* Call this when the worker and all its descendants have ended. It fails the worker's leases and
 * frees it. `exit_reason` completes "its worker ...", and `output` is the last that it printed. */
void worker_gone(struct pool *pool, struct worker *worker, const char *exit_reason,
                 struct span output, mono_ms now);

#endif
