#include "farmer/lease/direct_route.h"

#include "farmer/lease/mailboxes.h"

struct direct_route {
    struct route route;
    struct lease *lease; /* As of its last item, since a lease can be moved between items. */
    struct lease relay;  /* The same lease, on the farm's route. */
    struct mailbox_user mailbox;
    bool has_moved; /* The env has another worker, whose mailbox an inspect would find. */
};

static void relay(struct direct_route *route)
{
    lease_send(&route->relay, &route->lease->item);
}

static void send_step(struct direct_route *route)
{
    const struct item *item = &route->lease->item;

    if (route->mailbox.worker && !mailbox_is_open(&route->mailbox)) {
        mailbox_detach(&route->mailbox);
        route->has_moved = true;
        relay(route);
    } else if (route->has_moved) {
        route->has_moved = false;
        lease_send(
            &route->relay,
            &(struct item){.op = OP_INSPECT, .group = item->group, .deadline = item->deadline});
    } else if (route->mailbox.worker && item->argument.size <= MAILBOX_LARGEST_ACTION) {
        mailbox_post(&route->mailbox, item);
    } else {
        relay(route);
    }
}

static void send_item(struct lease *lease)
{
    struct direct_route *route = list_item(lease->route, struct direct_route, route);

    route->lease = lease;
    if (lease->item.op == OP_STEP)
        send_step(route);
    else
        relay(route);
}

static void deliver(struct direct_route *route, const struct item_outcome *outcome, mono_ms now)
{
    mailbox_settle(&route->mailbox);
    route->lease->receive(route->lease, outcome, now);
}

static void take_direct(struct mailbox_user *user, enum mailbox_answer answer, struct span result,
                        mono_ms now)
{
    struct direct_route *route = list_item(user, struct direct_route, mailbox);

    if (answer == MAILBOX_DONE) {
        deliver(route, &(struct item_outcome){FARM_OK, result, true}, now);
        return;
    }
    route->has_moved = answer == MAILBOX_MOVED;
    relay(route);
    route->relay.was_sent = true; /* If the farm is lost now, the step may have run. */
}

/* If an inspect of the route's own has failed, the step finds out why for itself. */
static void take_relayed(struct lease *relayed, const struct item_outcome *outcome, mono_ms now)
{
    struct direct_route *route = list_item(relayed, struct direct_route, relay);

    if (relayed->item.op == OP_INSPECT)
        mailbox_attach(&route->mailbox, relayed->farm, relayed->epoch,
                       outcome->status == FARM_OK ? outcome->payload : (struct span){NULL, 0});
    if (relayed->item.op == route->lease->item.op)
        deliver(route, outcome, now);
    else
        send_step(route);
}

static void forget(struct lease *lease)
{
    struct direct_route *route = list_item(lease->route, struct direct_route, route);

    mailbox_detach(&route->mailbox);
    route->relay.route->type->forget(&route->relay);
    free(route);
}

void direct_route_add(struct lease *lease)
{
    static const struct route_type type = {send_item, forget};
    struct direct_route *route = calloc(1, sizeof *route);

    if (!route)
        return;
    route->route.type = &type;
    route->relay = *lease;
    route->relay.receive = take_relayed;
    list_init(&route->relay.link);
    route->mailbox.receive = take_direct;
    lease->route = &route->route;
}
