/* One key's folder on the disk, which the farms of a host may share:
 *
 *   files/HASH        the content of a shipped file. No env is given these, only copies.
 *   runs/NAME/lock    a farm holds its flock() for as long as it uses this run
 *   runs/NAME/tree/   the copy of a project that envs run in, with whatever they have written
 *
 * Everything here blocks, and so belongs in a disk job. */
#ifndef FARM_PROJECT_CACHE_H
#define FARM_PROJECT_CACHE_H

#include "common/base/buffer.h"
#include "common/base/id.h"

#define RUN_LOCK "lock"
#define RUN_TREE "tree"
/* Files are written under these two names, and renamed once they are whole and verified. */
#define RUN_INCOMING "incoming"
#define RUN_COPY "copy"

struct cache {
    int files, runs; /* Open folders, or -1. */
    uint64_t limit;
};

/* Makes what is missing. False with errno. Close it either way. */
bool cache_open(struct cache *cache, const char *path, uint64_t limit);
void cache_close(struct cache *cache);
/* Whether it has this content, which then counts as just used. */
bool cache_touch(const struct cache *cache, const struct id *hash);
/* Makes a run's folder if need be, and returns it, with its lock in `*lock`. -1 with errno. */
int cache_lock_run(const struct cache *cache, const struct id *name, int *lock);
/* Needs the lock of `run`, which is its open folder. */
void cache_remove_run(const struct cache *cache, const struct id *name, int run);
/* Removes the least recently used files and ended runs until `room` more bytes fit in the limit.
 * Runs in use neither count nor go. One that ended within the hour stays, to be fetched from. */
void cache_trim(const struct cache *cache, uint64_t room);

#endif
