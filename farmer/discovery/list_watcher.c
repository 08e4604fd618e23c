#include "farmer/discovery/list_watcher.h"

#include "common/base/file_stamp.h"
#include "common/base/periodic_thread.h"
#include "farmer/discovery/merge.h"
#include "farmer/net/blocking.h"

#define WATCH_INTERVAL_MS 250
/* File times are coarse. A file that has just changed can change again without showing it. */
#define UNSETTLED_MS 2000
/* An acquire waits this long for a look at the file, and then goes by the list in force. */
#define CHECK_PATIENCE_MS 500
#define STOP_PATIENCE_MS 100

struct list_watcher {
    struct farmer *farmer;
    char *given, *path; /* As it was typed, and absolute. NULL if the list is no path. */
    struct notice looked;

    /* These are the thread's. */
    uint64_t stamp;
    mono_ms changed_at, loaded_at;
    uint64_t complaint; /* A hash of the last that was logged. */

    pthread_mutex_t lock; /* Guards the rest. Never held while a file is read. */
    struct periodic_thread *thread;
    struct merge merge;
    bool stopped;
    bool is_file;
    uint64_t looks_asked, looks_done;
    mono_ms looking_since;
    bool wants_reload;
    struct farm_error outcome; /* Of the first load, or of the last reload that was asked for. */
};

static enum farm_status adopt(struct list_watcher *watcher, struct farmlist *list,
                              struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    pthread_mutex_lock(&watcher->lock);
    if (watcher->stopped)
        farmlist_free(list);
    else
        status = merge_adopt(&watcher->merge, list, err);
    pthread_mutex_unlock(&watcher->lock);
    return status;
}

static void take_finder_news(struct farmer *farmer)
{
    struct list_watcher *watcher = farmer->list_watcher;

    pthread_mutex_lock(&watcher->lock);
    if (!watcher->stopped)
        merge_update(&watcher->merge);
    pthread_mutex_unlock(&watcher->lock);
}

/* ---- The thread ---- */

static uint64_t stamp_of(const char *path)
{
    return file_stamp_paths(span_of_text(path)).hash;
}

static enum farm_status load_file(struct list_watcher *watcher, const char *path,
                                  struct farm_error *err)
{
    uint64_t stamp = stamp_of(path);
    struct farmlist *list;

    watcher->loaded_at = clock_now();
    if (stamp != watcher->stamp)
        watcher->changed_at = watcher->loaded_at;
    watcher->stamp = stamp;
    enum farm_status status = farmlist_load(path, &list, err);
    return status == FARM_OK ? adopt(watcher, list, err) : status;
}

/* Errors name the path as it was typed. */
static enum farm_status load_first(struct list_watcher *watcher, bool *is_file,
                                   struct farm_error *err)
{
    struct farmlist *list;

    *is_file = farmlist_form_of(watcher->given) == FARMLIST_FILE;
    if (*is_file)
        return load_file(watcher, watcher->given, err);
    enum farm_status status = farmlist_of_folder(watcher->given, &list, err);
    return status == FARM_OK ? adopt(watcher, list, err) : status;
}

/* A list that is broken is logged once, and the old one stays in force. */
static void load_if_changed(struct list_watcher *watcher)
{
    mono_ms now = clock_now();
    uint64_t before = watcher->stamp;
    uint64_t complaint = 0;
    struct farm_error err;

    if (stamp_of(watcher->path) == before &&
        (now >= watcher->changed_at + UNSETTLED_MS || now < watcher->loaded_at + WATCH_INTERVAL_MS))
        return;
    if (load_file(watcher, watcher->path, &err) != FARM_OK)
        complaint = span_hash(span_of_text(err.message), 0);
    if (complaint && complaint != watcher->complaint)
        farmer_log(watcher->farmer, FARMER_LOG_WARNING, "the old farm list stays in force: %s",
                   err.message);
    else if (!complaint && before != watcher->stamp)
        farmer_log(watcher->farmer, FARMER_LOG_INFO, "reloaded %s", watcher->path);
    watcher->complaint = complaint;
}

static mono_ms look(void *context)
{
    struct list_watcher *watcher = context;
    struct farm_error outcome = {FARM_OK, ""};

    pthread_mutex_lock(&watcher->lock);
    uint64_t asked = watcher->looks_asked;
    bool first = !watcher->looks_done, reloads = watcher->wants_reload, is_file = watcher->is_file;
    watcher->wants_reload = false;
    watcher->looking_since = clock_now();
    pthread_mutex_unlock(&watcher->lock);

    if (first)
        outcome.status = load_first(watcher, &is_file, &outcome);
    else if (reloads)
        outcome.status = load_file(watcher, watcher->path, &outcome);
    else if (is_file)
        load_if_changed(watcher);

    pthread_mutex_lock(&watcher->lock);
    if (first || reloads)
        watcher->outcome = outcome;
    watcher->is_file = is_file;
    watcher->looks_done = asked;
    watcher->looking_since = NEVER;
    pthread_mutex_unlock(&watcher->lock);
    notice_post(&watcher->looked);
    return is_file ? WATCH_INTERVAL_MS : NEVER;
}

static void leave_farmer(void *context)
{
    farmer_drop(((struct list_watcher *)context)->farmer);
}

/* ---- Its callers ---- */

