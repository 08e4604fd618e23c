#include "farm/rpc/run.h"

#include "common/msgpack/writer.h"
#include "farm/process/env_source.h"
#include "farm/rpc/reply.h"

/* An outcome stays with its lease until the reply is packed. If calls shared it, those that wait
 * for a slow item could keep any number of old results alive. */
struct item {
    struct waiter waiter;
    struct call *call;
    struct id lease;
    uint64_t sequence;
    struct outcome refusal;       /* Its payload is NULL if the lease took the item. */
    struct env_source *describes; /* The source whose spaces its outcome tells, if any. */
    uint64_t version;             /* The version of that source's code. */
    uint64_t trace_mark;          /* The trace span of the worker's answer, or 0. */
};

struct call {
    struct list link;
    struct connection *connection;
    uint32_t id;
    bool single;     /* Its one payload is the result, or the error. */
    struct id probe; /* A lease to release afterwards, or empty. */
    size_t count;
    size_t missing;
    struct item items[];
};

static enum farm_status call_new(const struct request *request, size_t count, struct call **out,
                                 struct farm_error *err)
{
    struct connection *connection = request->connection;

    if (connection->calls >= MAX_CALLS_IN_FLIGHT || connection->items + count > MAX_ITEMS_IN_FLIGHT)
        return farm_fail(err, FARM_ELIMIT, "a connection may have %d calls and %d items in flight",
                         MAX_CALLS_IN_FLIGHT, MAX_ITEMS_IN_FLIGHT);
    struct call *call = must_allocate(1, sizeof *call + count * sizeof(struct item));
    call->connection = connection;
    call->id = request->id;
    call->count = call->missing = count;
    for (size_t i = 0; i < count; i++) {
        list_init(&call->items[i].waiter.link);
        call->items[i].call = call;
    }
    connection->calls++;
    connection->items += count;
    list_append(count ? &connection->running : &connection->finished, &call->link);
    *out = call;
    return FARM_OK;
}

static void call_free(struct call *call)
{
    struct connection *connection = call->connection;
    struct pool *pool = connection->server->pool;

    for (size_t i = 0; i < call->count; i++) {
        list_remove(&call->items[i].waiter.link);
        blob_unref(call->items[i].refusal.payload);
        if (call->items[i].trace_mark)
            trace_replied(&connection->server->telemetry.trace, call->items[i].trace_mark);
    }
    struct lease *probe = lease_find(pool, connection->holder, span_of_text(call->probe.text));
    if (probe)
        lease_release(pool, probe, clock_now());
    connection->calls--;
    connection->items -= call->count;
    free(call);
}

void run_drop_calls(struct connection *connection)
{
    for (struct list *node; (node = list_shift(&connection->running));)
        call_free(list_item(node, struct call, link));
    for (struct list *node; (node = list_shift(&connection->finished));)
        call_free(list_item(node, struct call, link));
}

static void count_as_done(struct call *call)
{
    if (--call->missing == 0) {
        list_remove(&call->link);
        list_append(&call->connection->finished, &call->link);
        connection_mark_dirty(call->connection);
    }
}

void run_deliver(void *server, struct waiter *waiter, const struct outcome *outcome)
{
    struct item *item = list_item(waiter, struct item, waiter);

    item->trace_mark = ((const struct server *)server)->telemetry.trace.answering;
    if (item->describes && item->describes->newest->version == item->version &&
        outcome->status == FARM_OK)
        blob_set(&item->describes->description, blob_span(outcome->payload));
    count_as_done(item->call);
}

static void set_refusal(struct item *item, enum farm_status status, const char *message)
{
    struct buffer error = {0};

    rpc_pack_error(&error, status, message, (struct span){NULL, 0});
    item->refusal.status = status;
    blob_set(&item->refusal.payload, buffer_span(&error));
    buffer_free(&error);
}

static void refuse_item(struct item *item, const struct farm_error *err)
{
    set_refusal(item, err->status, err->message);
    count_as_done(item->call);
}

/* The outcome of an item that is done. */
static const struct outcome *outcome_of(struct item *item)
{
    const struct connection *connection = item->call->connection;

    if (item->refusal.payload)
        return &item->refusal;
    const struct lease *lease =
        lease_find(connection->server->pool, connection->holder, span_of_text(item->lease.text));
    if (lease && lease->sequence == item->sequence)
        return &lease->outcome;
    if (lease && !lease->worker)
        return &lease->failure;
    if (lease)
        set_refusal(item, FARM_EINVAL, "the item ran, but a later one has freed its result");
    else
        set_refusal(item, FARM_ESTALE, "the lease ended while the call ran; it may have run");
    return &item->refusal;
}

