/* Opening and closing a farmer. */
#include "farmer/open.h"

#include "farmer/base/options.h"
#include "farmer/discovery/farmlist.h"
#include "farmer/discovery/list_watcher.h"
#include "farmer/discovery/private_farms.h"
#include "farmer/net/blocking.h"
#include "farmer/net/channel.h"
#include "farmer/net/farm_table.h"
#include "farmer/net/heartbeat.h"
#include "farmer/net/key_file.h"
#include "farmer/net/private_farm.h"

struct settings {
    const char *key_file;
    const char *name;
    mono_ms connect_timeout;
    bool compression;
    bool watch_private;
};

static const struct option_rule rules[] = {
    {"key_file", option_text, offsetof(struct settings, key_file)},
    {"compression", option_bool, offsetof(struct settings, compression)},
    {"watch_private", option_bool, offsetof(struct settings, watch_private)},
    {"name", option_text, offsetof(struct settings, name)},
    {"connect_timeout", option_duration, offsetof(struct settings, connect_timeout)},
};

const char *farmer_version(void)
{
    return FARMER_VERSION;
}

static const char *environment_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

struct key_trial {
    struct farmer *farmer;
    struct key_file *file;
    uint64_t read;
    enum farm_status status;
    struct farm_error *err;
};

static bool has_read_key(void *context)
{
    struct key_trial *trial = context;
    struct key key;

    farmer_lock(trial->farmer);
    trial->status = key_file_get(trial->file, &trial->read, &key, trial->err);
    farmer_unlock(trial->farmer);
    key_wipe(&key);
    return trial->status != FARM_EBUSY;
}

/* A bad key file is told now, by the path as it was typed, and not at the first connection. */
static enum farm_status try_key_file(struct farmer *farmer, const char *path,
                                     struct farm_error *err)
{
    struct key_trial trial = {.farmer = farmer, .file = key_file_open(farmer, path), .err = err};

    if (!trial.file)
        return farm_out_of_memory(err);
    enum farm_status status = farmer_block_on(farmer, &farmer->job_done, has_read_key, &trial,
                                              clock_now() + farmer->connect_timeout, err);
    farmer->key_file = trial.file;
    if (status == FARM_ETIMEOUT)
        return farm_fail(
            err, FARM_ECONFIG,
            "cannot read the key file %s: its file system has not answered within %g s", path,
            clock_to_seconds(farmer->connect_timeout));
    return status == FARM_OK ? trial.status : status;
}

/* The program may change its folder later, so the path is kept absolute. */
static enum farm_status adopt_key_file(struct farmer *farmer, const char *path,
                                       struct farm_error *err)
{
    enum farm_status status = try_key_file(farmer, path, err);
    char *anchored = status == FARM_OK ? farmlist_anchor_path(path) : NULL;
    struct key_file *file = anchored ? key_file_open(farmer, anchored) : NULL;

    free(anchored);
    key_file_drop(farmer->key_file);
    farmer->key_file = file;
    return status == FARM_OK && !file ? farm_out_of_memory(err) : status;
}

static void free_list_watcher(struct farmer *farmer)
{
    list_watcher_free(farmer->list_watcher);
}

static enum farm_status find_farms(struct farmer *farmer, const char *list,
                                   const struct settings *settings, struct farm_error *err)
{
    if (settings->watch_private && list)
        return farm_fail(err, FARM_EINVAL,
                         "private farms are in no list; ask for one or the other");
    if (settings->watch_private)
        return private_farms_list(farmer, err);

    enum farm_status status =
        settings->key_file ? adopt_key_file(farmer, settings->key_file, err) : FARM_OK;
    if (status != FARM_OK)
        return status;
    return list_watcher_open(farmer, list ? list : environment_or("ENVFARM_LIST", "farmlist.json"),
                             err);
}

static enum farm_status start(struct farmer *farmer, const char *list,
                              const struct farmer_option *options, struct farm_error *err)
{
    struct settings settings = {.key_file = environment_or("ENVFARM_KEY_FILE", NULL),
                                .name = "",
                                .compression = true,
                                .connect_timeout = farmer->connect_timeout};

    enum farm_status status =
        options_read(options, rules, sizeof rules / sizeof *rules, &settings, err);
    farmer->connect_timeout = settings.connect_timeout;
    farmer->compression = settings.compression;
    farmer->free_parts = free_list_watcher;
    span_copy_text(span_of_text(settings.name), farmer->name, sizeof farmer->name);
    if (status == FARM_OK)
        status = find_farms(farmer, list, &settings, err);
    return status == FARM_OK ? heartbeat_start(farmer, err) : status;
}

enum farm_status farmer_open_interruptibly(const char *list, const struct farmer_option *options,
                                           farmer_interrupt *interrupt, struct farmer **out,
                                           struct farm_error *err)
{
    enum farm_status status = farmer_new(out, err);

    if (status != FARM_OK)
        return status;
    farmer_set_interrupt(*out, interrupt, NULL);
    status = start(*out, list, options, err);
    if (status != FARM_OK) {
        farmer_close(*out);
        *out = NULL;
    }
    return status;
}

enum farm_status farmer_open(const char *list, const struct farmer_option *options,
                             struct farmer **out, struct farm_error *err)
{
    return farmer_open_interruptibly(list, options, NULL, out, err);
}

enum farm_status farmer_open_inline(struct inline_worker *worker, struct farmer **out,
                                    struct farm_error *err)
{
    enum farm_status status = farmer_new(out, err);

    if (status != FARM_OK) {
        worker->close(worker);
        return status;
    }
    (*out)->inline_worker = worker;
    struct remote_farm *farm = farm_table_add(*out, &(struct address){.port = 0}, &(size_t){0});
    if (!farm) {
        farmer_close(*out);
        *out = NULL;
        return farm_out_of_memory(err);
    }
    span_copy_text(span_of_text("the trainer"), farm->name, sizeof farm->name);
    farm->listed = true;
    farm->capacity = FARMLIST_UNLIMITED;
    return FARM_OK;
}

enum farm_status farmer_reload(struct farmer *farmer, struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(farmer, err);
    if (status != FARM_OK)
        return status;
    farmer_forget_spaces(farmer);
    farmer_retain(farmer); /* Another thread may close it during the wait. */
    status = list_watcher_reload(farmer->list_watcher, err);
    farmer_drop(farmer);
    return status;
}

static void stop_loop(struct farmer *farmer)
{
    loop_lock(&farmer->loop);
    farmer->closed = true;
    channels_close(farmer);
    loop_wait_wake_all(&farmer->loop);
    loop_close(&farmer->loop);
    loop_unlock(&farmer->loop);
}

void farmer_close(struct farmer *farmer)
{
    if (!farmer || farmer_is_inherited(farmer))
        return;
    stop_loop(farmer);
    notice_post(
        &farmer->list_changed); /* This ends the waits of queries, which have other loops. */
    list_watcher_stop(farmer->list_watcher);
    heartbeat_stop(farmer->heartbeat);
    private_farm_stop(farmer->private_farm);
    if (farmer->inline_worker)
        farmer->inline_worker->close(farmer->inline_worker);
    farmer_set_logger(farmer, FARMER_LOG_ERROR, NULL, NULL);
    farmer_drop(farmer);
}