/* Returns the number of a look that begins after this call, or 0 if there is no file to look at. */
static uint64_t ask_for_look(struct list_watcher *watcher, bool reloads)
{
    uint64_t look = 0;

    pthread_mutex_lock(&watcher->lock);
    if (watcher->is_file && !watcher->stopped) {
        look = ++watcher->looks_asked;
        watcher->wants_reload |= reloads;
        periodic_thread_hurry(watcher->thread);
    }
    pthread_mutex_unlock(&watcher->lock);
    return look;
}

static bool has_looked(void *context)
{
    const struct list_check *check = context;

    pthread_mutex_lock(&check->watcher->lock);
    bool done = check->watcher->looks_done >= check->look;
    pthread_mutex_unlock(&check->watcher->lock);
    return done;
}

static enum farm_status await_load(struct list_watcher *watcher, uint64_t look,
                                   struct farm_error *err)
{
    struct farmer *farmer = watcher->farmer;
    struct list_check check = {.watcher = watcher, .look = look};
    enum farm_status status = farmer_block_on(farmer, &watcher->looked, has_looked, &check,
                                              clock_now() + farmer->connect_timeout, err);

    if (status == FARM_ETIMEOUT)
        return farm_fail(err, FARM_ECONFIG, "%s: its file system has not answered within %g s",
                         watcher->given, clock_to_seconds(farmer->connect_timeout));
    if (status != FARM_OK)
        return status;
    pthread_mutex_lock(&watcher->lock);
    status = watcher->outcome.status;
    if (status != FARM_OK && err)
        *err = watcher->outcome;
    pthread_mutex_unlock(&watcher->lock);
    return status;
}

enum farm_status list_watcher_reload(struct list_watcher *watcher, struct farm_error *err)
{
    if (!watcher)
        return FARM_OK;
    uint64_t look = ask_for_look(watcher, true);
    enum farm_status status = look ? await_load(watcher, look, err) : FARM_OK;

    pthread_mutex_lock(&watcher->lock);
    if (!watcher->stopped)
        merge_look_again(&watcher->merge);
    pthread_mutex_unlock(&watcher->lock);
    return status;
}

void list_check_begin(struct list_check *check, struct list_watcher *watcher)
{
    uint64_t look = watcher ? ask_for_look(watcher, false) : 0;

    if (look)
        *check = (struct list_check){.watcher = watcher, .look = look, .asked_at = clock_now()};
}

bool list_check_is_over(struct list_check *check, struct task *task, mono_ms now)
{
    struct list_watcher *watcher = check->watcher;

    if (!watcher)
        return true;
    if (!check->looked.notice)
        notice_subscribe(&watcher->looked, &check->looked, task);
    pthread_mutex_lock(&watcher->lock);
    mono_ms left =
        clock_min(check->asked_at, watcher->looking_since) + CHECK_PATIENCE_MS - clock_now();
    bool over = watcher->looks_done >= check->look || left <= 0;
    pthread_mutex_unlock(&watcher->lock);
    if (over)
        list_check_end(check);
    else
        task_wake_at(task, now + left);
    return over;
}

void list_check_end(struct list_check *check)
{
    notice_unsubscribe(&check->looked);
    check->watcher = NULL;
}

static enum farm_status watch_path(struct list_watcher *watcher, const char *path,
                                   struct farm_error *err)
{
    static const struct periodic_thread_plan plan = {"farmer-list", look, leave_farmer};

    watcher->given = strdup(path);
    watcher->path = farmlist_anchor_path(path);
    if (!watcher->given || !watcher->path)
        return farm_out_of_memory(err);
    watcher->looks_asked = 1;
    farmer_retain(watcher->farmer);
    enum farm_status status = periodic_thread_start(&plan, watcher, &watcher->thread, err);
    if (status == FARM_OK)
        return await_load(watcher, 1, err);
    farmer_drop(watcher->farmer);
    return status;
}

enum farm_status list_watcher_open(struct farmer *farmer, const char *list, struct farm_error *err)
{
    struct list_watcher *watcher = farmer->list_watcher = calloc(1, sizeof *watcher);
    struct farmlist *parsed;

    if (!watcher)
        return farm_out_of_memory(err);
    watcher->farmer = farmer;
    watcher->merge = (struct merge){.farmer = farmer, .on_news = take_finder_news};
    pthread_mutex_init(&watcher->lock, NULL);
    notice_init(&watcher->looked);
    if (!farmlist_is_text(list))
        return watch_path(watcher, list, err);
    enum farm_status status = farmlist_parse(list, &parsed, err);
    return status == FARM_OK ? adopt(watcher, parsed, err) : status;
}

void list_watcher_stop(struct list_watcher *watcher)
{
    if (!watcher)
        return;
    pthread_mutex_lock(&watcher->lock);
    watcher->stopped = true;
    pthread_mutex_unlock(&watcher->lock);
    merge_stop(&watcher->merge, STOP_PATIENCE_MS);
    if (watcher->thread)
        periodic_thread_stop(watcher->thread, STOP_PATIENCE_MS);
}

void list_watcher_free(struct list_watcher *watcher)
{
    if (!watcher)
        return;
    pthread_mutex_destroy(&watcher->lock);
    notice_free(&watcher->looked);
    free(watcher->given);
    free(watcher->path);
    free(watcher);
}
