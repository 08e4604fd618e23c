/* The heartbeat thread. Over a connection of its own to each farm where something is held, it sends
 * heartbeats, retries releases and notices silence, however long the program's threads are busy. It
 * reads no file and never blocks on one farm. */
#ifndef FARMER_NET_HEARTBEAT_H
#define FARMER_NET_HEARTBEAT_H

#include "common/base/error.h"

struct heartbeat;

/* Sets `farmer->heartbeat`, even on failure. */
FARM_MUST_CHECK enum farm_status heartbeat_start(struct farmer *farmer, struct farm_error *err);
/* Once the farmer is marked closed: waits while the farms are told goodbye, and frees it. Accepts
 * NULL. */
void heartbeat_stop(struct heartbeat *heartbeat);

#endif
