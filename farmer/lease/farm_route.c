#include "farmer/lease/farm_route.h"

#include "common/msgpack/writer.h"
#include "common/protocol/compression.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"

#define MOST_REQUESTS (MAX_CALLS_IN_FLIGHT / 2)
#define REDIAL_STEP_MS 20
#define LONGEST_REDIAL_MS 500

/* The way to one farm. */
struct route {
    struct list link;
    struct remote_farm *farm;
    unsigned epoch;
    struct connection *connection;
    struct list queued;
    struct list sent; /* The items of one request are adjacent, and in its order. */
    size_t requests;
    bool busy;
    struct farm_facts facts; /* From the last link that worked. */
    bool needs_attention;    /* Something that transport_send() could not deal with. */

    unsigned failures; /* Links, since the last answer. */
    mono_ms redial_at;
    mono_ms trouble_since; /* Since when there has been no working link. */
    mono_ms answered_at;
    uint64_t moved; /* The link's count of bytes, as at `moved_at`. */
    mono_ms moved_at;
};

void transport_init(struct transport *transport, transport_receiver *receive, void *context)
{
    *transport = (struct transport){.receive = receive, .context = context};
    list_init(&transport->routes);
    list_init(&transport->busy_routes);
}

void transport_free(struct transport *transport)
{
    buffer_free(&transport->expanded);
    for (struct list *node;
         (node = list_shift(&transport->routes)) || (node = list_shift(&transport->busy_routes));) {
        struct route *route = list_item(node, struct route, link);
        connection_close(&route->connection);
        free(route);
    }
}

static struct route *find_route(const struct list *routes, const struct remote_farm *farm)
{
    list_each (node, routes) {
        if (list_item(node, struct route, link)->farm == farm)
            return list_item(node, struct route, link);
    }
    return NULL;
}

static struct route *route_to(struct transport *transport, struct remote_farm *farm)
{
    struct route *route = find_route(&transport->routes, farm);

    route = route ? route : find_route(&transport->busy_routes, farm);
    if (route || !(route = calloc(1, sizeof *route)))
        return route;
    route->farm = farm;
    list_init(&route->queued);
    list_init(&route->sent);
    list_append(&transport->routes, &route->link);
    return route;
}

bool transport_adopt(struct transport *transport, struct lease *lease, const struct grant *grant)
{
    transport->last_worker += grant->new_worker;
    *lease = (struct lease){.route = route_to(transport, grant->farm),
                            .farm = grant->farm,
                            .epoch = grant->epoch,
                            .id = grant->id,
                            .worker = transport->last_worker};
    list_init(&lease->link);
    if (!lease->route)
        remote_farm_release(grant->farm, grant->epoch, &grant->id);
    transport->leases += lease->route != NULL;
    return lease->route != NULL;
}

void transport_move(struct lease *from, struct lease *to)
{
    INVARIANT(from->route && !to->route && list_is_empty(&from->link));
    *to = *from;
    list_init(&to->link);
    from->route = NULL;
}

void transport_release(struct transport *transport, struct lease *lease)
{
    if (!lease->route)
        return;
    list_remove(&lease->link);
    remote_farm_release(lease->farm, lease->epoch, &lease->id);
    lease->route = NULL;
    transport->leases--;
}

void transport_queue(struct transport *transport, struct lease *lease, enum op op,
                     struct span argument, bool apart)
{
    struct route *route = lease->route;

    lease->sequence++;
    lease->op = op;
    lease->argument = argument;
    lease->apart = apart;
    lease->was_sent = false;
    list_append(&route->queued, &lease->link);
    if (!route->busy) {
        route->busy = true;
        route->epoch = route->farm->epoch;
        route->trouble_since = route->answered_at = NEVER;
        list_remove(&route->link);
        list_append(&transport->busy_routes, &route->link);
    }
}

static void fail_item(struct transport *transport, struct lease *lease, enum farm_status status,
                      const char *cause, mono_ms now)
{
    struct buffer text = {0};
    struct buffer error = {0};

    buffer_printf(&text, "%s; the %s %s", cause, op_name(lease->op),
                  lease->was_sent ? "may have run" : "did not run");
    rpc_pack_error(&error, status, buffer_text(&text), (struct span){NULL, 0});
    list_remove(&lease->link);
    transport->receive(transport->context, lease, status, buffer_span(&error), now);
    buffer_free(&text);
    buffer_free(&error);
}

static void drop_connection(struct route *route, mono_ms now)
{
    struct list *first_queued = route->queued.next;

    connection_close(&route->connection);
    for (struct list *node; (node = list_shift(&route->sent));)
        list_append(first_queued, node);
    route->requests = 0;
    route->trouble_since = clock_min(route->trouble_since, now);
    route->redial_at =
        now + clock_min(REDIAL_STEP_MS * (mono_ms)route->failures++, LONGEST_REDIAL_MS);
    connection_close_idle(route->farm); /* Whatever broke this one has likely broken them. */
}

