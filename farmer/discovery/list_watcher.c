#include "farmer/discovery/list_watcher.h"

#include <sys/eventfd.h>

#include "common/base/file_stamp.h"
#include "common/base/thread.h"
#include "farmer/base/descriptor.h"
#include "farmer/base/poll_set.h"
#include "farmer/discovery/merge.h"
#include "farmer/net/context.h"

#define WATCH_INTERVAL_MS 250
/* File times are coarse. A file that has just changed can change again without showing it. */
#define UNSETTLED_MS 2000

struct list_watcher {
    struct farmer *farmer;
    char *path; /* NULL unless the list is a file. */
    pthread_t thread;
    bool watching;

    pthread_mutex_t lock; /* One reload at a time. Guards the rest. */
    struct merge merge;
    uint64_t stamp;
    mono_ms changed_at;
    uint64_t complaint; /* A hash of the last that was logged. */
};

static uint64_t stamp_of(const char *path)
{
    return file_stamp_paths(span_of_text(path)).hash;
}

static enum farm_status load(struct list_watcher *list_watcher, const char *path,
                             struct farm_error *err)
{
    uint64_t stamp = stamp_of(path);
    struct farmlist *list;

    if (stamp != list_watcher->stamp)
        list_watcher->changed_at = clock_now();
    list_watcher->stamp = stamp;
    enum farm_status status = farmlist_load(path, &list, err);
    return status == FARM_OK ? merge_adopt(&list_watcher->merge, list, err) : status;
}

enum farm_status list_watcher_reload(struct list_watcher *list_watcher, struct farm_error *err)
{
    if (!list_watcher)
        return FARM_OK;
    pthread_mutex_lock(&list_watcher->lock);
    enum farm_status status = farmer_check_usable(list_watcher->farmer, err);
    if (status == FARM_OK && list_watcher->path)
        status = load(list_watcher, list_watcher->path, err);
    merge_look_again(&list_watcher->merge);
    pthread_mutex_unlock(&list_watcher->lock);
    return status;
}

static void reload_and_report(struct list_watcher *list_watcher)
{
    struct farm_error err;
    uint64_t before = list_watcher->stamp;
    uint64_t complaint = 0;

    if (load(list_watcher, list_watcher->path, &err) != FARM_OK)
        complaint = span_hash(span_of_text(err.message), 0);
    if (complaint && complaint != list_watcher->complaint)
        farmer_log(list_watcher->farmer, FARMER_LOG_WARNING, "the old farm list stays in force: %s",
                   err.message);
    else if (!complaint && before != list_watcher->stamp)
        farmer_log(list_watcher->farmer, FARMER_LOG_INFO, "reloaded %s", list_watcher->path);
    list_watcher->complaint = complaint;
}

static void refresh(struct list_watcher *list_watcher, bool thoroughly)
{
    pthread_mutex_lock(&list_watcher->lock);
    merge_update(&list_watcher->merge);
    if (list_watcher->path && !list_watcher->farmer->closed &&
        (stamp_of(list_watcher->path) != list_watcher->stamp ||
         (thoroughly && clock_now() < list_watcher->changed_at + UNSETTLED_MS)))
        reload_and_report(list_watcher);
    pthread_mutex_unlock(&list_watcher->lock);
}

void list_watcher_refresh(struct list_watcher *list_watcher)
{
    if (list_watcher)
        refresh(list_watcher, false);
}

static void *keep_watch(void *context)
{
    struct list_watcher *list_watcher = context;
    eventfd_t rings;

    pthread_mutex_lock(&list_watcher->lock);
    struct pollfd bell = {.fd = list_watcher->merge.bell, .events = POLLIN};
    pthread_mutex_unlock(&list_watcher->lock);
    while (!list_watcher->farmer->closed) {
        if (poll(&bell, 1, list_watcher->path ? WATCH_INTERVAL_MS : -1) > 0)
            eventfd_read(bell.fd, &rings);
        refresh(list_watcher, true);
    }
    return NULL;
}

static enum farm_status read_first(struct list_watcher *list_watcher, const char *given,
                                   struct farm_error *err)
{
    enum farmlist_form form = farmlist_form_of(given);
    struct farmlist *list;

    if (form == FARMLIST_FILE) {
        list_watcher->path = farmlist_anchor_path(given);
        /* Errors name it as it was typed. */
        return list_watcher->path ? load(list_watcher, given, err) : farm_out_of_memory(err);
    }
    enum farm_status status = form == FARMLIST_TEXT ? farmlist_parse(given, &list, err)
                                                    : farmlist_of_folder(given, &list, err);
    return status == FARM_OK ? merge_adopt(&list_watcher->merge, list, err) : status;
}

enum farm_status list_watcher_open(struct farmer *farmer, const char *list, struct farm_error *err)
{
    struct list_watcher *list_watcher = calloc(1, sizeof *list_watcher);

    if (!list_watcher)
        return farm_out_of_memory(err);
    farmer->list_watcher = list_watcher;
    list_watcher->farmer = farmer;
    pthread_mutex_init(&list_watcher->lock, NULL);
    list_watcher->merge = (struct merge){.farmer = farmer, .bell = descriptor_eventfd()};
    if (list_watcher->merge.bell < 0)
        return farm_fail(err, FARM_ESYSTEM, "out of descriptors or memory");

    enum farm_status status = read_first(list_watcher, list, err);
    if (status != FARM_OK || (!list_watcher->path && !list_watcher->merge.source_count))
        return status;
    status = thread_start(&list_watcher->thread, "farmer-roster", keep_watch, list_watcher, err);
    list_watcher->watching = status == FARM_OK;
    return status;
}

void list_watcher_stop(struct list_watcher *list_watcher)
{
    if (!list_watcher)
        return;
    pthread_mutex_lock(&list_watcher->lock);
    merge_stop(&list_watcher->merge);
    int bell = list_watcher->merge.bell;
    pthread_mutex_unlock(&list_watcher->lock);
    if (list_watcher->watching) {
        eventfd_write(bell, 1);
        pthread_join(list_watcher->thread, NULL);
    }
    descriptor_close(&bell);
}

void list_watcher_free(struct list_watcher *list_watcher)
{
    if (!list_watcher)
        return;
    pthread_mutex_destroy(&list_watcher->lock);
    free(list_watcher->path);
    free(list_watcher);
}
