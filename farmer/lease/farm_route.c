#include "farmer/lease/farm_route.h"

#include "common/msgpack/writer.h"
#include "common/protocol/compression.h"
#include "farmer/lease/liveness.h"
#include "farmer/net/context.h"

#define REDIAL_STEP_MS 20
#define LONGEST_REDIAL_MS 500
#define BUCKETS 64

struct farm_route {
    struct route route;
    struct channel_user user;
    struct channel *channel;
    unsigned epoch;

    struct list queued;
    /* By request id. The items of one request are adjacent, and in its order. */
    struct list sent[BUCKETS];
    size_t sent_count;
    struct buffer expanded; /* The last payload that came compressed. */

    unsigned failures; /* Connections that have broken since the last answer. */
    mono_ms redial_at;
    struct liveness liveness;
};

static struct farm_route *route_of(const struct lease *lease)
{
    return list_item(lease->route, struct farm_route, route);
}

static struct lease *lease_at(struct list *node)
{
    return list_item(node, struct lease, link);
}

static struct lease *first_of(const struct list *items)
{
    return list_is_empty(items) ? NULL : lease_at(items->next);
}

/* ---- Sending ---- */

static void queue_item(struct lease *lease)
{
    struct farm_route *route = route_of(lease);

    lease->was_sent = false;
    list_append(&route->queued, &lease->link);
    task_wake(&route->channel->task);
}

static void fail_item(struct lease *lease, enum farm_status status, const char *cause, mono_ms now)
{
    struct buffer text = {0};
    struct buffer error = {0};

    buffer_printf(&text, "%s; the %s %s", cause, op_name(lease->item.op),
                  lease->was_sent ? "may have run" : "did not run");
    rpc_pack_error(&error, status, buffer_text(&text), (struct span){NULL, 0});
    list_remove(&lease->link);
    lease->receive(lease, &(struct item_outcome){status, buffer_span(&error), lease->was_sent},
                   now);
    buffer_free(&text);
    buffer_free(&error);
}

static void fail_lost_item(struct lease *lease, mono_ms now)
{
    struct buffer cause = {0};

    buffer_printf(&cause, "the farm is lost: ");
    remote_farm_describe_loss(lease->farm, &cause);
    fail_item(lease, FARM_ELOST, buffer_text(&cause), now);
    buffer_free(&cause);
}

static void fail_lost_items(struct farm_route *route, mono_ms now)
{
    struct list items;

    list_init(&items);
    for (struct list *node; (node = list_shift(&route->queued));)
        list_append(&items, node);
    for (struct lease *lease; (lease = first_of(&items));) {
        if (lease->epoch != lease->farm->epoch)
            fail_lost_item(lease, now);
        else
            list_append(&route->queued, list_shift(&items));
    }
}

static void pack_item(struct buffer *out, const struct lease *lease)
{
    pack_array(out, 4);
    pack_str(out, (struct span){(const uint8_t *)lease->id.text, ID_LENGTH});
    pack_uint(out, lease->sequence);
    pack_text(out, op_name(lease->item.op));
    pack_raw(out, lease->item.argument);
}

/* Takes the first item that is queued, and those after it that are of its group and fit. */
static void pack_request(struct farm_route *route, struct connection *connection)
{
    struct buffer *out = &connection->stream.out;
    struct lease *first = first_of(&route->queued);
    size_t limit = out->size + connection->facts.max_message;
    uint32_t id = connection_request(connection, "run", 1);
    size_t mark = pack_array_open(out);
    size_t count = 0;

    for (struct lease *next; (next = first_of(&route->queued)); count++) {
        if (next->item.group != first->item.group || next->epoch != connection->epoch ||
            out->size + next->item.argument.size + ITEM_OVERHEAD > limit)
            break;
        pack_item(out, next);
        liveness_note_item(&route->liveness, &connection->facts, &next->item);
        next->request = id;
        next->position = count;
        next->was_sent = true;
        list_append(&route->sent[id % BUCKETS], list_shift(&route->queued));
    }
    pack_array_close(out, mark, count);
    route->sent_count += count;
    first->sent_us = first->farm->farmer->log_level == FARMER_LOG_DEBUG ? clock_us() : 0;
}