static bool can_be_sent(const struct route *route, const struct lease *lease)
{
    return lease->epoch == route->connection->epoch &&
           lease->argument.size + ITEM_OVERHEAD + REQUEST_OVERHEAD <=
               route->connection->facts.max_message;
}

static void pack_item(struct buffer *out, const struct lease *lease)
{
    pack_array(out, 4);
    pack_str(out, (struct span){(const uint8_t *)lease->id.text, ID_LENGTH});
    pack_uint(out, lease->sequence);
    pack_text(out, op_name(lease->op));
    pack_raw(out, lease->argument);
}

static struct lease *first_of(const struct list *items)
{
    return list_is_empty(items) ? NULL : list_item(items->next, struct lease, link);
}

static void pack_request(struct route *route)
{
    struct buffer *out = &route->connection->stream.out;
    struct lease *first = first_of(&route->queued);
    size_t limit = out->size + route->connection->facts.max_message;
    uint32_t id = connection_request(route->connection, "run", 1);
    size_t mark = pack_array_open(out);
    size_t count = 0;

    for (struct lease *next; (next = first_of(&route->queued)); count++) {
        bool stranger = (first->apart || next->apart) && next->worker != first->worker;
        if (stranger || !can_be_sent(route, next) ||
            out->size + next->argument.size + ITEM_OVERHEAD > limit)
            break;
        pack_item(out, next);
        next->request = id;
        next->was_sent = true;
        list_append(&route->sent, list_shift(&route->queued));
    }
    pack_array_close(out, mark, count);
    first->sent_us = route->farm->farmer->log_level == FARMER_LOG_DEBUG ? clock_us() : 0;
    route->requests++;
}

static void send_queued(struct route *route, mono_ms now)
{
    if (list_is_empty(&route->queued))
        return;
    if (!route->connection && now >= route->redial_at)
        route->connection = connection_take(route->farm);
    if (!route->connection || route->connection->state != CONNECTION_READY) {
        route->trouble_since = clock_min(route->trouble_since, now);
        route->needs_attention =
            route->connection && first_of(&route->queued)->epoch != route->farm->epoch;
        return;
    }
    if (!route->requests)
        route->moved_at = now;
    route->answered_at = clock_min(route->answered_at, now);
    for (const struct lease *next;
         (next = first_of(&route->queued)) && route->requests < MOST_REQUESTS;) {
        route->needs_attention = !can_be_sent(route, next);
        if (route->needs_attention)
            break;
        pack_request(route);
    }
    if (connection_send(route->connection, NULL) != FARM_OK)
        drop_connection(route, now);
}

void transport_send(struct transport *transport, mono_ms now)
{
    list_each (node, &transport->busy_routes) {
        struct route *route = list_item(node, struct route, link);
        send_queued(route, now);
        if (!list_is_empty(&route->queued) || !list_is_empty(&route->sent))
            continue;
        connection_give_back(&route->connection);
        route->busy = false;
        route->requests = 0;
        list_remove(&route->link);
        list_append(&transport->routes, &route->link);
    }
}

void transport_watch(struct transport *transport, struct poll_set *watch)
{
    list_each (node, &transport->busy_routes) {
        struct route *route = list_item(node, struct route, link);
        if (route->connection)
            connection_watch(route->connection, watch);
        else
            watch_until(watch, route->redial_at);
        if (route->needs_attention)
            watch_until(watch, 0);
    }
}

static bool read_outcome(struct reader *outcomes, uint64_t *status, struct span *payload)
{
    bool whole = read_array(outcomes) == 3;
    *status = read_uint(outcomes);
    read_bool(outcomes);
    *payload = read_value(outcomes);
    return whole && !outcomes->failed;
}

static void log_call(const struct lease *first, size_t items)
{
    if (first->sent_us)
        farmer_log(first->farm->farmer, FARMER_LOG_DEBUG, "%s: %s, %zu env%s, %.3f ms",
                   first->farm->name, op_name(first->op), items, items == 1 ? "" : "s",
                   (double)(clock_us() - first->sent_us) / 1000);
}

static enum farm_status take_reply(struct transport *transport, struct route *route,
                                   const struct rpc_message *reply, mono_ms now,
                                   struct farm_error *err)
{
    struct reader outcomes = reader_of(reply->result);
    struct list *node = route->sent.next;
    bool refused = !wire_is_nil(reply->error);

    while (node != &route->sent && list_item(node, struct lease, link)->request != reply->id)
        node = node->next;
    if (node == &route->sent)
        return FARM_OK;
    route->requests--;
    route->failures = 0;
    route->answered_at = now;

