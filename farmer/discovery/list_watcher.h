/* Keeps a farmer's sites in step with its farm list. A file is watched by a thread of its own, so
 * that a file system that hangs costs no heartbeat. */
#ifndef FARMER_DISCOVERY_LIST_WATCHER_H
#define FARMER_DISCOVERY_LIST_WATCHER_H

#include "common/base/error.h"

struct list_watcher;

/* `list` is as farmer_open() takes it. It sets `farmer->roster`, even on failure. */
FARM_MUST_CHECK enum farm_status list_watcher_open(struct farmer *farmer, const char *list,
                                                   struct farm_error *err);
/* The rest accept NULL. */
FARM_MUST_CHECK enum farm_status list_watcher_reload(struct list_watcher *list_watcher,
                                                     struct farm_error *err);
/* Reloads if the file has changed. A broken one is logged, once. */
void list_watcher_refresh(struct list_watcher *list_watcher);
/* Once the farmer is closed. */
void list_watcher_stop(struct list_watcher *list_watcher);
void list_watcher_free(struct list_watcher *list_watcher);

#endif
