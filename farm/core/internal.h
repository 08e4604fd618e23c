/* What the core's files offer each other. */
#ifndef FARM_CORE_INTERNAL_H
#define FARM_CORE_INTERNAL_H

#include "farm/core/pool.h"

size_t slot_take(struct pool *pool);
/* Accepts NO_SLOT. */
void slot_release(struct pool *pool, size_t *slot);

void holders_tick(struct pool *pool, mono_ms now);
void holder_note_start_failure(struct holder *holder, const struct worker *worker, mono_ms now);
/* The earliest time at which the holder's next worker may start, after failures to build. */
mono_ms holder_next_start(const struct holder *holder);

void claims_share_out(struct pool *pool);

struct worker_group *worker_group_new(const struct lease_spec *spec, size_t size,
                                      const struct span *codes, const struct worker_group *sibling);
void worker_group_unref(struct worker_group *group);

/* Sizes the table in which leases are found. */
void leases_make_room(struct pool *pool, size_t capacity);
/* Makes a lease that is not attached to a worker yet. */
struct lease *lease_new(struct pool *pool, struct holder *holder, const struct id *token);
void lease_complete(struct pool *pool, struct lease *lease, enum farm_status status, bool ended,
                    struct span payload);
/* Ends a lease that has left its worker, and keeps the cause for its holder. */
void lease_fail(struct pool *pool, struct lease *lease, enum farm_status status, struct span error,
                mono_ms now);

struct worker *worker_new(struct pool *pool, struct worker_group *group, struct holder *holder,
                          mono_ms now);
void worker_enter(struct pool *pool, struct worker *worker, enum worker_state state, mono_ms now);
void worker_attach_lease(struct worker *worker, size_t env_index, struct lease *lease);
struct lease *worker_detach_lease(struct worker *worker, size_t env_index);
/* Gives a QUEUED worker its slots, and starts it. `parent` is NULL unless it is a clone. */
void worker_start(struct pool *pool, struct worker *worker, struct worker *parent, mono_ms now);
/* Passes on the lease's running item, or keeps it until the worker starts. */
void worker_dispatch(struct pool *pool, struct lease *lease, enum op op, struct span argument,
                     mono_ms now);
/* Takes a lease that is being released off its worker. */
void worker_release_lease(struct pool *pool, struct lease *lease, mono_ms now);
void worker_fail_leases(struct pool *pool, struct worker *worker, const char *exit_reason,
                        struct span output, mono_ms now);
void worker_free(struct pool *pool, struct worker *worker);

/* Makes a QUEUED worker that is to be forked from the parent's. */
struct worker *clone_new(struct pool *pool, const struct lease *parent, mono_ms now);
/* Fails each QUEUED clone whose parent is no longer as it was when the clone was asked for. */
void clones_drop_orphans(struct pool *pool, mono_ms now);
/* The worker that a QUEUED clone can be forked from now, or NULL. */
struct worker *clone_idle_parent(const struct pool *pool, const struct worker *clone);

void schedule_starts(struct pool *pool, mono_ms now);
void schedule_deadlines(struct pool *pool, mono_ms now);

#endif
