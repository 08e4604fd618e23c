/* Leases whose first worker is forked from another lease's. */
#include "tests/c/simulation/farm/world.h"

static struct tenure *choose_parent(const struct tenant *tenant)
{
    struct tenure *held[TENURES];
    size_t count = 0;

    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant == tenant)
            held[count++] = tenure;
    }
    return count ? held[roll(count)] : NULL;
}

static enum farm_status expected_refusal(const struct tenure *parent)
{
    if (!parent || parent->failure)
        return FARM_ESTALE;
    if (parent->running)
        return FARM_EBUSY;
    return lease_of(parent)->worker->group->size > 1 ? FARM_EINVAL : FARM_OK;
}

void wish_commit_clones(struct wish *wish)
{
    const struct tenure *parent = choose_parent(wish->tenant);
    const struct lease *lease = parent ? lease_of(parent) : NULL;
    size_t count = wish->claim.granted;
    struct lease *leases[MOST_SLOTS];
    enum farm_status refusal = expected_refusal(parent);

    PROMISE(lease_check_parent(lease, NULL) == refusal,
            "only an idle lease with a worker to itself can be cloned");
    if (!parent || refusal != FARM_OK)
        return;
    PROMISE(claim_commit_clones(world.pool, &wish->claim, count, lease, leases, world.now),
            "a commit takes what was granted");
    for (size_t i = 0; i < count; i++) {
        struct tenure *clone = tenure_begin(wish, leases[i], parent->kind, false);
        clone->parent = parent->serial;
        clone->parent_sequence = parent->sequence;
    }
    wish->tenant->kept -= size_min(wish->tenant->kept, count);
    wish->tenant = NULL;
}

/* The parent of a clone that has not started, unless that is no longer as it was. */
static struct tenure *unchanged_parent(const struct tenure *clone)
{
    struct tenure *parent = tenure_by_serial(clone->parent);
    return parent && !parent->failure && parent->sequence == clone->parent_sequence ? parent : NULL;
}

static struct tenure *unstarted_clone_of(const struct worker *worker)
{
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && tenure->parent && !tenure->failure &&
            lease_of(tenure) == worker->envs[0].lease)
            return tenure;
    }
    return NULL;
}

bool process_fork(struct process *process, struct process *parent)
{
    struct tenure *clone = unstarted_clone_of(process->worker);

    PROMISE(!clone == !parent, "a clone's first worker is a fork, and no other is");
    if (!clone || !parent)
        return true;
    const struct tenure *original = unchanged_parent(clone);
    PROMISE(original && original->home == parent, "a clone starts where its parent was");
    for (size_t i = 0; i < parent->queued; i++)
        PROMISE(parent->queue[i].is_direct, "only an idle worker is forked");
    PROMISE(!parent->killed && !parent->finished, "a worker that is leaving is given nothing");
    clone->parent = 0;
    process->is_clone = true;
    if (roll(1000) < world.trouble) {
        event_counts[SAW_fork_unasked]++;
        return false;
    }
    event_counts[SAW_clone]++;
    process_enqueue(parent, (struct task){.op = OP_FORK});
    return true;
}

void accept_orphaned_clones(void)
{
    EACH (tenure, clone, world.tenures) {
        if (!clone->tenant || !clone->parent || clone->failure)
            continue;
        const struct lease *lease = lease_of(clone);
        if (lease && lease->worker)
            continue;
        PROMISE(!unchanged_parent(clone), "a clone is given up only if its parent has changed");
        tenure_fail(clone, FARM_EBUILD);
        event_counts[SAW_clone_orphaned]++;
    }
}
