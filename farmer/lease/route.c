#include "farmer/lease/route.h"

#include "farmer/lease/direct_route.h"
#include "farmer/lease/farm_route.h"
#include "farmer/lease/inline_route.h"
#include "farmer/net/context.h"

bool lease_adopt(struct lease *lease, const struct grant *grant, uint64_t worker,
                 lease_receiver *receive)
{
    struct route *route = grant->farm->farmer->inline_worker ? inline_route_add_lease(grant)
                                                             : farm_route_add_lease(grant->farm);

    if (!route) {
        remote_farm_release(grant->farm, grant->epoch, &grant->id);
        return false;
    }
    *lease = (struct lease){.route = route,
                            .receive = receive,
                            .farm = remote_farm_retain(grant->farm),
                            .epoch = grant->epoch,
                            .id = grant->id,
                            .worker = worker};
    list_init(&lease->link);
    if (grant->farm->is_private)
        direct_route_add(lease);
    return true;
}

void lease_send(struct lease *lease, const struct item *item)
{
    lease->sequence++;
    lease->item = *item;
    lease->route->type->send(lease);
}

void lease_swap(struct lease *a, struct lease *b)
{
    struct lease kept = *a;

    INVARIANT((!a->route || list_is_empty(&a->link)) && (!b->route || list_is_empty(&b->link)));
    *a = *b;
    *b = kept;
    list_init(&a->link);
    list_init(&b->link);
}

void lease_give_back(struct lease *lease)
{
    if (!lease->route)
        return;
    lease->route->type->forget(lease);
    remote_farm_release(lease->farm, lease->epoch, &lease->id);
    remote_farm_drop(lease->farm);
    lease->route = NULL;
    lease->farm = NULL;
}
