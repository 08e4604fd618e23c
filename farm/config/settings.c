#include "farm/config/settings.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/ascii.h"
#include "common/base/quote.h"
#include "common/config/json_file.h"
#include "common/config/suggest.h"
#include "common/config/units.h"
#include "common/protocol/private_farm.h"
#include "farm/config/settings_envs_keys.h"

#define HELP_COLUMN 34

char *setting_copy(const char *text, size_t size)
{
    return memcpy(must_allocate(size + 1, 1), text, size);
}

char *setting_path(const char *file, const char *path)
{
    char *joined = json_file_path(file, path);

    INVARIANT(joined);
    return joined;
}

static void *field_of(struct config *config, const struct setting *setting)
{
    return (char *)config + setting->offset;
}

static enum farm_status read_switch(struct config *config, const struct setting *setting,
                                    struct given given, struct farm_error *err)
{
    return units_parse_bool(given.text, field_of(config, setting), err);
}

static enum farm_status read_listen(struct config *config, const struct setting *setting,
                                    struct given given, struct farm_error *err)
{
    config->listen_given = true;
    return address_parse(given.text, true, field_of(config, setting), err);
}

static enum farm_status read_advertise(struct config *config, const struct setting *setting,
                                       struct given given, struct farm_error *err)
{
    struct address *address = field_of(config, setting);
    enum farm_status status = address_parse(given.text, false, address, err);

    if (status != FARM_OK)
        return status;
    if (strcmp(address->host, "0.0.0.0") == 0 || strcmp(address->host, "::") == 0)
        return farm_fail(err, FARM_EINVAL,
                         "nobody can connect to %s; give a name or an address of this host",
                         address->host);
    if (!address_names_port(given.text))
        address->port = 0;
    return FARM_OK;
}

static enum farm_status read_metrics(struct config *config, const struct setting *setting,
                                     struct given given, struct farm_error *err)
{
    char text[32];

    if (*given.text && !given.text[strspn(given.text, "0123456789")]) {
        (void)snprintf(text, sizeof text, "127.0.0.1:%.20s", given.text);
        given.text = text;
    }
    if (!address_names_port(given.text))
        return farm_fail(err, FARM_EINVAL, "%s should be a port, or HOST:PORT",
                         quote(given.text).text);
    return address_parse(given.text, true, field_of(config, setting), err);
}

static enum farm_status read_duration(struct config *config, const struct setting *setting,
                                      struct given given, struct farm_error *err)
{
    mono_ms *length = field_of(config, setting);
    enum farm_status status = units_parse_duration(given.text, length, err);

    if (status == FARM_OK && *length == 0)
        return farm_fail(err, FARM_EINVAL, "it must be above 0; for no limit, write never");
    return status;
}

/* The two kinds of count and of size differ in the type of their field. */

static enum farm_status read_count(struct config *config, const struct setting *setting,
                                   struct given given, struct farm_error *err)
{
    uint64_t count = 0;
    enum farm_status status =
        units_parse_count(given.text, setting->least, setting->most, &count, err);

    *(size_t *)field_of(config, setting) = (size_t)count;
    return status;
}

static enum farm_status read_long_count(struct config *config, const struct setting *setting,
                                        struct given given, struct farm_error *err)
{
    return units_parse_count(given.text, 0, INT64_MAX, field_of(config, setting), err);
}

static enum farm_status read_size(struct config *config, const struct setting *setting,
                                  struct given given, struct farm_error *err)
{
    uint64_t size = 0;
    enum farm_status status = units_parse_size(given.text, &size, err);

    if (status == FARM_OK && (size < setting->least || size > setting->most))
        return farm_fail(err, FARM_EINVAL, "%s is outside %" PRIu64 "K..%" PRIu64 "G", given.text,
                         setting->least >> 10, setting->most >> 30);
    *(size_t *)field_of(config, setting) = (size_t)size;
    return status;
}

static enum farm_status read_long_size(struct config *config, const struct setting *setting,
                                       struct given given, struct farm_error *err)
{
    return units_parse_size(given.text, field_of(config, setting), err);
}

