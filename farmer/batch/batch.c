#include "farmer/batch/batch.h"

#include "farmer/batch/c_results.h"
#include "farmer/batch/provision.h"
#include "farmer/discovery/list_watcher.h"
#include "farmer/net/context.h"
#include "farmer/net/private_farm.h"

/* How often a wait looks up for interrupts, a closed farmer and lost farms. */
#define SLICE_MS 100
#define LEAST_SHARED_OBSERVATION ((size_t)2 << 10)
#define SHARED_INFO_ROOM ((size_t)64 << 10)

typedef bool condition(const struct farmer_batch *batch, size_t count);

/* Dialling and acquiring stand still while the caller is away, as between a send and its recv, so
 * that time is not held against any farm. */
static void excuse_absence(struct farmer_batch *batch, mono_ms now)
{
    mono_ms absence = now - batch->attended_at - 2 * SLICE_MS;

    batch->attended_at = now;
    if (absence <= 0)
        return;
    courier_excuse(&batch->courier, absence, now);
    supply_excuse(batch, absence);
}

static enum farm_status wait_until(struct farmer_batch *batch, condition *met, size_t count,
                                   double timeout, struct farm_error *err)
{
    struct farmer *farmer = batch->farmer;
    enum farm_status status = farmer_check_usable(farmer, err);
    mono_ms now = clock_now();
    mono_ms deadline = now + clock_from_seconds(timeout);
    mono_ms look_up_at = now + SLICE_MS;

    batch->last_failed = NULL;
    for (bool tried = false; status == FARM_OK && !met(batch, count); tried = true) {
        if (tried && now >= deadline)
            return farm_fail(err, FARM_ETIMEOUT, "%zu of the envs have not answered within %g s",
                             batch->pending - batch->done_count, timeout);
        watch_begin(&batch->watch, clock_min(deadline, look_up_at));
        courier_watch(&batch->courier, &batch->watch);
        supply_watch(batch, &batch->watch);
        bool signalled = !watch_wait(&batch->watch);

        now = clock_now();
        excuse_absence(batch, now);
        courier_advance(&batch->courier, &batch->watch, now);
        supply_advance(batch, &batch->watch, now);
        courier_send(&batch->courier, now);
        status = farmer_check_usable(farmer, err);
        if (status != FARM_OK || (!signalled && now < look_up_at))
            continue;
        look_up_at = now + SLICE_MS;
        if (farmer->interrupt && farmer->interrupt(farmer->interrupt_context))
            return farm_fail(err, FARM_EINTERRUPTED, "the wait was interrupted");
        status = farmer_check_usable(farmer, err); /* The hook may have run any code. */
    }
    return status;
}

static bool all_are_done(const struct farmer_batch *batch, size_t count)
{
    (void)count;
    return batch->done_count == batch->pending;
}

static bool enough_are_done(const struct farmer_batch *batch, size_t count)
{
    return batch->done_count >= count || batch->failed_count;
}

static bool is_built(const struct farmer_batch *batch, size_t count)
{
    return batch->failed_count || (all_are_done(batch, count) && !supply_is_stocking(batch));
}

static void collect(struct farmer_batch *batch, struct member *member)
{
    list_remove(&member->link);
    member->phase = PHASE_FREE;
    batch->pending--;
    batch->done_count--;
    batch->failed_count -= member->status != FARM_OK;
}

static enum farm_status report(struct farmer_batch *batch, struct member *member,
                               struct farm_error *err)
{
    batch->last_failed = member;
    error_set(err, member->status, "%s", buffer_text(&member->message));
    if (!batch->order.single && (batch->open || (batch->order.codes && member->value.size)))
        error_prefix(err, "env %zu", member->index);
    return member->status;
}

/* Collects all that are done, and reports the failure with the lowest index. */
static enum farm_status collect_done(struct farmer_batch *batch, struct farm_error *err)
{
    struct member *failed = NULL;

    list_each (node, &batch->done) {
        struct member *member = list_item(node, struct member, link);
        if (member->status != FARM_OK && (!failed || member < failed))
            failed = member;
        collect(batch, member);
    }
    return failed ? report(batch, failed, err) : FARM_OK;
}

enum farm_status batch_collect_all(struct farmer_batch *batch, double timeout,
                                   struct farm_error *err)
{
    enum farm_status status = wait_until(batch, all_are_done, 0, timeout, err);
    return status == FARM_OK ? collect_done(batch, err) : status;
}

enum farm_status batch_drain(struct farmer_batch *batch, struct farm_error *err)
{
    enum farm_status status = wait_until(batch, all_are_done, 0, FARMER_FOREVER, err);
    if (status == FARM_OK)
        collect_done(batch, NULL);
    batch->last_failed = NULL;
    return status;
}

