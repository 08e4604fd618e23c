/* Keeps a farmer's sites in step with its farm list. A file is watched by a thread of its own, so
 * that a file system that hangs costs no heartbeat. */
#ifndef FARMER_DISCOVERY_LIST_WATCHER_H
#define FARMER_DISCOVERY_LIST_WATCHER_H

#include "common/base/error.h"

struct roster;

/* `list` is as farmer_open() takes it. It sets `farmer->roster`, even on failure. */
FARM_MUST_CHECK enum farm_status roster_open(struct farmer *farmer, const char *list,
                                             struct farm_error *err);
/* The rest accept NULL. */
FARM_MUST_CHECK enum farm_status roster_reload(struct roster *roster, struct farm_error *err);
/* Reloads if the file has changed. A broken one is logged, once. */
void roster_refresh(struct roster *roster);
/* Once the farmer is closed. */
void roster_stop(struct roster *roster);
void roster_free(struct roster *roster);

#endif
