/* A world round the real lease core: model holders and workers, and what they are entitled to.
 *
 * Each event first tells the model what must follow, and then tells the core. The audit compares
 * the two. The model reads the core's records only to learn where the core has placed a lease. */
#ifndef TESTS_SIMULATION_FARM_WORLD_H
#define TESTS_SIMULATION_FARM_WORLD_H

#include "farm/core/pool.h"

#define MOST_SLOTS 8
#define TENANTS 4
#define WISHES 6
#define TENURES (MOST_SLOTS * (TENANTS + 2))
#define CALLERS 16
#define PROCESSES 64
#define QUEUE_SIZE (3 * MOST_SLOTS)
#define REMEMBERED_IDS 1024
#define DYING_PATIENCE_MS 2000

#define PROMISE(condition, text) ((condition) ? (void)0 : promise_broken(text, __FILE__, __LINE__))
_Noreturn void promise_broken(const char *text, const char *file, int line);

#define EACH(type, item, array)                                                                    \
    for (struct type * (item) = (array); (item) < (array) + sizeof(array) / sizeof *(array);       \
         (item)++)

/* What a run must have met, or it has shown nothing. */
// clang-format off
#define SIGHTS(X) \
    X(result) X(joined) X(repeated) X(refused) X(old_id) X(expiry) X(deadline) X(crash) \
    X(nonsense) X(fault) X(build_failure) X(handover) X(packed_handover) X(reuse) X(outbid) \
    X(quota) X(kept) X(paced) X(stuck) X(starved) X(forgotten) X(restart) X(direct) X(mixed) \
    X(fetched) X(direct_deadline) X(never_begun) X(direct_blame) X(direct_bystander) \
    X(clone) X(clone_refused) X(clone_orphaned) X(fork_unasked)
// clang-format on
#define AS_SIGHT(name) SAW_##name,
enum sight { SIGHTS(AS_SIGHT) SIGHT_COUNT };
extern uint64_t event_counts[SIGHT_COUNT];

/* The model of a holder. */
struct tenant {
    struct holder *holder; /* NULL while there is none. */
    unsigned serial;
    struct account *account;
    size_t connections;
    mono_ms heard_at, disconnected_at;
    bool ending;
    size_t kept;
    mono_ms kept_until;
    unsigned start_failures;
    mono_ms start_failed_at;
};

struct wish {
    struct claim claim;
    struct tenant *tenant; /* NULL unless it is placed. */
};

/* The model of a lease. */
struct tenure {
    struct tenant *tenant; /* NULL while there is none. */
    unsigned serial;
    struct id id, token;
    unsigned kind; /* The kind of its lease spec. */
    enum farm_status failure;
    struct process *home; /* NULL while its env is still to be asked for. */
    mono_ms queued_at;
    unsigned parent; /* Until its first worker starts: the serial of the lease that it clones. */
    uint64_t parent_sequence;

    uint64_t sequence;
    enum op op;
    bool running, begun, handed_over;
    enum farm_status status;
    uint64_t tag; /* Names the item: it is the argument, and comes back as the result. */

    bool was_in_flight, was_culprit; /* When its worker failed it. */
};

/* Someone who waits for an item. */
struct caller {
    struct waiter waiter;
    bool waiting, due, begun;
    struct tenure *tenure;
    enum farm_status status;
    uint64_t tag;

    unsigned deliveries;
    struct outcome got;
};

struct env {
    bool live;
    size_t slot;
    unsigned tenure, tenant; /* Serials. */
    bool in_flight;          /* The trainer has no outcome yet for a direct step. */
    uint64_t held;           /* That step's status, unless it succeeded. */
};

struct task {
    size_t env_index;
    enum op op;
    uint64_t tag;
    bool is_direct;
};

/* The model of a worker process. */
struct process {
    struct worker *worker; /* NULL while there is none. */
    unsigned kind;
    struct env envs[MOST_SLOTS];
    struct task queue[QUEUE_SIZE];
    size_t queued;
    bool begun;       /* The first task. */
    mono_ms began_at; /* Or else, when it came. */
    struct activity activity;
    mono_ms direct_since;
    size_t culprit; /* The env that was running when it was killed, or SIZE_MAX. */
    bool is_clone, hung, retiring, guilty, finished, killed;
    mono_ms started_at, finished_at, killed_at, marked_at;
};

struct world {
    uint64_t random;
    mono_ms now;
    struct pool *pool;
    struct pool_settings settings;
    unsigned trouble; /* In a thousand answers. */
    unsigned serials;
    bool ticking, has_mailboxes;
    struct account accounts[2];
    struct tenant tenants[TENANTS];
    struct wish wishes[WISHES];
    struct tenure tenures[TENURES];
    struct caller callers[CALLERS];
    struct process processes[PROCESSES];
    struct id ids[REMEMBERED_IDS];
    size_t id_count;
};
extern struct world world;

/* From 0 up to, but not including, `count`. */
size_t roll(size_t count);
mono_ms limit_of(unsigned kind, enum op op);

/* ---- model.c: what follows from an event. None of these calls the core. ---- */
struct tenant *tenant_of(const struct holder *holder);
size_t tenant_count(const struct tenant *tenant, bool failed);
void tenant_end(struct tenant *tenant);
void tenant_note_start_failure(struct tenant *tenant, const struct process *process);
struct tenure *tenure_by_serial(unsigned serial);
struct lease *lease_of(const struct tenure *tenure);
void tenure_complete(struct tenure *tenure, enum farm_status status);
void tenure_fail(struct tenure *tenure, enum farm_status status);
void tenure_end(struct tenure *tenure);

/* ---- holders.c: what holders do ---- */
void holders_provide(struct pool_effects *effects);
void tenant_connect(struct tenant *tenant);
void tenant_disconnect(struct tenant *tenant);
void tenant_renew(struct tenant *tenant);
void tenant_leave(struct tenant *tenant);
void tenants_expire(void);
void wish_place(struct wish *wish, struct tenant *tenant, size_t want);
void wish_drop(struct wish *wish);
void wish_commit(struct wish *wish, size_t count);
struct tenure *tenure_begin(const struct wish *wish, const struct lease *lease, unsigned kind,
                            bool reuse);
void tenure_submit(struct tenure *tenure, uint64_t sequence, enum op op);
void tenure_release(struct tenure *tenure);
void tenure_release_acquired(const struct tenure *tenure);
void caller_hang_up(struct caller *caller);
void try_a_foreign_id(void);

/* ---- workers.c: what workers do ---- */
void workers_provide(struct pool_effects *effects);
void process_enqueue(struct process *process, struct task task);
void process_work(struct process *process);
void process_end(struct process *process);
void processes_before_tick(void);
void processes_after_tick(void);
void processes_restart(void);

/* ---- direct.c: steps that bypass the farm ---- */
bool process_has_direct_steps(const struct process *process);
/* Posts a step, waits for it, or fetches its answer. False if the lease is free for other items. */
bool tenure_step_directly(struct tenure *tenure);
void env_finish_direct_step(struct env *env);
void tenure_expect_fault(struct tenure *tenure, const struct process *process, size_t env_index);
void audit_fault(const struct tenure *tenure);

/* ---- clones.c ---- */
/* Commits what the wish was granted as clones of one of its tenant's leases, if that may be. */
void wish_commit_clones(struct wish *wish);
/* False if the parent, which may be NULL, cannot be asked for the fork. */
bool process_fork(struct process *process, struct process *parent);
/* Fails the clones that the core has given up, if their parents have changed. */
void accept_orphaned_clones(void);

/* ---- audit.c ---- */
/* Settles the core, and checks every promise. */
void audit(void);

#endif
