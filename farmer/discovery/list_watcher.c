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

struct roster {
    struct farmer *farmer;
    char *path; /* NULL unless the list is a file. */
    pthread_t thread;
    bool watching;

    pthread_mutex_t lock; /* One reload at a time. Guards the rest. */
    struct muster muster;
    uint64_t stamp;
    mono_ms changed_at;
    uint64_t complaint; /* A hash of the last that was logged. */
};

static uint64_t stamp_of(const char *path)
{
    return stamp_files(span_of_text(path)).hash;
}

static enum farm_status load(struct roster *roster, const char *path, struct farm_error *err)
{
    uint64_t stamp = stamp_of(path);
    struct farmlist *list;

    if (stamp != roster->stamp)
        roster->changed_at = clock_now();
    roster->stamp = stamp;
    enum farm_status status = farmlist_load(path, &list, err);
    return status == FARM_OK ? muster_adopt(&roster->muster, list, err) : status;
}

enum farm_status roster_reload(struct roster *roster, struct farm_error *err)
{
    if (!roster)
        return FARM_OK;
    pthread_mutex_lock(&roster->lock);
    enum farm_status status = farmer_check_usable(roster->farmer, err);
    if (status == FARM_OK && roster->path)
        status = load(roster, roster->path, err);
    muster_look_again(&roster->muster);
    pthread_mutex_unlock(&roster->lock);
    return status;
}

static void reload_and_report(struct roster *roster)
{
    struct farm_error err;
    uint64_t before = roster->stamp;
    uint64_t complaint = 0;

    if (load(roster, roster->path, &err) != FARM_OK)
        complaint = span_hash(span_of_text(err.message), 0);
    if (complaint && complaint != roster->complaint)
        farmer_log(roster->farmer, FARMER_LOG_WARNING, "the old farm list stays in force: %s",
                   err.message);
    else if (!complaint && before != roster->stamp)
        farmer_log(roster->farmer, FARMER_LOG_INFO, "reloaded %s", roster->path);
    roster->complaint = complaint;
}

static void refresh(struct roster *roster, bool thoroughly)
{
    pthread_mutex_lock(&roster->lock);
    muster_update(&roster->muster);
    if (roster->path && !roster->farmer->closed &&
        (stamp_of(roster->path) != roster->stamp ||
         (thoroughly && clock_now() < roster->changed_at + UNSETTLED_MS)))
        reload_and_report(roster);
    pthread_mutex_unlock(&roster->lock);
}

void roster_refresh(struct roster *roster)
{
    if (roster)
        refresh(roster, false);
}

static void *keep_watch(void *context)
{
    struct roster *roster = context;
    eventfd_t rings;

    pthread_mutex_lock(&roster->lock);
    struct pollfd bell = {.fd = roster->muster.bell, .events = POLLIN};
    pthread_mutex_unlock(&roster->lock);
    while (!roster->farmer->closed) {
        if (poll(&bell, 1, roster->path ? WATCH_INTERVAL_MS : -1) > 0)
            eventfd_read(bell.fd, &rings);
        refresh(roster, true);
    }
    return NULL;
}

static enum farm_status read_first(struct roster *roster, const char *given, struct farm_error *err)
{
    enum farmlist_form form = farmlist_form_of(given);
    struct farmlist *list;

    if (form == FARMLIST_FILE) {
        roster->path = farmlist_anchor_path(given);
        /* Errors name it as it was typed. */
        return roster->path ? load(roster, given, err) : farm_out_of_memory(err);
    }
    enum farm_status status = form == FARMLIST_TEXT ? farmlist_parse(given, &list, err)
                                                    : farmlist_of_folder(given, &list, err);
    return status == FARM_OK ? muster_adopt(&roster->muster, list, err) : status;
}

enum farm_status roster_open(struct farmer *farmer, const char *list, struct farm_error *err)
{
    struct roster *roster = calloc(1, sizeof *roster);

    if (!roster)
        return farm_out_of_memory(err);
    farmer->roster = roster;
    roster->farmer = farmer;
    pthread_mutex_init(&roster->lock, NULL);
    roster->muster = (struct muster){.farmer = farmer, .bell = descriptor_eventfd()};
    if (roster->muster.bell < 0)
        return farm_fail(err, FARM_ESYSTEM, "out of descriptors or memory");

    enum farm_status status = read_first(roster, list, err);
    if (status != FARM_OK || (!roster->path && !roster->muster.post_count))
        return status;
    status = thread_start(&roster->thread, "farmer-roster", keep_watch, roster, err);
    roster->watching = status == FARM_OK;
    return status;
}

void roster_stop(struct roster *roster)
{
    if (!roster)
        return;
    pthread_mutex_lock(&roster->lock);
    muster_disband(&roster->muster);
    int bell = roster->muster.bell;
    pthread_mutex_unlock(&roster->lock);
    if (roster->watching) {
        eventfd_write(bell, 1);
        pthread_join(roster->thread, NULL);
    }
    descriptor_close(&bell);
}

void roster_free(struct roster *roster)
{
    if (!roster)
        return;
    pthread_mutex_destroy(&roster->lock);
    free(roster->path);
    free(roster);
}
