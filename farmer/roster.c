#include "farmer/roster.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "farmer/descriptor.h"
#include "farmer/farmlist.h"
#include "farmer/state.h"
#include "farmer/thread.h"
#include "farmer/watch.h"

#define WATCH_INTERVAL_MS 250
/* File times are coarse. A file that has just changed can change again without showing it. */
#define UNSETTLED_MS 2000

struct roster {
    struct farmer *farmer;
    char *path;
    pthread_t thread;
    bool watching;
    int stop_fd;

    pthread_mutex_t lock; /* One reload at a time. Guards the rest. */
    uint64_t stamp;
    mono_ms changed_at;
    uint64_t complaint; /* A hash of the last that was logged. */
};

char *roster_anchor_path(const char *path)
{
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    char *anchored;

    if (asprintf(&anchored, "%s%s%s", folder ? folder : "", folder ? "/" : "", path) < 0)
        anchored = NULL;
    free(folder);
    return anchored;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static struct site *site_for(struct farmer *farmer, const struct address *address)
{
    for (size_t i = 0; i < farmer->site_count; i++) {
        struct site *site = farmer->sites[i];
        if (site->address.port == address->port && strcmp(site->address.host, address->host) == 0)
            return site;
    }
    return farmer_add_site(farmer, address);
}

static bool enlist(struct farmer *farmer, const struct farmlist_entry *entry)
{
    struct site *site = site_for(farmer, &entry->address);
    const char *key_file = entry->key_file ? entry->key_file : farmer->key_file;

    if (!site)
        return false;
    if (!same_text(site->key_file, key_file)) {
        char *copy = key_file ? roster_anchor_path(key_file) : NULL;
        if (key_file && !copy)
            return false;
        free(site->key_file);
        site->key_file = copy;
        site->has_key = false;
    }
    site->listed = true;
    site->capacity = entry->capacity;
    return true;
}

static enum farm_status apply(struct farmer *farmer, const struct farmlist *list,
                              struct farm_error *err)
{
    bool whole = true;

    farmer_lock(farmer);
    for (size_t i = 0; i < farmer->site_count; i++)
        farmer->sites[i]->listed = false;
    for (size_t i = 0; i < list->count; i++)
        whole &= enlist(farmer, &list->entries[i]);
    farmer->list_version++;
    farmer_unlock(farmer);
    return whole ? FARM_OK : farm_out_of_memory(err);
}

static uint64_t stamp_of(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return 0;
    const uint64_t parts[] = {file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_ctim.tv_sec,
                              (uint64_t)file.st_ctim.tv_nsec};
    return span_hash((struct span){(const uint8_t *)parts, sizeof parts}, 0);
}

static enum farm_status load(struct roster *roster, const char *path, struct farm_error *err)
{
    uint64_t stamp = stamp_of(path);
    struct farmlist *list;

    if (stamp != roster->stamp)
        roster->changed_at = clock_now();
    roster->stamp = stamp;
    enum farm_status status = farmlist_load(path, &list, err);
    if (status == FARM_OK) {
        status = apply(roster->farmer, list, err);
        farmlist_free(list);
    }
    return status;
}

enum farm_status roster_reload(struct roster *roster, struct farm_error *err)
{
    if (!roster)
        return FARM_OK;
    pthread_mutex_lock(&roster->lock);
    enum farm_status status = load(roster, roster->path, err);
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
    if (stamp_of(roster->path) != roster->stamp ||
        (thoroughly && clock_now() < roster->changed_at + UNSETTLED_MS))
        reload_and_report(roster);
    pthread_mutex_unlock(&roster->lock);
}

void roster_refresh(struct roster *roster)
{
    if (roster)
        refresh(roster, false);
}

static void *watch_file(void *context)
{
    struct roster *roster = context;
    struct pollfd stop = {.fd = roster->stop_fd, .events = POLLIN};

    while (poll(&stop, 1, WATCH_INTERVAL_MS) <= 0)
        refresh(roster, true);
    return NULL;
}

static enum farm_status open_text(struct farmer *farmer, const char *text, struct farm_error *err)
{
    struct farmlist *list;
    enum farm_status status = farmlist_parse(text, &list, err);

    if (status == FARM_OK) {
        status = apply(farmer, list, err);
        farmlist_free(list);
    }
    return status;
}

enum farm_status roster_open(struct farmer *farmer, const char *list, struct farm_error *err)
{
    char first = list[strspn(list, " \t\r\n")];
    if (first == '[' || first == '{')
        return open_text(farmer, list, err);

    struct roster *roster = calloc(1, sizeof *roster);
    if (!roster)
        return farm_out_of_memory(err);
    farmer->roster = roster;
    roster->farmer = farmer;
    pthread_mutex_init(&roster->lock, NULL);
    roster->stop_fd = descriptor_eventfd();
    roster->path = roster_anchor_path(list);
    if (roster->stop_fd < 0 || !roster->path)
        return farm_fail(err, FARM_ESYSTEM, "out of descriptors or memory");

    enum farm_status status = load(roster, list, err); /* Errors name it as it was typed. */
    if (status == FARM_OK)
        status = thread_start(&roster->thread, "farmer-roster", watch_file, roster, err);
    roster->watching = status == FARM_OK;
    return status;
}

void roster_stop(struct roster *roster)
{
    if (!roster)
        return;
    if (roster->watching) {
        eventfd_write(roster->stop_fd, 1);
        pthread_join(roster->thread, NULL);
    }
    descriptor_close(&roster->stop_fd);
}

void roster_free(struct roster *roster)
{
    if (!roster)
        return;
    pthread_mutex_destroy(&roster->lock);
    free(roster->path);
    free(roster);
}
