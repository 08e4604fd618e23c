#include "farmer/lease/inline_route.h"

#include "common/msgpack/writer.h"
#include "common/protocol/inline_worker.h"
#include "common/protocol/worker_channel.h"
#include "farmer/lease/exclusion.h"
#include "farmer/net/context.h"

/* The farmer's inline envs, as a source of its loop. */
struct inline_envs {
    struct loop_source source;
    struct farmer *farmer;
    struct buffer index_is_taken; /* A byte for each. */
    struct list queued;
    struct list
        running; /* Only the thread that polls touches these, until it has the lock again. */
};

/* It outlives its lease until its env has been closed. */
struct inline_route {
    struct route route;
    struct inline_envs *envs;
    struct list link;
    size_t index;
    struct lease *lease; /* As of its last item. NULL once it has been given back. */
    struct buffer make;  /* The argument of OP_MAKE, until that has run. */
    struct item item;
    struct item_outcome outcome;
    struct buffer payload;
};

static struct inline_route *route_at(struct list *node)
{
    return list_item(node, struct inline_route, link);
}

static void route_free(struct inline_route *route)
{
    list_remove(&route->link);
    buffer_free(&route->make);
    buffer_free(&route->payload);
    free(route);
}

static void queue(struct inline_route *route, const struct item *item)
{
    route->item = *item;
    list_remove(&route->link);
    list_append(&route->envs->queued, &route->link);
}

static void send_item(struct lease *lease)
{
    struct inline_route *route = list_item(lease->route, struct inline_route, route);

    route->lease = lease;
    queue(route, &lease->item);
}

/* Once the farmer is closed, so are all its envs. */
static void forget(struct lease *lease)
{
    struct inline_route *route = list_item(lease->route, struct inline_route, route);

    route->lease = NULL;
    if (lease->farm->farmer->loop.closed)
        route_free(route);
    else
        queue(route, &(struct item){.op = OP_CLOSE});
}

static bool take_queued(struct loop_source *source)
{
    struct inline_envs *envs = list_item(source, struct inline_envs, source);

    for (struct list *node; (node = list_shift(&envs->queued));)
        list_append(&envs->running, node);
    source->is_awaited = !list_is_empty(&envs->running);
    return false;
}

static enum farm_status run_item(struct inline_route *route, struct inline_worker *worker)
{
    enum farm_status status = FARM_OK;

    if (route->make.size && route->item.op != OP_CLOSE)
        status =
            worker->run(worker, route->index, OP_MAKE, buffer_span(&route->make), &route->payload);
    buffer_free(&route->make);
    if (status != FARM_OK)
        return status;
    buffer_clear(&route->payload);
    return worker->run(worker, route->index, route->item.op, route->item.argument, &route->payload);
}

static bool run_items(struct loop_source *source, bool may_spin)
{
    struct inline_envs *envs = list_item(source, struct inline_envs, source);
    bool stopped = false;
    (void)may_spin;

    list_each (node, &envs->running) {
        struct inline_route *route = route_at(node);
        bool runs = !stopped || route->item.op == OP_CLOSE;
        buffer_clear(&route->payload);
        if (!runs)
            rpc_pack_error(&route->payload, FARM_EINTERRUPTED,
                           "it did not run, as an env before it was interrupted",
                           (struct span){NULL, 0});
        route->outcome.status =
            runs ? run_item(route, envs->farmer->inline_worker) : FARM_EINTERRUPTED;
        route->outcome.payload = buffer_span(&route->payload);
        route->outcome.delivered = runs;
        stopped |= route->outcome.status == FARM_EINTERRUPTED;
    }
    return true;
}

static void deliver_outcomes(struct task *task, mono_ms now)
{
    struct inline_envs *envs = list_item(task, struct inline_envs, source.task);

    for (struct list *node; (node = list_shift(&envs->running));) {
        struct inline_route *route = route_at(node);
        if (route->lease) {
            route->lease->receive(route->lease, &route->outcome, now);
        } else {
            envs->index_is_taken.data[route->index] = false;
            route_free(route);
        }
    }
}

static void close_envs(struct loop_source *source)
{
    struct inline_envs *envs = list_item(source, struct inline_envs, source);

    (void)take_queued(source);
    for (struct list *node; (node = list_shift(&envs->running));) {
        if (!route_at(node)->lease)
            route_free(route_at(node));
    }
    task_stop(&source->task);
    buffer_free(&envs->index_is_taken);
    free(envs);
}

static struct inline_envs *envs_of(struct farmer *farmer)
{
    static const struct loop_source_type type = {take_queued, run_items, close_envs};
    struct inline_envs *envs;

    if (farmer->loop.source)
        return list_item(farmer->loop.source, struct inline_envs, source);
    if (!(envs = calloc(1, sizeof *envs)))
        return NULL;
    envs->source.type = &type;
    envs->farmer = farmer;
    task_init(&envs->source.task, &farmer->loop, deliver_outcomes);
    list_init(&envs->queued);
    list_init(&envs->running);
    farmer->loop.source = &envs->source;
    return envs;
}

/* The lowest that is free, as a farm gives slots. SIZE_MAX when out of memory. */
static size_t take_index(struct buffer *is_taken)
{
    uint8_t *place = is_taken->size ? memchr(is_taken->data, false, is_taken->size) : NULL;

    if (!place && !(place = buffer_extend(is_taken, 1)))
        return SIZE_MAX;
    *place = true;
    return (size_t)(place - is_taken->data);
}

/* Nothing is recycled, since there is no process to replace. */
static void pack_make(struct buffer *out, size_t slot, const struct grant *grant)
{
    pack_array(out, MAKE_FIELD_COUNT);
    for (int field = 0; field < MAKE_FIELD_COUNT; field++) {
        if (field == MAKE_SLOT)
            pack_uint(out, slot);
        else if (field == MAKE_OPTIONS)
            pack_raw(out, grant->options);
        else if (field == MAKE_CODE)
            pack_bin(out, grant->code.data, grant->code.size);
        else
            pack_nil(out);
    }
}

struct route *inline_route_add_lease(const struct grant *grant)
{
    static const struct route_type type = {send_item, forget};
    struct inline_envs *envs = envs_of(grant->farm->farmer);
    struct inline_route *route = envs ? calloc(1, sizeof *route) : NULL;

    if (!route)
        return NULL;
    route->route.type = &type;
    route->envs = envs;
    list_init(&route->link);
    route->index = take_index(&envs->index_is_taken);
    pack_make(&route->make, route->index, grant);
    if (route->index != SIZE_MAX && !route->make.failed)
        return &route->route;
    route_free(route);
    return NULL;
}

enum farm_status inline_route_grant(struct farmer *farmer,
                                    const struct acquisition_request *request, struct grant *grants,
                                    struct farm_error *err)
{
    struct remote_farm *farm = farmer->farms[0];
    const struct exclusion *exclusion = exclusions_find(request->exclusions, farm);

    if (exclusion && clock_now() < exclusion->until)
        return farm_fail(err, exclusion->why.status, "%s", exclusion->why.message);
    INVARIANT(remote_farm_hold(farm, farm->epoch, request->count));
    for (size_t i = 0; i < request->count; i++)
        grants[i] = (struct grant){.farm = farm,
                                   .epoch = farm->epoch,
                                   .new_worker = true,
                                   .options = request->options,
                                   .code = request->codes ? request->codes[i] : (struct span){0}};
    return FARM_OK;
}