static enum farm_status read_memory_limit(struct config *config, const struct setting *setting,
                                          struct given given, struct farm_error *err)
{
    config->memory_limit_given = true;
    return read_long_size(config, setting, given, err);
}

/* The field is true for the second name. */
static enum farm_status read_either(bool *field, const char *text, const char *what,
                                    const char *const names[2], struct farm_error *err)
{
    size_t index = 0;
    enum farm_status status = suggest_choose(text, what, names, 2, &index, err);

    *field = index == 1;
    return status;
}

static enum farm_status read_start_method(struct config *config, const struct setting *setting,
                                          struct given given, struct farm_error *err)
{
    static const char *const names[] = {"fork", "exec"};
    return read_either(field_of(config, setting), given.text, "method", names, err);
}

static enum farm_status read_log_format(struct config *config, const struct setting *setting,
                                        struct given given, struct farm_error *err)
{
    static const char *const names[] = {"text", "json"};
    return read_either(field_of(config, setting), given.text, "format", names, err);
}

static enum farm_status read_log_level(struct config *config, const struct setting *setting,
                                       struct given given, struct farm_error *err)
{
    static const char *const names[] = {[FARMER_LOG_DEBUG] = "debug",
                                        [FARMER_LOG_INFO] = "info",
                                        [FARMER_LOG_WARNING] = "warning",
                                        [FARMER_LOG_ERROR] = "error"};
    size_t index;
    enum farm_status status =
        suggest_choose(given.text, "level", names, sizeof names / sizeof *names, &index, err);

    if (status == FARM_OK)
        *(enum farmer_log_level *)field_of(config, setting) = (enum farmer_log_level)index;
    return status;
}

static enum farm_status read_path(struct config *config, const struct setting *setting,
                                  struct given given, struct farm_error *err)
{
    char **path = field_of(config, setting);

    if (!*given.text)
        return farm_fail(err, FARM_EINVAL, "it is empty");
    free(*path);
    *path = setting_path(given.file, given.text);
    return FARM_OK;
}

/* As in a shell, a name without a slash is left for the PATH. */
static enum farm_status read_program(struct config *config, const struct setting *setting,
                                     struct given given, struct farm_error *err)
{
    if (!strchr(given.text, '/'))
        given.file = NULL;
    return read_path(config, setting, given, err);
}

static enum farm_status list_add(struct text_list *list, struct span text, struct farm_error *err)
{
    if (list->count == SETTING_MAX_ITEMS)
        return farm_fail(err, FARM_EINVAL, "there are more than %d", SETTING_MAX_ITEMS);
    if (!list->items)
        list->items = must_allocate(SETTING_MAX_ITEMS, sizeof *list->items);
    list->items[list->count++] = setting_copy((const char *)text.data, text.size);
    return FARM_OK;
}

static enum farm_status read_paths(struct config *config, const struct setting *setting,
                                   struct given given, struct farm_error *err)
{
    if (!*given.text)
        return farm_fail(err, FARM_EINVAL, "it is empty");

    char *path = setting_path(given.file, given.text);
    enum farm_status status = list_add(field_of(config, setting), span_of_text(path), err);
    free(path);
    return status;
}

static enum farm_status read_words(struct config *config, const struct setting *setting,
                                   struct given given, struct farm_error *err)
{
    for (const char *at = given.text;; at++) {
        size_t size = strcspn(at, ",");
        struct span word = ascii_trim((struct span){(const uint8_t *)at, size});

        if (word.size == 0 || memchr(word.data, ' ', word.size))
            return farm_fail(err, FARM_EINVAL, "%s should be names with commas between them",
                             quote(given.text).text);
        enum farm_status status = list_add(field_of(config, setting), word, err);
        at += size;
        if (status != FARM_OK || !*at)
            return status;
    }
}

static enum farm_status read_variable(struct config *config, const struct setting *setting,
                                      struct given given, struct farm_error *err)
{
    const char *name = given.name ? given.name : given.text;
    size_t size = strcspn(name, "= ");
    struct buffer pair = {0};

