/* Draining: the farm gives no new leases, and tells its holders, whose batches then move off it. */
#ifndef FARM_RPC_DRAIN_H
#define FARM_RPC_DRAIN_H

#include "farm/rpc/methods.h"

method drain_request;
void drain_set(struct server *server, bool draining);

#endif
