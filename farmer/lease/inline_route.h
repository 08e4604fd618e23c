/* The route to envs that run in the trainer's own process. Items wait until a call blocks on the
 * farmer's loop, and then run on that call's thread, one after another. Nothing has a deadline. */
#ifndef FARMER_LEASE_INLINE_ROUTE_H
#define FARMER_LEASE_INLINE_ROUTE_H

#include "farmer/lease/acquisition.h"

/* Stands in for an acquisition, since there is always room. It fails only if the trainer's process
 * is among the request's exclusions. */
FARM_MUST_CHECK enum farm_status inline_route_grant(struct farmer *farmer,
                                                    const struct acquisition_request *request,
                                                    struct grant *grants, struct farm_error *err);
/* A route for this one lease. NULL when out of memory. */
struct route *inline_route_add_lease(const struct grant *grant);

#endif