static void submit(const struct request *request, struct item *item, struct span id,
                   uint64_t sequence, enum op op, struct span argument)
{
    struct server *server = request->connection->server;
    struct lease *lease = lease_find(server->pool, request->connection->holder, id);
    struct farm_error err;

    if (!lease) {
        error_set(&err, FARM_ESTALE,
                  "you hold no lease of that id: it was released, has expired, or is from before "
                  "the farm restarted");
        refuse_item(item, &err);
        return;
    }
    item->lease = lease->id;
    item->sequence = sequence ? sequence : lease->sequence + 1;
    if (op == OP_INSPECT && lease->worker && lease->worker->group->spec.has_default_spaces) {
        item->describes = &server->sources[lease->worker->group->spec.source];
        item->version = lease->worker->group->spec.version;
    }
    if (lease_submit(server->pool, lease, sequence, op, argument, &item->waiter, request->now,
                     &err) != FARM_OK)
        refuse_item(item, &err);
}

static void submit_next(const struct request *request, struct item *item, struct reader *items)
{
    bool whole = read_array(items) == 4;
    struct span id = read_text(items);
    struct wire_token sequence = read_token(items);
    struct span name = read_text(items);
    struct span argument = read_value(items);
    struct farm_error err;
    enum op op;

    items->failed |= !whole || (sequence.type != WIRE_UINT && sequence.type != WIRE_NIL);
    if (!items->failed && op_from_name(name, &op)) {
        submit(request, item, id, sequence.natural, op, argument);
        return;
    }
    error_set(&err, FARM_EINVAL,
              items->failed
                  ? "an item is [lease, sequence number, operation, argument]; this one, "
                    "or one before it, is not"
                  : "the operations are step, reset, call, inspect, restore, depart and resume");
    refuse_item(item, &err);
}

enum farm_status run_items(const struct request *request, struct farm_error *err)
{
    struct reader items = reader_of(request->params);
    struct call *call;

    read_array(&items);
    size_t count = read_array(&items);
    if (items.failed)
        return farm_fail(err, FARM_EINVAL, "run takes an array of items");
    enum farm_status status = call_new(request, count, &call, err);
    for (size_t i = 0; i < count && status == FARM_OK; i++)
        submit_next(request, &call->items[i], &items);
    return status;
}

static enum farm_status run_single(const struct request *request, enum op op, struct span argument,
                                   struct farm_error *err)
{
    struct call *call;
    enum farm_status status = call_new(request, 1, &call, err);

    if (status == FARM_OK) {
        call->single = true;
        submit(request, call->items, wire_text(wire_at(request->params, 0)), 0, op, argument);
    }
    return status;
}

enum farm_status run_step(const struct request *request, struct farm_error *err)
{
    return run_single(request, OP_STEP, wire_at(request->params, 1), err);
}

enum farm_status run_inspect(const struct request *request, struct farm_error *err)
{
    return run_single(request, OP_INSPECT, (struct span){NULL, 0}, err);
}

enum farm_status run_reset(const struct request *request, struct farm_error *err)
{
    struct buffer argument = {0};

    pack_array(&argument, 2);
    pack_raw(&argument, wire_at(request->params, 1));
    pack_raw(&argument, wire_at(request->params, 2));
    enum farm_status status = run_single(request, OP_RESET, buffer_span(&argument), err);
    buffer_free(&argument);
    return status;
}

enum farm_status run_probe(const struct request *request, struct lease *lease,
                           struct farm_error *err)
{
    struct call *call;
    enum farm_status status = call_new(request, 1, &call, err);

    if (status != FARM_OK) {
        lease_release(request->connection->server->pool, lease, request->now);
        return status;
    }
    call->single = true;
    call->probe = lease->id;
    submit(request, call->items, span_of_text(lease->id.text), 0, OP_INSPECT,
           (struct span){NULL, 0});
    return FARM_OK;
}

static void pack_outcomes(struct reply *reply, struct buffer *out, struct call *call, size_t room)
{
    pack_array(out, call->count);
    for (size_t i = 0; i < call->count; i++) {
        const struct outcome *outcome = outcome_of(&call->items[i]);
        struct span payload = blob_span(outcome->payload);
        bool fits = i == 0 || payload.size + ITEM_OVERHEAD <= room;

        pack_array(out, 3);
        pack_uint(out, fits ? outcome->status : FARM_EAGAIN);
        pack_bool(out, fits && outcome->ended);
        if (fits) {
            reply_add(reply, payload);
            room -= size_min(room, payload.size + ITEM_OVERHEAD);
        } else {
            rpc_pack_error(out, FARM_EAGAIN, "the reply is full", (struct span){NULL, 0});
        }
    }
}

static void pack_reply(struct connection *connection, struct call *call)
{
    const struct outcome *only = call->single ? outcome_of(call->items) : NULL;
    struct reply reply;

    if (only && only->status != FARM_OK) {
        rpc_pack_failure(&connection->stream.out, call->id, blob_span(only->payload));
        return;
    }
    struct buffer *out = reply_begin(&reply, connection, call->id);
    if (only)
        reply_add(&reply, blob_span(only->payload));
    else
        pack_outcomes(&reply, out, call, connection->server->config->max_message);
    reply_end(&reply);
}

void run_queue_replies(struct connection *connection)
{
    while (!list_is_empty(&connection->finished) && !connection_is_congested(connection)) {
        struct call *call = list_item(list_shift(&connection->finished), struct call, link);
        pack_reply(connection, call);
        call_free(call);
    }
}
