/* Leases whose first worker is a fork of another lease's worker, and so has that lease's env. */
#include "farm/core/internal.h"

enum farm_status lease_check_parent(const struct lease *parent, struct farm_error *err)
{
    if (!parent || !parent->worker)
        return farm_fail(err, FARM_ESTALE, "the lease to be cloned has ended, or is not yours");
    if (parent->running)
        return farm_fail(err, FARM_EBUSY, "the lease to be cloned is still running a %s",
                         op_name(parent->op));
    if (parent->worker->group->size > 1)
        return farm_fail(err, FARM_EINVAL,
                         "the env to be cloned shares its worker: lease it with envs_per_worker=1");
    return FARM_OK;
}

struct worker *clone_new(struct pool *pool, const struct lease *parent, mono_ms now)
{
    const struct worker_group *model = parent->worker->group;
    struct worker_group *group = worker_group_new(&model->spec, 1, NULL, model);

    group->codes[0] = blob_ref(model->codes[0]);
    group->spec.reuse = false; /* A later acquire wants a new env, and not a copy of the parent. */
    struct worker *clone = worker_new(pool, group, parent->holder, now);
    clone->parent = parent->id;
    clone->parent_sequence = parent->sequence;
    return clone;
}

static struct lease *parent_of(const struct pool *pool, const struct worker *clone)
{
    return lease_find(pool, clone->holder, span_of_text(clone->parent.text));
}

static void give_up(struct pool *pool, struct worker *clone, const char *reason, mono_ms now)
{
    struct buffer error = {0};

    rpc_pack_error(&error, FARM_EBUILD, reason, (struct span){NULL, 0});
    lease_fail(pool, worker_detach_lease(clone, 0), FARM_EBUILD, buffer_span(&error), now);
    worker_free(pool, clone);
    buffer_free(&error);
}

void clones_drop_orphans(struct pool *pool, mono_ms now)
{
    list_each (node, &pool->workers[WORKER_QUEUED]) {
        struct worker *worker = list_item(node, struct worker, link);
        if (!worker_is_clone(worker))
            continue;
        const struct lease *parent = parent_of(pool, worker);
        if (!parent || !parent->worker)
            give_up(pool, worker, "its parent ended before it could be forked", now);
        else if (parent->sequence != worker->parent_sequence)
            give_up(pool, worker, "its parent was given an item before it could be forked", now);
    }
}

struct worker *clone_idle_parent(const struct pool *pool, const struct worker *clone)
{
    const struct lease *parent = parent_of(pool, clone);
    struct worker *worker = parent ? parent->worker : NULL;

    return worker && worker->state == WORKER_ACTIVE && !worker->pending_answers ? worker : NULL;
}
