#include "farmer/lease/farm_route.h"

#include "common/msgpack/writer.h"
#include "common/protocol/compression.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"

#define ITEM_OVERHEAD 64
#define REQUEST_OVERHEAD 32
#define MOST_REQUESTS (MAX_CALLS_IN_FLIGHT / 2)
#define REDIAL_STEP_MS 20
#define LONGEST_REDIAL_MS 500

/* The way to one farm. */
struct route {
    struct list link;
    struct site *site;
    unsigned epoch;
    struct link *way;
    struct list queued;
    struct list sent; /* The items of one request are adjacent, and in its order. */
    size_t requests;
    bool busy;
    struct farm_facts facts; /* From the last link that worked. */
    bool needs_attention;    /* Something that courier_send() could not deal with. */

    unsigned failures; /* Links, since the last answer. */
    mono_ms redial_at;
    mono_ms trouble_since; /* Since when there has been no working link. */
    mono_ms answered_at;
    uint64_t moved; /* The link's count of bytes, as at `moved_at`. */
    mono_ms moved_at;
};

void courier_init(struct courier *courier, courier_receiver *receive, void *context)
{
    *courier = (struct courier){.receive = receive, .context = context};
    list_init(&courier->routes);
    list_init(&courier->busy_routes);
}

void courier_free(struct courier *courier)
{
    buffer_free(&courier->expanded);
    for (struct list *node;
         (node = list_shift(&courier->routes)) || (node = list_shift(&courier->busy_routes));) {
        struct route *route = list_item(node, struct route, link);
        link_close(&route->way);
        free(route);
    }
}

static struct route *find_route(const struct list *routes, const struct site *site)
{
    list_each (node, routes) {
        if (list_item(node, struct route, link)->site == site)
            return list_item(node, struct route, link);
    }
    return NULL;
}

static struct route *route_to(struct courier *courier, struct site *site)
{
    struct route *route = find_route(&courier->routes, site);

    route = route ? route : find_route(&courier->busy_routes, site);
    if (route || !(route = calloc(1, sizeof *route)))
        return route;
    route->site = site;
    list_init(&route->queued);
    list_init(&route->sent);
    list_append(&courier->routes, &route->link);
    return route;
}

bool courier_adopt(struct courier *courier, struct tenancy *tenancy, const struct grant *grant)
{
    courier->last_worker += grant->new_worker;
    *tenancy = (struct tenancy){.route = route_to(courier, grant->site),
                                .site = grant->site,
                                .epoch = grant->epoch,
                                .id = grant->id,
                                .worker = courier->last_worker};
    list_init(&tenancy->link);
    if (!tenancy->route)
        site_release(grant->site, grant->epoch, &grant->id);
    courier->leases += tenancy->route != NULL;
    return tenancy->route != NULL;
}

void courier_move(struct tenancy *from, struct tenancy *to)
{
    INVARIANT(from->route && !to->route && list_is_empty(&from->link));
    *to = *from;
    list_init(&to->link);
    from->route = NULL;
}

void courier_release(struct courier *courier, struct tenancy *tenancy)
{
    if (!tenancy->route)
        return;
    list_remove(&tenancy->link);
    site_release(tenancy->site, tenancy->epoch, &tenancy->id);
    tenancy->route = NULL;
    courier->leases--;
}

void courier_queue(struct courier *courier, struct tenancy *tenancy, enum op op,
                   struct span argument, bool apart)
{
    struct route *route = tenancy->route;

    tenancy->sequence++;
    tenancy->op = op;
    tenancy->argument = argument;
    tenancy->apart = apart;
    tenancy->was_sent = false;
    list_append(&route->queued, &tenancy->link);
    if (!route->busy) {
        route->busy = true;
        route->epoch = route->site->epoch;
        route->trouble_since = route->answered_at = NEVER;
        list_remove(&route->link);
        list_append(&courier->busy_routes, &route->link);
    }
}

static void fail_item(struct courier *courier, struct tenancy *tenancy, enum farm_status status,
                      const char *cause, mono_ms now)
{
    struct buffer text = {0};
    struct buffer error = {0};

    buffer_printf(&text, "%s; the %s %s", cause, op_name(tenancy->op),
                  tenancy->was_sent ? "may have run" : "did not run");
    rpc_pack_error(&error, status, buffer_text(&text), (struct span){NULL, 0});
    list_remove(&tenancy->link);
    courier->receive(courier->context, tenancy, status, buffer_span(&error), now);
    buffer_free(&text);
    buffer_free(&error);
}

