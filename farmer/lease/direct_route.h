/* The route to an env of a private farm. Steps go through its worker's mailbox, and the farm only
 * supervises. Every other item goes through the farm, and so does any step that the mailbox cannot
 * carry or finish, so the mailbox is never more than a short cut. */
#ifndef FARMER_LEASE_DIRECT_ROUTE_H
#define FARMER_LEASE_DIRECT_ROUTE_H

#include "farmer/lease/route.h"

/* Makes a route for this one lease, in front of the route that it has. Without memory, it leaves
 * the lease as it is. */
void direct_route_add(struct lease *lease);

#endif
