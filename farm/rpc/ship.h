/* The method `ship`, by which a trainer brings its project to the farm. The farm asks for what it
 * lacks, a piece at a time. Many requests may be about one project, and only one is asked. */
#ifndef FARM_RPC_SHIP_H
#define FARM_RPC_SHIP_H

#include "farm/rpc/methods.h"

method ship_request;

/* Points `spec` to the template of the project of this name. An empty name changes nothing. */
FARM_MUST_CHECK enum farm_status ship_choose_template(const struct connection *connection,
                                                      const struct id *name,
                                                      struct lease_spec *spec,
                                                      struct farm_error *err);
/* Answers the requests that have waited long enough. */
void ship_sweep(struct server *server, mono_ms now);
/* Forgets the requests of a connection that has ended. */
void ship_drop_requests(const struct connection *connection);

#endif