static void drop_link(struct route *route, mono_ms now)
{
    struct list *first_queued = route->queued.next;

    link_close(&route->way);
    for (struct list *node; (node = list_shift(&route->sent));)
        list_append(first_queued, node);
    route->requests = 0;
    route->trouble_since = clock_min(route->trouble_since, now);
    route->redial_at =
        now + clock_min(REDIAL_STEP_MS * (mono_ms)route->failures++, LONGEST_REDIAL_MS);
    link_close_idle(route->site); /* Whatever broke this one has likely broken them. */
}

static bool can_be_sent(const struct route *route, const struct tenancy *tenancy)
{
    return tenancy->epoch == route->way->epoch &&
           tenancy->argument.size + ITEM_OVERHEAD + REQUEST_OVERHEAD <=
               route->way->facts.max_message;
}

static void pack_item(struct buffer *out, const struct tenancy *tenancy)
{
    pack_array(out, 4);
    pack_str(out, (struct span){(const uint8_t *)tenancy->id.text, ID_LENGTH});
    pack_uint(out, tenancy->sequence);
    pack_text(out, op_name(tenancy->op));
    pack_raw(out, tenancy->argument);
}

static struct tenancy *first_of(const struct list *items)
{
    return list_is_empty(items) ? NULL : list_item(items->next, struct tenancy, link);
}

