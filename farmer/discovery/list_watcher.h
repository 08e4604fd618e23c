/* Keeps a farmer's farms in step with its farm list. A thread of its own does all the reading, so a
 * file system that hangs holds up no heartbeat, and no caller for longer than a deadline. */
#ifndef FARMER_DISCOVERY_LIST_WATCHER_H
#define FARMER_DISCOVERY_LIST_WATCHER_H

#include "farmer/loop/notice.h"

struct list_watcher;

/* `list` is as farmer_open() takes it. It sets `farmer->list_watcher`, even on failure. */
FARM_MUST_CHECK enum farm_status list_watcher_open(struct farmer *farmer, const char *list,
                                                   struct farm_error *err);
/* The rest accept NULL. This one blocks until the list has been read again. */
FARM_MUST_CHECK enum farm_status list_watcher_reload(struct list_watcher *watcher,
                                                     struct farm_error *err);
/* Call it once the farmer is marked closed. */
void list_watcher_stop(struct list_watcher *watcher);
void list_watcher_free(struct list_watcher *watcher);

/* Makes sure that an edit which has just been made to the file is in force, without blocking. All
 * zeroes is a check that is over. */
struct list_check {
    struct list_watcher *watcher;
    uint64_t look;
    mono_ms asked_at;
    struct subscription looked;
};

void list_check_begin(struct list_check *check, struct list_watcher *watcher);
/* True once the file has been looked at, or has taken too long. Until then, it has `task` woken. */
bool list_check_is_over(struct list_check *check, struct task *task, mono_ms now);
void list_check_end(struct list_check *check);

#endif