static void send_queued(struct farm_route *route, struct connection *connection, mono_ms now)
{
    if (!route->sent_count)
        route->liveness.sent_at = now;
    route->liveness.answered_at = clock_min(route->liveness.answered_at, now);
    for (struct lease *next; (next = first_of(&route->queued));) {
        if (next->epoch != connection->epoch)
            fail_lost_item(next, now);
        else if (next->item.argument.size + ITEM_OVERHEAD + REQUEST_OVERHEAD >
                 connection->facts.max_message)
            fail_item(next, FARM_ELIMIT, "its argument passes the farm's --max-message", now);
        else
            pack_request(route, connection);
    }
}

static void dial_when_due(struct farm_route *route, mono_ms now)
{
    if (route->channel->connection || list_is_empty(&route->queued))
        return;
    if (now >= route->redial_at)
        channel_dial(route->channel);
    else
        task_wake_at(&route->channel->task, route->redial_at);
}

static void advance(struct channel_user *user, mono_ms now)
{
    struct farm_route *route = list_item(user, struct farm_route, user);
    struct channel *channel = route->channel;

    if (route->epoch != channel->farm->epoch) {
        route->epoch = channel->farm->epoch;
        route->failures = 0;
        liveness_reset(&route->liveness);
    }
    if (connection_is_ready(channel->connection)) {
        send_queued(route, channel->connection, now);
    } else {
        fail_lost_items(route, now);
        dial_when_due(route, now);
    }
    if (route->sent_count || !list_is_empty(&route->queued))
        liveness_check(&route->liveness, channel, route->epoch, now);
    else
        liveness_reset(&route->liveness);
}

/* ---- Receiving ---- */

static void requeue_at_front(struct farm_route *route, struct list *items)
{
    struct list *first_queued = route->queued.next;

    for (struct list *node; (node = list_shift(items));) {
        lease_at(node)->request = 0;
        list_append(first_queued, node);
    }
}

static void take_break(struct channel_user *user, const struct farm_error *why, mono_ms now)
{
    struct farm_route *route = list_item(user, struct farm_route, user);
    struct remote_farm *farm = route->channel->farm;

    if (!route->sent_count && list_is_empty(&route->queued))
        return;
    farmer_log(farm->farmer, FARMER_LOG_DEBUG, "%s: connection: %s", farm->name, why->message);
    if (why->status == FARM_EPROTOCOL)
        remote_farm_lose(farm, route->epoch, why->message);
    for (size_t i = 0; i < BUCKETS; i++)
        requeue_at_front(route, &route->sent[i]);
    route->sent_count = 0;
    route->redial_at =
        now + clock_min(REDIAL_STEP_MS * (mono_ms)route->failures++, LONGEST_REDIAL_MS);
}

/* The items of one request, and their outcomes in a reply. */
struct answered {
    struct list leases;
    struct span refusal; /* Why the farm has refused the whole request. Or empty. */
    struct reader outcomes;
    size_t position;
};

static void take_leases_of(struct farm_route *route, uint32_t request, struct list *out)
{
    list_init(out);
    list_each (node, &route->sent[request % BUCKETS]) {
        if (lease_at(node)->request != request)
            continue;
        lease_at(node)->request = 0;
        list_remove(node);
        list_append(out, node);
        route->sent_count--;
    }
}

/* Passes over the outcomes of leases that have been released since the request was sent. */
static bool read_outcome(struct answered *answered, size_t position, struct item_outcome *outcome)
{
    struct reader *outcomes = &answered->outcomes;

    for (; answered->position < position; answered->position++)
        read_value(outcomes);
    answered->position++;
    bool whole = read_array(outcomes) == 3;
    outcome->status = read_uint(outcomes) == FARM_OK ? FARM_OK : FARM_EPROTOCOL;
    read_bool(outcomes);
    outcome->payload = read_value(outcomes);
    outcome->delivered = true;
    return whole && !outcomes->failed;
}

