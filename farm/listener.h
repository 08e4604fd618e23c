/* The listening sockets. */
#ifndef FARM_LISTENER_H
#define FARM_LISTENER_H

#include "farm/loop/context.h"

/* Binds, so that a port in use stops the start before any source is loaded. Refuses an address
 * beyond loopback unless the farm has a key or is --insecure. `*out` is to be freed either way. */
FARM_MUST_CHECK enum farm_status listener_open(struct server *server, struct listener **out,
                                               struct farm_error *err);
/* Starts accepting, registers the farm, and says so on standard output. */
FARM_MUST_CHECK enum farm_status listener_start(struct listener *listener, struct farm_error *err);
/* Accepts again, if a lack of descriptors had stopped it and has passed. */
void listener_resume(struct listener *listener);
/* Withdraws the farm from its registry too. */
void listener_close(struct listener *listener);
void listener_free(struct listener *listener);

#endif