    log_call(list_item(node, struct lease, link), read_array(&outcomes));
    for (bool first = true;
         node != &route->sent && list_item(node, struct lease, link)->request == reply->id;
         first = false) {
        struct lease *lease = list_item(node, struct lease, link);
        struct span payload = reply->error;
        uint64_t status = FARM_EPROTOCOL;
        if (!refused &&
            (!read_outcome(&outcomes, &status, &payload) ||
             !compression_unpack(&payload, route->facts.max_message, &transport->expanded)))
            return farm_fail(err, FARM_EPROTOCOL, "its answer to a run makes no sense");
        if (refused || status != FARM_OK)
            status = rpc_read_error(payload, NULL);
        if (status == FARM_EAGAIN && first) /* A first result always fits, so asking has an end. */
            return farm_fail(err, FARM_EPROTOCOL, "its answer to a run has no result in it");

        node = node->next;
        list_remove(&lease->link);
        if (status == FARM_EAGAIN)
            list_append(&route->queued, &lease->link);
        else
            transport->receive(transport->context, lease, (enum farm_status)status, payload, now);
    }
    return FARM_OK;
}

static enum farm_status work_connection(struct transport *transport, struct route *route,
                                        const struct poll_set *watch, mono_ms now,
                                        struct farm_error *err)
{
    struct connection *connection = route->connection;
    enum farm_status status = connection_advance(connection, watch, now, err);
    struct rpc_message reply;

    if (status != FARM_OK || connection->state != CONNECTION_READY)
        return status;
    route->facts = connection->facts;
    route->trouble_since = NEVER;
    while ((status = connection_next_reply(connection, &reply, err)) == FARM_OK && reply.id &&
           (status = take_reply(transport, route, &reply, now, err)) == FARM_OK)
        continue;
    if (route->moved != connection->stream.moved) {
        route->moved = connection->stream.moved;
        route->moved_at = now;
    }
    /* A slow step and a link that has silently died look alike. Asking again does no harm. */
    if (status == FARM_OK && route->requests && now > route->moved_at + connection->facts.ttl / 2)
        return farm_fail(err, FARM_ELOST, "no answer yet");
    return status;
}

/* The keeper notices a farm that is silent. These are for one that answers it, but not us. */
static void check_patience(const struct transport *transport, struct route *route, mono_ms now)
{
    mono_ms ttl = route->facts.ttl && route->facts.ttl < NEVER ? route->facts.ttl : FALLBACK_TTL;
    double longest = (double)route->facts.longest_item * (double)(transport->leases + 1) *
                     (double)(transport->longest_replay + 1);

    if (now > route->trouble_since + 2 * ttl)
        remote_farm_lose(route->farm, route->epoch, "no connection to it can be made for stepping");
    else if (longest > 0 && (double)(now - route->answered_at - 2 * ttl) > longest)
        remote_farm_lose(route->farm, route->epoch, "it has overrun all its own deadlines");
}

void transport_excuse(struct transport *transport, mono_ms length, mono_ms now)
{
    list_each (node, &transport->busy_routes) {
        struct route *route = list_item(node, struct route, link);
        if (route->trouble_since < NEVER)
            route->trouble_since = clock_min(route->trouble_since + length, now);
        if (route->answered_at < NEVER)
            route->answered_at = clock_min(route->answered_at + length, now);
    }
}

static void fail_hopeless_items(struct transport *transport, struct route *route, mono_ms now)
{
    struct buffer cause = {0};
    struct list items;

    route->needs_attention = false;
    route->epoch = route->farm->epoch;
    list_init(&items);
    for (struct list *node; (node = list_shift(&route->queued));)
        list_append(&items, node);
    for (struct lease *lease; (lease = first_of(&items));) {
        if (lease->epoch != route->epoch) {
            buffer_assign(&cause, span_of_text("the farm is lost: "));
            remote_farm_describe_loss(route->farm, &cause);
            fail_item(transport, lease, FARM_ELOST, buffer_text(&cause), now);
        } else if (route->connection && route->connection->state == CONNECTION_READY &&
                   !can_be_sent(route, lease)) {
            fail_item(transport, lease, FARM_ELIMIT, "its argument passes the farm's --max-message",
                      now);
        } else {
            list_append(&route->queued, list_shift(&items));
        }
    }
    buffer_free(&cause);
}

static void advance_route(struct transport *transport, struct route *route,
                          const struct poll_set *watch, mono_ms now)
{
    struct farm_error err;

    if (route->connection && work_connection(transport, route, watch, now, &err) != FARM_OK) {
        farmer_log(route->farm->farmer, FARMER_LOG_DEBUG, "%s: data link: %s", route->farm->name,
                   err.message);
        if (err.status == FARM_EPROTOCOL)
            remote_farm_lose(route->farm, route->epoch, err.message);
        drop_connection(route, now);
    }
    check_patience(transport, route, now);
    if (route->connection && route->connection->epoch != route->farm->epoch)
        drop_connection(route, now);
    if (!list_is_empty(&route->queued))
        fail_hopeless_items(transport, route, now);
}

void transport_advance(struct transport *transport, const struct poll_set *watch, mono_ms now)
{
    list_each (node, &transport->busy_routes)
        advance_route(transport, list_item(node, struct route, link), watch, now);
}
