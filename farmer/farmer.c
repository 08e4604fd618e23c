#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/random.h"
#include "farmer/base/descriptor.h"
#include "farmer/base/options.h"
#include "farmer/discovery/list_watcher.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"
#include "farmer/net/heartbeat.h"
#include "farmer/net/private_farm.h"

#define DEFAULT_CONNECT_TIMEOUT 10000
#define NO_LOGGER (FARMER_LOG_ERROR + 1)

struct settings {
    const char *key_file;
    const char *name;
    mono_ms connect_timeout;
    bool compression;
};

static const struct option_rule rules[] = {
    {"key_file", option_text, offsetof(struct settings, key_file)},
    {"compression", option_bool, offsetof(struct settings, compression)},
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

/* A bad key file is told now, not at the first connection. The program may change its folder later.
 */
static enum farm_status adopt_key_file(struct farmer *farmer, const char *path,
                                       struct farm_error *err)
{
    struct key key;
    enum farm_status status = key_load(path, &key, err);

    key_wipe(&key);
    if (status == FARM_OK && !(farmer->key_file = farmlist_anchor_path(path)))
        return farm_out_of_memory(err);
    return status;
}

struct farmer *farmer_new(void)
{
    struct farmer *farmer = calloc(1, sizeof *farmer);
    if (!farmer)
        return NULL;
    farmer->generation = descriptor_generation();
    farmer->owners = 1;
    farmer->log_level = NO_LOGGER;
    farmer->connect_timeout = DEFAULT_CONNECT_TIMEOUT;
    pthread_mutex_init(&farmer->lock, NULL);
    pthread_mutex_init(&farmer->log_lock, NULL);
    random_fill(&farmer->random_state, sizeof farmer->random_state);
    span_copy_text(span_of_text(environment_or("USER", "")), farmer->user, sizeof farmer->user);
    gethostname(farmer->host, sizeof farmer->host - 1);
    return farmer;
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
    span_copy_text(span_of_text(settings.name), farmer->name, sizeof farmer->name);
    if (status == FARM_OK && settings.key_file)
        status = adopt_key_file(farmer, settings.key_file, err);
    if (status == FARM_OK)
        status = list_watcher_open(
            farmer, list ? list : environment_or("ENVFARM_LIST", "farmlist.json"), err);
    return status == FARM_OK ? heartbeat_start(farmer, err) : status;
}

enum farm_status farmer_open(const char *list, const struct farmer_option *options,
                             struct farmer **out, struct farm_error *err)
{
    struct farmer *farmer = farmer_new();
    enum farm_status status = farmer ? start(farmer, list, options, err) : farm_out_of_memory(err);

    *out = status == FARM_OK ? farmer : NULL;
    if (status != FARM_OK)
        farmer_close(farmer);
    return status;
}

enum farm_status farmer_reload(struct farmer *farmer, struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(farmer, err);
    if (status != FARM_OK)
        return status;
    farmer_lock(farmer);
    memset(farmer->signatures, 0, sizeof farmer->signatures);
    farmer_unlock(farmer);
    return list_watcher_reload(farmer->list_watcher, err);
}

void farmer_close(struct farmer *farmer)
{
    if (!farmer || farmer_is_inherited(farmer))
        return;
    farmer->closed = true;
    list_watcher_stop(farmer->list_watcher);
    heartbeat_stop(farmer->heartbeat);
    private_farm_stop(farmer->private_farm);
    struct remote_farm *farm;
    for (size_t i = 0; (farm = farmer_farm_at(farmer, i)); i++)
        connection_close_idle(farm);
    farmer_set_logger(farmer, FARMER_LOG_ERROR, NULL, NULL);
    farmer_drop(farmer);
}

void farmer_retain(struct farmer *farmer)
{
    farmer->owners++;
}

void farmer_drop(struct farmer *farmer)
{
    if (--farmer->owners)
        return;
    for (size_t i = 0; i < farmer->farm_count; i++)
        remote_farm_free(farmer->farms[i]);
    list_watcher_free(farmer->list_watcher);
    heartbeat_free(farmer->heartbeat);
    private_farm_free(farmer->private_farm);
    pthread_mutex_destroy(&farmer->lock);
    pthread_mutex_destroy(&farmer->log_lock);
    free((void *)farmer->farms);
    buffer_free(&farmer->search.gaps);
    free(farmer->key_file);
    free(farmer);
}

bool farmer_is_inherited(const struct farmer *farmer)
{
    return farmer->generation != descriptor_generation();
}

enum farm_status farmer_check_usable(const struct farmer *farmer, struct farm_error *err)
{
    if (farmer_is_inherited(farmer))
        return farm_fail(err, FARM_ESTALE,
                         "this handle belongs to the parent process; a forked child must open a "
                         "farmer of its own");
    if (farmer->closed)
        return farm_fail(err, FARM_ESTALE, "the farmer is closed, and its leases are released");
    return FARM_OK;
}

struct remote_farm *farmer_add_farm(struct farmer *farmer, const struct address *address)
{
    struct remote_farm **farms = (struct remote_farm **)reallocarray(
        (void *)farmer->farms, farmer->farm_count + 1, sizeof(struct remote_farm *));
    if (!farms)
        return NULL;
    farmer->farms = farms;
    struct remote_farm *farm = remote_farm_new(farmer, address);
    if (farm)
        farms[farmer->farm_count++] = farm;
    return farm;
}

struct remote_farm *farmer_farm_at(struct farmer *farmer, size_t index)
{
    farmer_lock(farmer);
    struct remote_farm *farm = index < farmer->farm_count ? farmer->farms[index] : NULL;
    farmer_unlock(farmer);
    return farm;
}

const struct remote_farm *farmer_compare_spaces(struct farmer *farmer, struct signature signature)
{
    struct signature *known = farmer->signatures;
    const struct remote_farm *other = NULL;
    size_t i = 0;

    farmer_lock(farmer);
    while (i < SIGNATURE_COUNT - 1 && known[i].config != signature.config)
        i++;
    /* A farm that contradicts itself has been given new code, which is no conflict. */
    if (known[i].config == signature.config && known[i].spaces != signature.spaces &&
        known[i].farm && known[i].farm != signature.farm && known[i].farm->listed) {
        other = known[i].farm;
    } else {
        memmove(known + 1, known, i * sizeof *known);
        known[0] = signature;
    }
    farmer_unlock(farmer);
    return other;
}

void farmer_wake_heartbeat(struct farmer *farmer)
{
    heartbeat_wake(farmer->heartbeat);
}

void farmer_set_logger(struct farmer *farmer, enum farmer_log_level least, farmer_logger *logger,
                       void *context)
{
    if (farmer_is_inherited(farmer))
        return;
    pthread_mutex_lock(&farmer->log_lock);
    farmer->logger = logger;
    farmer->logger_context = context;
    farmer->log_level = logger ? (int)least : NO_LOGGER;
    pthread_mutex_unlock(&farmer->log_lock);
}

void farmer_set_interrupt(struct farmer *farmer, farmer_interrupt *interrupt, void *context)
{
    farmer->interrupt = interrupt;
    farmer->interrupt_context = context;
}

void farmer_log(struct farmer *farmer, enum farmer_log_level level, const char *format, ...)
{
    char *text;
    va_list arguments;

    if ((int)level < farmer->log_level)
        return;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    pthread_mutex_lock(&farmer->log_lock);
    if (farmer->logger)
        farmer->logger(farmer->logger_context, level, text);
    pthread_mutex_unlock(&farmer->log_lock);
    free(text);
}