enum farm_status batch_collect_first(struct farmer_batch *batch, size_t *indices, size_t count,
                                     double timeout, struct farm_error *err)
{
    batch->last_failed = NULL;
    if (!count || count > batch->pending)
        return farm_fail(err, FARM_EINVAL, "cannot wait for %zu envs, with %zu sent", count,
                         batch->pending);
    enum farm_status status = wait_until(batch, enough_are_done, count, timeout, err);
    if (status != FARM_OK)
        return status;

    for (struct list *node = batch->done.next; batch->failed_count; node = node->next) {
        struct member *member = list_item(node, struct member, link);
        if (member->status != FARM_OK) {
            collect(batch, member);
            return report(batch, member, err);
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct member *member = list_item(batch->done.next, struct member, link);
        indices[i] = member->index;
        collect(batch, member);
    }
    return FARM_OK;
}

static enum farm_status check_stageable(const struct farmer_batch *batch, size_t index,
                                        struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    if (status != FARM_OK)
        return status;
    if (index >= batch->order.count)
        return farm_fail(err, FARM_EINVAL, "there is no env %zu in a batch of %zu", index,
                         batch->order.count);
    if (batch->members[index].phase == PHASE_STAGED)
        return farm_fail(err, FARM_EINVAL, "env %zu is named twice", index);
    if (batch->members[index].phase == PHASE_FREE)
        return FARM_OK;
    error_set(err, FARM_EBUSY, "the last %s has not been waited for; do that, or reset",
              op_name(batch->members[index].op));
    if (!batch->order.single)
        error_prefix(err, "env %zu", index);
    return FARM_EBUSY;
}

struct buffer *batch_stage(struct farmer_batch *batch, size_t index, enum op op,
                           struct farm_error *err)
{
    if (check_stageable(batch, index, err) != FARM_OK) {
        batch_unstage(batch);
        return NULL;
    }
    struct member *member = &batch->members[index];
    member->phase = PHASE_STAGED;
    member->op = op;
    buffer_clear(&member->argument);
    list_append(&batch->staged, &member->link);
    return &member->argument;
}

void batch_unstage(struct farmer_batch *batch)
{
    for (struct list *node; (node = list_shift(&batch->staged));)
        list_item(node, struct member, link)->phase = PHASE_FREE;
}

static enum farm_status check_staged(const struct farmer_batch *batch, const struct member *member,
                                     struct farm_error *err)
{
    const struct order *order = &batch->order;

    if (member->argument.failed)
        return farm_out_of_memory(err);
    if (member->broken && order->single)
        return farm_fail(err, FARM_ESTALE, "the lease has ended with a fault; acquire another");
    if (member->broken && member->op != OP_RESET)
        return farm_fail(err, FARM_ESTALE, "it has had a fault; a reset replaces it");
    if (member->op != OP_STEP)
        return FARM_OK;
    if (member->episode.over && order->autoreset == AUTORESET_DISABLED && !order->single)
        return farm_fail(err, FARM_EINVAL, "its episode has ended, and autoreset is off; reset it");
    if (space_check(batch->action_space, buffer_span(&member->argument), err) == FARM_OK)
        return FARM_OK;
    error_prefix(err, "the action was refused");
    return FARM_EINVAL;
}

/* What broke one env may have taken others that were idle, and one reset must do for them all. */
static bool is_mending(const struct farmer_batch *batch)
{
    if (batch->order.on_fault != ON_FAULT_RAISE)
        return false;
    list_each (node, &batch->staged) {
        if (list_item(node, struct member, link)->broken)
            return true;
    }
    return false;
}

static void set_to_work(struct farmer_batch *batch, enum batch_pace pace)
{
    mono_ms now = clock_now();
    bool mending = is_mending(batch);

    for (struct list *node; (node = list_shift(&batch->staged));) {
        struct member *member = list_item(node, struct member, link);
        member->phase = PHASE_WORKING;
        member->apart = pace == BATCH_FIRST_READY;
        member->mending = mending && member->op == OP_RESET;
        batch->pending++;
        member_proceed(batch, member, now);
    }
    courier_send(&batch->courier, now);
}

enum farm_status batch_submit(struct farmer_batch *batch, enum batch_pace pace,
                              struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    batch->last_failed = NULL;
    for (struct list *node = batch->staged.next; node != &batch->staged && status == FARM_OK;
         node = node->next) {
        const struct member *member = list_item(node, struct member, link);
        status = check_staged(batch, member, err);
        if (status != FARM_OK && !batch->order.single)
            error_prefix(err, "env %zu", member->index);
    }
    if (status == FARM_OK)
        set_to_work(batch, pace);
    else
        batch_unstage(batch);
    return status;
}

/* Each half of an env's part has room for a final observation too, and for an info. Pages that are
 * never written cost nothing. */
static void share_memory(struct farmer_batch *batch)
{
    size_t size = batch->observation_space->size;
    size_t part = 2 * (2 * size + SHARED_INFO_ROOM);
    uint64_t offset;

    if (!batch->farmer->private_farm || size < LEAST_SHARED_OBSERVATION)
        return;
    batch->shared =
        private_farm_share(batch->farmer->private_farm, part * batch->order.count, &offset);
    for (size_t i = 0; i < batch->order.count && batch->shared.size; i++) {
        batch->members[i].episode.shared = (struct span){batch->shared.data + i * part, part};
        batch->members[i].episode.shared_offset = offset + i * part;
    }
}

static enum farm_status build(struct farmer_batch *batch, struct farm_error *err)
{
    batch->members = calloc(batch->order.count + batch->order.spares, sizeof *batch->members);
    batch->supply = supply_new();
    if (!batch->members || !batch->supply)
        return farm_out_of_memory(err);
    batch->member_count = batch->order.count + batch->order.spares;
    for (size_t i = 0; i < batch->member_count; i++) {
        member_init(&batch->members[i], i, i >= batch->order.count);
        if (batch->order.on_fault == ON_FAULT_REPLAY)
            batch->members[i].journal.limit = batch->order.replay_limit;
    }
    for (size_t i = 0; i < batch->order.count; i++) {
        if (!batch_stage(batch, i, OP_INSPECT, err))
            return FARM_ESTALE;
    }
    roster_refresh(batch->farmer->roster);
    set_to_work(batch, BATCH_LOCK_STEP);
    enum farm_status status = wait_until(batch, is_built, 0, FARMER_FOREVER, err);
    return status == FARM_OK ? collect_done(batch, err) : status;
}

enum farm_status batch_open(struct farmer *farmer, const struct batch_request *request,
                            struct farmer_batch **out, struct buffer *details,
                            struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(farmer, err);
    struct farmer_batch *batch = status == FARM_OK ? calloc(1, sizeof *batch) : NULL;

    *out = NULL;
    if (!batch)
        return status == FARM_OK ? farm_out_of_memory(err) : status;
    farmer_retain(farmer);
    batch->farmer = farmer;
    batch->ticket = clock_wall_us();
    list_init(&batch->staged);
    list_init(&batch->done);
    courier_init(&batch->courier, member_receive, batch);

    status = order_read(request, &batch->order, err);
    if (status == FARM_OK)
        status = build(batch, err);
    if (status == FARM_OK) {
        share_memory(batch);
        batch->open = true;
        *out = batch;
        return FARM_OK;
    }
    if (details && batch->last_failed)
        buffer_assign(details, buffer_span(&batch->last_failed->value));
    farmer_batch_release(batch);
    return status;
}

void farmer_batch_release(struct farmer_batch *batch)
{
    /* In a forked child the locks may be held, and the descriptors' numbers used again. */
    if (!batch || farmer_is_inherited(batch->farmer))
        return;
    supply_free(batch->supply);
    for (size_t i = 0; i < batch->member_count; i++)
        member_free(batch, &batch->members[i]);
    for (size_t i = 0; batch->understudies && i < batch->order.count; i++)
        member_free(batch, &batch->understudies[i]);
    farmer_wake_keeper(batch->farmer);
    courier_free(&batch->courier);
    layout_free(batch->layout);
    private_farm_unshare(batch->shared);
    watch_free(&batch->watch);
    space_free(batch->observation_space);
    space_free(batch->action_space);
    order_free(&batch->order);
    free(batch->members);
    free(batch->understudies);
    farmer_drop(batch->farmer);
    free(batch);
}

size_t batch_pending(const struct farmer_batch *batch)
{
    return batch->pending;
}

struct span batch_description(const struct farmer_batch *batch, size_t index)
{
    return buffer_span(&batch->members[index].description);
}

const struct transition *batch_transition(const struct farmer_batch *batch, size_t index)
{
    const struct episode *episode = &batch->members[index].episode;
    return episode->begun ? &episode->transition : NULL;
}

struct span batch_value(const struct farmer_batch *batch, size_t index)
{
    return buffer_span(&batch->members[index].value);
}

bool batch_failure(const struct farmer_batch *batch, size_t *index, struct span *details)
{
    if (!batch->last_failed)
        return false;
    *index = batch->last_failed->index;
    *details = buffer_span(&batch->last_failed->value);
    return true;
}

uint64_t farmer_batch_counter(const struct farmer_batch *batch, const char *name)
{
    static const char *const names[COUNT_KINDS] = {[COUNT_FAULTS] = "faults",
                                                   [COUNT_REPLAYS] = "replays",
                                                   [COUNT_FALLBACKS] = "fallbacks",
                                                   [COUNT_MOVES] = "moves"};

    for (int kind = 0; kind < COUNT_KINDS; kind++) {
        if (strcmp(name, names[kind]) == 0)
            return batch->counts[kind];
    }
    return 0;
}

size_t farmer_batch_count(const struct farmer_batch *batch)
{
    return batch->order.count;
}

const struct farmer_space *farmer_batch_observation_space(const struct farmer_batch *batch)
{
    return batch->observation_space;
}

const struct farmer_space *farmer_batch_action_space(const struct farmer_batch *batch)
{
    return batch->action_space;
}

const char *farmer_batch_farm(const struct farmer_batch *batch, size_t index)
{
    const struct tenancy *tenancy =
        index < batch->order.count ? &batch->members[index].tenancy : NULL;
    return tenancy && tenancy->route ? tenancy->site->name : "";
}