    if (size == 0 || name[size] != (given.name ? '\0' : '='))
        return farm_fail(err, FARM_EINVAL, "%s should be %s", quote(name).text,
                         given.name ? "the name of a variable" : "NAME=VALUE");
    if (given.name)
        buffer_printf(&pair, "%s=", given.name);
    buffer_printf(&pair, "%s", given.text);
    enum farm_status status = pair.failed
                                  ? farm_out_of_memory(err)
                                  : list_add(field_of(config, setting), buffer_span(&pair), err);
    buffer_free(&pair);
    return status;
}

#define INTO(reader, field) .read = (reader), .offset = offsetof(struct config, field)

const struct setting settings[] = {
    {{"--env", "[NAME=]SOURCE", "cartpole, pendulum, a plug-in (.so) or a Gymnasium id"},
     .heading = "What to offer (at least one)",
     .shape = SHAPE_NAMED,
     .read = settings_read_env},
    {{"--factory", "[NAME=]MODULE:CALLABLE", "a Python callable that returns an env"},
     .shape = SHAPE_NAMED,
     .read = settings_read_factory},
    {{"--allow-code", NULL, "run the factories that trainers send; needs a key"},
     INTO(read_switch, allow_code)},
    {{"--cache-dir", "DIR", "for their projects (default: ~/.cache/envfarm)"},
     INTO(read_path, cache_dir)},
    {{"--cache-size", "SIZE", "what each key may keep there"},
     "4G",
     INTO(read_long_size, cache_size)},

    {{"--capacity", "N", "slots (default: one for each CPU)"},
     .heading = "The farm",
     INTO(read_count, capacity),
     .least = 1,
     .most = MAX_FARM_CAPACITY},
    {{"--cpus", "N", "the CPUs to size itself by (default: all that it may use)"},
     INTO(read_count, cpus),
     .least = 1,
     .most = MAX_FARM_CAPACITY},
    {{"--listen", "HOST:PORT", "port 0 picks a free one"},
     "127.0.0.1:20099",
     INTO(read_listen, listen)},
    {{"--key-file", "[NAME=]FILE", "accept only peers with this key, over TLS"},
     .shape = SHAPE_NAMED,
     .read = settings_read_key_file},
    {{"--insecure", NULL, "listen beyond loopback without a key"}, INTO(read_switch, insecure)},
    {{"--config", "FILE", "read these settings from JSON; flags win"}, .read = NULL},
    {{"--log-level", "LEVEL", "debug, info, warning or error"},
     "info",
     INTO(read_log_level, log_level)},
    {{"--log-format", "text|json", "json is an object on each line"},
     "text",
     INTO(read_log_format, log_json)},
    {{"--metrics", "[HOST:]PORT", "serve /metrics and /healthz; a bare port is on loopback"},
     INTO(read_metrics, metrics)},
    {{"--private", NULL, NULL}, INTO(read_switch, private_farm)},
    {{"--private-env", "SOURCE", NULL}, .read = settings_read_private_env},
    {{"--private-on-demand", NULL, NULL}, INTO(read_switch, private_on_demand)},
    {{"--private-shared-data", "NAME", NULL}, INTO(read_path, private_shared_data)},
    {{"--private-template", "PID", NULL},
     INTO(read_count, private_template),
     .least = 1,
     .most = INT32_MAX},

    {{"--register", "DIR", "announce the farm in this folder; with a key, listen on 0.0.0.0"},
     .heading = "Being found",
     INTO(read_path, registry)},
    {{"--advertise", "HOST[:PORT]", "the address to announce (default: one of this host's)"},
     INTO(read_advertise, advertise)},

    {{"--lease-ttl", "TIME", "a lease's life without a heartbeat"},
     "30s",
     .heading = "Deadlines (250ms, 30s, 5m, 1.5h or never)",
     INTO(read_duration, lease_ttl)},
    {{"--construct-timeout", "TIME", "for building an env"},
     FARM_DEFAULT_DEADLINE,
     INTO(read_duration, construct_timeout)},
    {{"--reset-timeout", "TIME", "for a reset"},
     FARM_DEFAULT_DEADLINE,
     INTO(read_duration, reset_timeout)},
    {{"--step-timeout", "TIME", "for a step"},
     FARM_DEFAULT_DEADLINE,
     INTO(read_duration, step_timeout)},
    {{"--close-timeout", "TIME", "for closing an env"}, "10s", INTO(read_duration, close_timeout)},
    {{"--grace", "TIME", "for leases to move off after SIGTERM"},
     "20s",
     INTO(read_duration, grace)},

    {{"--recycle-episodes", "N", "after this many episodes"},
     "0",
     .heading = "Replacing a worker between episodes (0 is off)",
     INTO(read_long_count, recycle_episodes)},
    {{"--recycle-steps", "N", "after this many steps"}, "0", INTO(read_long_count, recycle_steps)},
    {{"--recycle-memory", "SIZE", "once it holds this much, such as 2G"},
     "0",
     INTO(read_long_size, recycle_memory)},

    {{"--python", "PROGRAM", "the interpreter for Python envs"},
     .heading = "Workers",
     INTO(read_program, python)},
    {{"--preload", "MODULE,...", "import these once, before workers fork"},
     .shape = SHAPE_MANY,
     INTO(read_words, preload)},
    {{"--start-method", "fork|exec", "exec starts each worker afresh"},
     "fork",
     INTO(read_start_method, exec_workers)},
    {{"--gpus", "ID,...", "GPUs to deal out among workers"},
     .shape = SHAPE_MANY,
     INTO(read_words, gpus)},
    {{"--worker-env", "NAME=VALUE", "a variable for workers, such as MUJOCO_GL=egl"},
     .shape = SHAPE_NAMED,
     INTO(read_variable, worker_env)},

    {{"--confine", NULL, "keep each lease to a scratch folder, without a network"},
     .heading = "Confinement (against accidents, not attackers)",
     INTO(read_switch, confine)},
    {{"--allow-read", "PATH", "a file or folder that confined envs may also read"},
     .shape = SHAPE_MANY,
     INTO(read_paths, allow_read)},
    {{"--allow-write", "PATH", "one that they may read and write"},
     .shape = SHAPE_MANY,
     INTO(read_paths, allow_write)},
    {{"--allow-env", "NAME,...", "variables of the farm's that they get too"},
     .shape = SHAPE_MANY,
     INTO(read_words, allow_env)},
    {{"--allow-network", NULL, "let them use sockets, local ones included"},
     INTO(read_switch, allow_network)},
    {{"--memory-limit", "SIZE", "for each of their processes; 0 is none"},
     "4G",
     INTO(read_memory_limit, memory_limit)},

    {{"--max-starts", "N", "workers building at once; 0 is any"},
     "0",
     .heading = "Limits",
     INTO(read_count, max_starts),
     .most = MAX_FARM_CAPACITY},
    {{"--max-connections", "N", "open connections"},
     "4096",
     INTO(read_count, max_connections),
     .least = 1,
     .most = 1 << 20},
    {{"--max-message", "SIZE", "the largest message, 64K to 2G"},
     "256M",
     INTO(read_size, max_message),
     .least = 64 << 10,
     .most = (uint64_t)2 << 30},
};

const size_t setting_count = sizeof settings / sizeof *settings;
static_assert(sizeof settings / sizeof *settings < SETTINGS_MAX, "room for these and \"keys\"");

static void print_setting(const struct setting *setting)
{
    const struct flag *flag = &setting->flag;

    if (setting->heading)
        printf("\n%s:\n", setting->heading);

    int width = printf("  %s %s", flag->name, flag->value ? flag->value : "");
    printf("%*s  %s", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
    if (setting->fallback)
        printf(" (default: %s)", setting->fallback);
    printf("%s\n", setting->shape == SHAPE_ONE ? "" : " (repeatable)");
}

void config_print_help(void)
{
    printf("Usage: farm serve --env [NAME=]SOURCE [OPTION]...\n\n"
           "Leases slots for environments to trainers, until it is stopped.\n");
    for (size_t i = 0; i < setting_count; i++)
        if (settings[i].flag.help)
            print_setting(&settings[i]);
    printf("\nENVFARM_KEY_FILE stands in for --key-file.\n\n"
           "Examples:\n"
           "  farm serve --env cartpole --capacity 64\n"
           "  farm keygen farm.key\n"
           "  farm serve --env HalfCheetah-v5 --listen 0.0.0.0:20099 --key-file farm.key\n");
}
