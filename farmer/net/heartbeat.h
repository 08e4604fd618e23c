/* The keeper thread. Over one control link to each farm it sends heartbeats, retries releases and
 * notices silence, however long the program's own threads are busy. */
#ifndef FARMER_NET_HEARTBEAT_H
#define FARMER_NET_HEARTBEAT_H

#include "common/base/error.h"

struct heartbeat;

/* Sets `farmer->keeper`, even on failure. */
FARM_MUST_CHECK enum farm_status heartbeat_start(struct farmer *farmer, struct farm_error *err);
void heartbeat_wake(struct heartbeat *heartbeat);
/* Once the farmer is marked closed: waits while the farms are told goodbye. Both accept NULL. */
void heartbeat_stop(struct heartbeat *heartbeat);
void heartbeat_free(struct heartbeat *heartbeat);

#endif