static enum farm_status deliver(struct farm_route *route, struct answered *answered,
                                struct lease *lease, mono_ms now, struct farm_error *err)
{
    size_t max_message = route->channel->connection->facts.max_message;
    struct item_outcome outcome = {.status = FARM_EPROTOCOL, .payload = answered->refusal};

    if (!answered->refusal.size &&
        (!read_outcome(answered, lease->position, &outcome) ||
         !compression_unpack(&outcome.payload, max_message, &route->expanded)))
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a run makes no sense");
    if (outcome.status != FARM_OK)
        outcome.status = rpc_read_error(outcome.payload, NULL);
    /* A first result always fits in a reply, so asking again has an end. */
    if (outcome.status == FARM_EAGAIN && lease->position == 0)
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a run has no result in it");

    list_remove(&lease->link);
    if (outcome.status == FARM_EAGAIN)
        list_append(&route->queued, &lease->link);
    else
        lease->receive(lease, &outcome, now);
    return FARM_OK;
}

static void log_call(const struct lease *first, size_t items)
{
    if (first->sent_us && first->position == 0)
        farmer_log(first->farm->farmer, FARMER_LOG_DEBUG, "%s: %s, %zu env%s, %.3f ms",
                   first->farm->name, op_name(first->item.op), items, items == 1 ? "" : "s",
                   (double)(clock_us() - first->sent_us) / 1000);
}

static enum farm_status take_reply(struct channel_user *user, const struct rpc_message *reply,
                                   mono_ms now, bool *taken, struct farm_error *err)
{
    struct farm_route *route = list_item(user, struct farm_route, user);
    struct answered answered = {.outcomes = reader_of(reply->result)};
    enum farm_status status = FARM_OK;

    take_leases_of(route, reply->id, &answered.leases);
    *taken = !list_is_empty(&answered.leases);
    if (!*taken)
        return FARM_OK;
    route->failures = 0;
    route->liveness.answered_at = now;
    if (!wire_is_nil(reply->error))
        answered.refusal = reply->error;

    log_call(first_of(&answered.leases), read_array(&answered.outcomes));
    while (status == FARM_OK && !list_is_empty(&answered.leases))
        status = deliver(route, &answered, lease_at(answered.leases.next), now, err);
    requeue_at_front(route, &answered.leases);
    return status;
}

/* ---- Its life ---- */

static void forget_lease(struct lease *lease)
{
    struct farm_route *route = route_of(lease);

    route->sent_count -= lease->request != 0;
    list_remove(&lease->link);
    channel_remove_lease(route->channel);
}

static void route_free(struct channel_user *user)
{
    struct farm_route *route = list_item(user, struct farm_route, user);

    buffer_free(&route->expanded);
    free(route);
}

static struct farm_route *route_new(struct channel *channel)
{
    static const struct route_type type = {queue_item, forget_lease};
    static const struct channel_handlers handlers = {take_reply, take_break, advance, route_free};
    struct farm_route *route = calloc(1, sizeof *route);

    if (!route)
        return NULL;
    route->route.type = &type;
    route->user.handlers = &handlers;
    route->channel = channel;
    route->epoch = channel->farm->epoch;
    list_init(&route->queued);
    for (size_t i = 0; i < BUCKETS; i++)
        list_init(&route->sent[i]);
    liveness_reset(&route->liveness);
    channel->route = &route->user;
    return route;
}

struct route *farm_route_add_lease(struct remote_farm *farm)
{
    struct channel *channel = channel_add_lease(farm);

    if (channel && !channel->route && !route_new(channel)) {
        channel_remove_lease(channel);
        return NULL;
    }
    return channel ? &list_item(channel->route, struct farm_route, user)->route : NULL;
}