static void pack_request(struct route *route)
{
    struct buffer *out = &route->way->stream.out;
    struct tenancy *first = first_of(&route->queued);
    size_t limit = out->size + route->way->facts.max_message;
    uint32_t id = link_request(route->way, "run", 1);
    size_t mark = pack_array_open(out);
    size_t count = 0;

    for (struct tenancy *next; (next = first_of(&route->queued)); count++) {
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
    first->sent_us = route->site->farmer->log_level == FARMER_LOG_DEBUG ? clock_us() : 0;
    route->requests++;
}

static void send_queued(struct route *route, mono_ms now)
{
    if (list_is_empty(&route->queued))
        return;
    if (!route->way && now >= route->redial_at)
        route->way = link_take(route->site);
    if (!route->way || route->way->state != LINK_READY) {
        route->trouble_since = clock_min(route->trouble_since, now);
        route->needs_attention =
            route->way && first_of(&route->queued)->epoch != route->site->epoch;
        return;
    }
    if (!route->requests)
        route->moved_at = now;
    route->answered_at = clock_min(route->answered_at, now);
    for (const struct tenancy *next;
         (next = first_of(&route->queued)) && route->requests < MOST_REQUESTS;) {
        route->needs_attention = !can_be_sent(route, next);
        if (route->needs_attention)
            break;
        pack_request(route);
    }
    if (link_flush(route->way, NULL) != FARM_OK)
        drop_link(route, now);
}

void courier_send(struct courier *courier, mono_ms now)
{
    list_each (node, &courier->busy_routes) {
        struct route *route = list_item(node, struct route, link);
        send_queued(route, now);
        if (!list_is_empty(&route->queued) || !list_is_empty(&route->sent))
            continue;
        link_give_back(&route->way);
        route->busy = false;
        route->requests = 0;
        list_remove(&route->link);
        list_append(&courier->routes, &route->link);
    }
}

void courier_watch(struct courier *courier, struct watch *watch)
{
    list_each (node, &courier->busy_routes) {
        struct route *route = list_item(node, struct route, link);
        if (route->way)
            link_watch(route->way, watch);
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

static void log_call(const struct tenancy *first, size_t items)
{
    if (first->sent_us)
        farmer_log(first->site->farmer, FARMER_LOG_DEBUG, "%s: %s, %zu env%s, %.3f ms",
                   first->site->name, op_name(first->op), items, items == 1 ? "" : "s",
                   (double)(clock_us() - first->sent_us) / 1000);
}

static enum farm_status take_reply(struct courier *courier, struct route *route,
                                   const struct rpc_message *reply, mono_ms now,
                                   struct farm_error *err)
{
    struct reader outcomes = reader_of(reply->result);
    struct list *node = route->sent.next;
    bool refused = !wire_is_nil(reply->error);

    while (node != &route->sent && list_item(node, struct tenancy, link)->request != reply->id)
        node = node->next;
    if (node == &route->sent)
        return FARM_OK;
    route->requests--;
    route->failures = 0;
    route->answered_at = now;

    log_call(list_item(node, struct tenancy, link), read_array(&outcomes));
    for (bool first = true;
         node != &route->sent && list_item(node, struct tenancy, link)->request == reply->id;
         first = false) {
        struct tenancy *tenancy = list_item(node, struct tenancy, link);
        struct span payload = reply->error;
        uint64_t status = FARM_EPROTOCOL;
        if (!refused && (!read_outcome(&outcomes, &status, &payload) ||
                         !squeeze_unpack(&payload, route->facts.max_message, &courier->expanded)))
            return farm_fail(err, FARM_EPROTOCOL, "its answer to a run makes no sense");
        if (refused || status != FARM_OK)
            status = rpc_read_error(payload, NULL);
        if (status == FARM_EAGAIN && first) /* A first result always fits, so asking has an end. */
            return farm_fail(err, FARM_EPROTOCOL, "its answer to a run has no result in it");

        node = node->next;
        list_remove(&tenancy->link);
        if (status == FARM_EAGAIN)
            list_append(&route->queued, &tenancy->link);
        else
            courier->receive(courier->context, tenancy, (enum farm_status)status, payload, now);
    }
    return FARM_OK;
}

static enum farm_status work_link(struct courier *courier, struct route *route,
                                  const struct watch *watch, mono_ms now, struct farm_error *err)
{
    struct link *way = route->way;
    enum farm_status status = link_advance(way, watch, now, err);
    struct rpc_message reply;

    if (status != FARM_OK || way->state != LINK_READY)
        return status;
    route->facts = way->facts;
    route->trouble_since = NEVER;
    while ((status = link_next_reply(way, &reply, err)) == FARM_OK && reply.id &&
           (status = take_reply(courier, route, &reply, now, err)) == FARM_OK)
        continue;
    if (route->moved != way->stream.moved) {
        route->moved = way->stream.moved;
        route->moved_at = now;
    }
    /* A slow step and a link that has silently died look alike. Asking again does no harm. */
    if (status == FARM_OK && route->requests && now > route->moved_at + way->facts.ttl / 2)
        return farm_fail(err, FARM_ELOST, "no answer yet");
    return status;
}

/* The keeper notices a farm that is silent. These are for one that answers it, but not us. */
static void check_patience(const struct courier *courier, struct route *route, mono_ms now)
{
    mono_ms ttl = route->facts.ttl && route->facts.ttl < NEVER ? route->facts.ttl : FALLBACK_TTL;
    double longest = (double)route->facts.longest_item * (double)(courier->leases + 1) *
                     (double)(courier->longest_replay + 1);

    if (now > route->trouble_since + 2 * ttl)
        site_lose(route->site, route->epoch, "no connection to it can be made for stepping");
    else if (longest > 0 && (double)(now - route->answered_at - 2 * ttl) > longest)
        site_lose(route->site, route->epoch, "it has overrun all its own deadlines");
}

void courier_excuse(struct courier *courier, mono_ms length, mono_ms now)
{
    list_each (node, &courier->busy_routes) {
        struct route *route = list_item(node, struct route, link);
        if (route->trouble_since < NEVER)
            route->trouble_since = clock_min(route->trouble_since + length, now);
        if (route->answered_at < NEVER)
            route->answered_at = clock_min(route->answered_at + length, now);
    }
}

static void fail_hopeless_items(struct courier *courier, struct route *route, mono_ms now)
{
    struct buffer cause = {0};
    struct list items;

    route->needs_attention = false;
    route->epoch = route->site->epoch;
    list_init(&items);
    for (struct list *node; (node = list_shift(&route->queued));)
        list_append(&items, node);
    for (struct tenancy *tenancy; (tenancy = first_of(&items));) {
        if (tenancy->epoch != route->epoch) {
            buffer_assign(&cause, span_of_text("the farm is lost: "));
            site_describe_loss(route->site, &cause);
            fail_item(courier, tenancy, FARM_ELOST, buffer_text(&cause), now);
        } else if (route->way && route->way->state == LINK_READY && !can_be_sent(route, tenancy)) {
            fail_item(courier, tenancy, FARM_ELIMIT, "its argument passes the farm's --max-message",
                      now);
        } else {
            list_append(&route->queued, list_shift(&items));
        }
    }
    buffer_free(&cause);
}

static void advance_route(struct courier *courier, struct route *route, const struct watch *watch,
                          mono_ms now)
{
    struct farm_error err;

    if (route->way && work_link(courier, route, watch, now, &err) != FARM_OK) {
        farmer_log(route->site->farmer, FARMER_LOG_DEBUG, "%s: data link: %s", route->site->name,
                   err.message);
        if (err.status == FARM_EPROTOCOL)
            site_lose(route->site, route->epoch, err.message);
        drop_link(route, now);
    }
    check_patience(courier, route, now);
    if (route->way && route->way->epoch != route->site->epoch)
        drop_link(route, now);
    if (!list_is_empty(&route->queued))
        fail_hopeless_items(courier, route, now);
}

void courier_advance(struct courier *courier, const struct watch *watch, mono_ms now)
{
    list_each (node, &courier->busy_routes)
        advance_route(courier, list_item(node, struct route, link), watch, now);
}
