/* The route through a farm's connection, which all of a farmer's batches share. An item keeps its
 * sequence number across broken connections, so sending it again fetches its result and does not
 * run it again. */
#ifndef FARMER_LEASE_FARM_ROUTE_H
#define FARMER_LEASE_FARM_ROUTE_H

#include "farmer/lease/route.h"

/* A route that has counted one more lease, until it is told to forget it. NULL without memory. */
struct route *farm_route_add_lease(struct remote_farm *farm);

#endif
