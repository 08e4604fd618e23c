#include "farm/project/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "common/files/manifest.h"
#include "common/files/tree.h"

#define FETCHING_GRACE_S 3600

struct item {
    struct id name;
    bool is_run;
    struct timespec used;
    uint64_t size;
};

static int open_part(const char *path, const char *part)
{
    struct buffer whole = {0};

    buffer_printf(&whole, "%s/%s", path, part);
    int fd = whole.failed ? -1 : tree_open_root(buffer_text(&whole), 0700);
    buffer_free(&whole);
    return fd;
}

bool cache_open(struct cache *cache, const char *path, uint64_t limit)
{
    cache->limit = limit;
    cache->files = open_part(path, "files");
    cache->runs = cache->files < 0 ? -1 : open_part(path, "runs");
    return cache->runs >= 0;
}

void cache_close(struct cache *cache)
{
    tree_close(cache->files);
    tree_close(cache->runs);
    cache->files = cache->runs = -1;
}

bool cache_touch(const struct cache *cache, const struct id *hash)
{
    return utimensat(cache->files, hash->text, NULL, 0) == 0;
}

/* Fails with ENOENT if whoever held the lock before has removed the run. */
static int take_lock(int run, int how)
{
    int lock = openat(run, RUN_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (lock < 0)
        return -1;
    struct stat status;
    if (flock(lock, how) == 0 && fstat(lock, &status) == 0) {
        if (status.st_nlink)
            return lock;
        errno = ENOENT;
    }
    tree_close(lock);
    return -1;
}

static int open_run(const struct cache *cache, const struct id *name)
{
    return openat(cache->runs, name->text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int cache_lock_run(const struct cache *cache, const struct id *name, int *lock)
{
    while (mkdirat(cache->runs, name->text, 0700) == 0 || errno == EEXIST) {
        int run = open_run(cache, name);
        *lock = run < 0 ? -1 : take_lock(run, LOCK_EX);
        if (*lock >= 0)
            return run;
        tree_close(run);
        if (errno != ENOENT)
            break;
    }
    return -1;
}

static uint64_t size_on_disk(const struct stat *status)
{
    return (uint64_t)status->st_blocks * 512;
}

static void add_size(void *total, const struct tree_entry *entry)
{
    *(uint64_t *)total += size_on_disk(&entry->status);
}

/* False for a run that is in use. */
static bool measure_run(const struct cache *cache, struct item *item)
{
    int run = open_run(cache, &item->name);
    int lock = run < 0 ? -1 : take_lock(run, LOCK_EX | LOCK_NB);

    if (lock >= 0)
        tree_walk(run, ".", (struct span){NULL, 0}, add_size, &item->size);
    tree_close(lock);
    tree_close(run);
    return lock >= 0;
}

static void list_items(const struct cache *cache, bool runs, struct buffer *items)
{
    int fd = openat(runs ? cache->runs : cache->files, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (!folder) {
        tree_close(fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct item item = {.is_run = runs};
        struct stat status;
        if (!manifest_read_id(span_of_text(entry->d_name), &item.name) ||
            fstatat(fd, item.name.text, &status, 0) != 0)
            continue;
        item.used = status.st_mtim;
        item.size = runs ? 0 : size_on_disk(&status);
        if (!runs || measure_run(cache, &item))
            buffer_append(items, &item, sizeof item);
    }
    closedir(folder);
}

static int by_last_use(const void *first, const void *second)
{
    struct timespec a = ((const struct item *)first)->used;
    struct timespec b = ((const struct item *)second)->used;

    if (a.tv_sec != b.tv_sec)
        return a.tv_sec < b.tv_sec ? -1 : 1;
    return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

static bool evict(const struct cache *cache, const struct item *item)
{
    if (!item->is_run)
        return unlinkat(cache->files, item->name.text, 0) == 0 || errno == ENOENT;
    if (time(NULL) < item->used.tv_sec + FETCHING_GRACE_S)
        return false;

    int run = open_run(cache, &item->name);
    int lock = run < 0 ? -1 : take_lock(run, LOCK_EX | LOCK_NB);
    if (lock >= 0)
        cache_remove_run(cache, &item->name, run);
    tree_close(lock);
    tree_close(run);
    return lock >= 0;
}

void cache_remove_run(const struct cache *cache, const struct id *name, int run)
{
    tree_remove(run, RUN_TREE);
    unlinkat(run, RUN_INCOMING, 0);
    unlinkat(run, RUN_COPY, 0);
    unlinkat(run, RUN_LOCK, 0); /* Last, since another farm can make a new lock from then on. */
    unlinkat(cache->runs, name->text, AT_REMOVEDIR);
}

void cache_trim(const struct cache *cache, uint64_t room)
{
    struct buffer listed = {0};
    uint64_t total = room;

    list_items(cache, false, &listed);
    list_items(cache, true, &listed);
    struct item *items = (struct item *)listed.data;
    size_t count = listed.size / sizeof *items;
    for (size_t i = 0; i < count; i++)
        total += items[i].size;
    if (count)
        qsort(items, count, sizeof *items, by_last_use);
    for (size_t i = 0; i < count && total > cache->limit; i++)
        total -= evict(cache, &items[i]) ? items[i].size : 0;
    buffer_free(&listed);
}
