/* The trainer's side of the method `ship`. It keeps no state: each request follows from the farm's
 * last answer, so a transfer that was cut short goes on where it stopped. */
#ifndef FARMER_LEASE_UPLOAD_H
#define FARMER_LEASE_UPLOAD_H

#include "farmer/lease/project.h"
#include "farmer/net/connection.h"

/* A farm may hold a request for this long before it answers. */
#define UPLOAD_WAIT_MS 1000

/* Appends the request that follows `answer`, which is empty at first, and gives its id. The id is 0
 * if the farm has the project ready. */
FARM_MUST_CHECK enum farm_status upload_continue(struct project *project,
                                                 struct connection *connection, struct span answer,
                                                 uint32_t *request, struct farm_error *err);
/* For a farm that takes no projects: fails if it must not serve, and otherwise may warn. */
FARM_MUST_CHECK enum farm_status upload_do_without(struct project *project,
                                                   const struct connection *connection,
                                                   struct farm_error *err);

#endif
