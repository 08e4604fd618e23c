/* The method `fetch`, which lists and reads what the envs of a project have written. */
#ifndef FARM_RPC_FETCH_H
#define FARM_RPC_FETCH_H

#include "farm/rpc/methods.h"

method fetch_request;

/* The answers to a connection that has ended are not sent. */
void fetch_drop_requests(const struct connection *connection);
/* For a farm that is stopping. */
void fetch_free_all(struct server *server);

#endif
