/* The keeper thread. Over one control link to each farm it sends heartbeats, retries releases and
 * notices silence, however long the program's own threads are busy. */
#ifndef FARMER_NET_HEARTBEAT_H
#define FARMER_NET_HEARTBEAT_H

#include "common/base/error.h"

struct keeper;

/* Sets `farmer->keeper`, even on failure. */
FARM_MUST_CHECK enum farm_status keeper_start(struct farmer *farmer, struct farm_error *err);
void keeper_wake(struct keeper *keeper);
/* Once the farmer is marked closed: waits while the farms are told goodbye. Both accept NULL. */
void keeper_stop(struct keeper *keeper);
void keeper_free(struct keeper *keeper);

#endif
