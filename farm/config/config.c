#include "farm/config/config.h"

#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/quote.h"
#include "common/config/json_file.h"
#include "common/config/suggest.h"
#include "farm/config/cpus.h"
#include "farm/config/settings_envs_keys.h"

#define KEY_VARIABLE "ENVFARM_KEY_FILE"

struct loader {
    struct config *config;
    const char *file;           /* Of --config. Or NULL. */
    bool flagged[SETTINGS_MAX]; /* The flags have given this setting, so the file does not. */
};

static enum farm_status read_flag(struct loader *loader, struct flag_argument argument,
                                  struct farm_error *err)
{
    if (argument.index == FLAG_OPERAND)
        return farm_fail(err, FARM_ECONFIG,
                         "unexpected %s; each value follows its own flag, as in --env cartpole",
                         quote(argument.value).text);

    const struct setting *setting = &settings[argument.index];
    struct given given = {.text = argument.value ? argument.value : "true"};
    loader->flagged[argument.index] = true;
    if (setting->read)
        return json_file_at(setting->read(loader->config, setting, given, err), setting->flag.name,
                            err);
    if (loader->file || !*given.text)
        return farm_fail(err, FARM_ECONFIG, "--config takes one file");
    loader->file = given.text;
    return FARM_OK;
}

static enum farm_status read_flags(struct loader *loader, int argc, char *const *argv,
                                   struct farm_error *err)
{
    struct flag flags[SETTINGS_MAX];
    struct flag_parser parser = {.flags = flags,
                                 .flag_count = setting_count,
                                 .hint = "see farm serve --help",
                                 .argc = argc,
                                 .argv = argv};
    enum farm_status status = FARM_OK;

    for (size_t i = 0; i < setting_count; i++)
        flags[i] = settings[i].flag;
    while (status == FARM_OK && parser.argc) {
        struct flag_argument argument;
        if (flags_next(&parser, &argument, err) != FARM_OK)
            return farm_fail(err, FARM_ECONFIG, "%s", err->message);
        status = read_flag(loader, argument, err);
    }
    return status;
}

static enum farm_status read_scalar(struct loader *loader, const struct setting *setting,
                                    const char *name, const json_t *value, struct farm_error *err)
{
    struct json_scalar scalar;
    /* A number or a boolean is no env, file or NAME=VALUE, though it may be a variable's value. */
    enum farm_status status = setting->shape == SHAPE_NAMED && !name
                                  ? json_file_string(value, &scalar.text, err)
                                  : json_file_scalar(value, &scalar, err);

    if (status != FARM_OK)
        return status;
    return setting->read(loader->config, setting, (struct given){scalar.text, name, loader->file},
                         err);
}

static enum farm_status read_elements(struct loader *loader, const struct setting *setting,
                                      json_t *array, struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    for (size_t i = 0; status == FARM_OK && i < json_array_size(array); i++) {
        char place[32];

        (void)snprintf(place, sizeof place, "item %zu", i + 1);
        status = read_scalar(loader, setting, NULL, json_array_get(array, i), err);
        status = json_file_at(status, place, err);
    }
    return status;
}

static enum farm_status read_members(struct loader *loader, const struct setting *setting,
                                     json_t *object, struct farm_error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach(object, name, value)
    {
        enum farm_status status = read_scalar(loader, setting, name, value, err);
        if (status != FARM_OK)
            return json_file_at(status, quote(name).text, err);
    }
    return FARM_OK;
}

static enum farm_status read_setting(struct loader *loader, const struct setting *setting,
                                     json_t *value, struct farm_error *err)
{
    if (json_is_array(value) && setting->shape != SHAPE_ONE)
        return read_elements(loader, setting, value, err);
    if (json_is_object(value) && setting->shape == SHAPE_NAMED)
        return read_members(loader, setting, value, err);
    return read_scalar(loader, setting, NULL, value, err);
}

static enum farm_status read_root(struct loader *loader, json_t *root, struct farm_error *err)
{
    const char *names[SETTINGS_MAX];
    size_t rows[SETTINGS_MAX];
    json_t *values[SETTINGS_MAX];
    size_t count = 0;

    for (size_t row = 0; row < setting_count; row++) {
        if (settings[row].flag.help && settings[row].read) {
            names[count] = settings[row].flag.name + strlen("--");
            rows[count++] = row;
        }
    }
    names[count] = "keys"; /* The one key that has no flag. */

    enum farm_status status = json_file_fields(root, names, count + 1, values, err);
    for (size_t i = 0; status == FARM_OK && i < count; i++)
        if (values[i] && !loader->flagged[rows[i]])
            status = json_file_at(read_setting(loader, &settings[rows[i]], values[i], err),
                                  names[i], err);
    if (status != FARM_OK || !values[count])
        return status;
    return json_file_at(settings_read_keys(loader->config, values[count], loader->file, err),
                        "keys", err);
}

/* A variable's value is text, so the version 1.10 must not become the number 1.1. */
static void keep_variables_as_typed(json_t *root, json_t *as_typed)
{
    const char *name;
    json_t *value;

    json_object_foreach(as_typed, name, value)
    {
        if (suggest_same(name, "worker_env") && json_is_object(value))
            json_object_set(root, name, value);
    }
}

static enum farm_status read_file(struct loader *loader, struct farm_error *err)
{
    json_t *root, *as_typed;
    enum farm_status status = json_file_load_as_typed(loader->file, &root, &as_typed, err);

    if (status == FARM_OK) {
        keep_variables_as_typed(root, as_typed);
        status = read_root(loader, root, err);
    }
    json_decref(as_typed);
    json_decref(root);
    return json_file_at(status, loader->file, err);
}

static void set_defaults(struct config *config)
{
    config->cpus = cpus_available();
    for (size_t i = 0; i < setting_count; i++) {
        struct given given = {.text = settings[i].fallback};
        INVARIANT(!given.text || settings[i].read(config, &settings[i], given, NULL) == FARM_OK);
    }
    config->listen_given = config->memory_limit_given = false;
}

static void append_user_cache(struct buffer *path)
{
    const char *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    const struct passwd *user = home && *home ? NULL : getpwuid(geteuid());

    if (caches && caches[0] == '/')
        buffer_printf(path, "%s/envfarm", caches);
    else
        buffer_printf(path, "%s/.cache/envfarm", user ? user->pw_dir : home ? home : "");
}

/* The path is made absolute, since templates change directory. */
static void settle_cache_dir(struct config *config)
{
    char *given = config->cache_dir;
    char *here = given && given[0] != '/' ? getcwd(NULL, 0) : NULL;
    struct buffer path = {0};

    if (given)
        buffer_printf(&path, "%s/%s", here ? here : "", given + (given[0] == '/'));
    else
        append_user_cache(&path);
    config->cache_dir = config->allow_code && !config->private_farm
                            ? setting_copy(buffer_text(&path), path.size)
                            : NULL;
    buffer_free(&path);
    free(here);
    free(given);
}

/* Adds what follows from the settings. */
static enum farm_status complete(struct config *config, struct farm_error *err)
{
    const char *path = getenv(KEY_VARIABLE);
    enum farm_status status = FARM_OK;

    settle_cache_dir(config);
    if (!config->capacity)
        config->capacity = config->cpus;
    if (path && *path && !config->key_count && !config->insecure && !config->private_farm)
        status = json_file_at(settings_add_key_file(config, path, err), KEY_VARIABLE, err);
    if (status == FARM_OK && config->allow_code)
        status = json_file_at(settings_add_code(config, err), "--allow-code", err);
    if (config->registry && !config->listen_given && (config->key_count || config->insecure))
        strcpy(config->listen.host, "0.0.0.0");
    return status;
}

static enum farm_status check_confinement(const struct config *config, struct farm_error *err)
{
    bool has_rules = config->allow_read.count || config->allow_write.count ||
                     config->allow_env.count || config->allow_network || config->memory_limit_given;

    if (has_rules && !config->confine)
        return farm_fail(err, FARM_ECONFIG,
                         "--allow-read, --allow-write, --allow-env, --allow-network and "
                         "--memory-limit are rules "
                         "for confined workers; add --confine");
    if (config->confine && config->private_template)
        return farm_fail(err, FARM_ECONFIG, "a fork of the trainer cannot be confined");
    return FARM_OK;
}

static enum farm_status check(const struct config *config, struct farm_error *err)
{
    if (config->source_count == 0 && !config->private_on_demand)
        return farm_fail(
            err, FARM_ECONFIG,
            "there is nothing to offer; name an env, as in: farm serve --env cartpole");
    if (config->private_on_demand && !config->private_farm)
        return farm_fail(err, FARM_ECONFIG, "--private-on-demand is only for a private farm");
    if (config->insecure && config->key_count)
        return farm_fail(err, FARM_ECONFIG,
                         "--insecure and a key contradict each other; leave out one of them");
    if (config->advertise.host[0] && !config->registry)
        return farm_fail(
            err, FARM_ECONFIG,
            "--advertise is the address that --register announces; add --register DIR");
    if (config->allow_code && !config->key_count && !config->private_farm)
        return farm_fail(err, FARM_ECONFIG,
                         "--allow-code lets a peer run anything, so it needs a key, even on "
                         "loopback:\n  farm keygen farm.key\n"
                         "  farm serve --allow-code --key-file farm.key");
    return check_confinement(config, err);
}

static enum farm_status load(struct config *config, int argc, char *const *argv,
                             struct farm_error *err)
{
    struct loader loader = {.config = config};
    enum farm_status status = read_flags(&loader, argc, argv, err);

    if (status == FARM_OK && loader.file) {
        config->file = setting_copy(loader.file, strlen(loader.file));
        status = read_file(&loader, err);
    }
    if (status == FARM_OK)
        status = complete(config, err);
    return status == FARM_OK ? check(config, err) : status;
}

enum farm_status config_load(int argc, char *const *argv, struct config **out,
                             struct farm_error *err)
{
    struct config *config = must_allocate(1, sizeof *config);

    set_defaults(config);
    config->help = flags_ask_for_help(argc, argv);

    enum farm_status status = config->help ? FARM_OK : load(config, argc, argv, err);
    *out = status == FARM_OK ? config : NULL;
    if (status != FARM_OK)
        config_free(config);
    return status;
}

static void text_list_free(struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->source_count; i++) {
        free(config->sources[i].name);
        free(config->sources[i].source);
    }
    for (size_t i = 0; i < config->key_count; i++) {
        free(config->keys[i].name);
        free(config->keys[i].file);
    }
    free(config->sources);
    free(config->keys);
    free(config->python);
    free(config->private_shared_data);
    free(config->registry);
    free(config->cache_dir);
    free(config->file);
    text_list_free(&config->allow_read);
    text_list_free(&config->allow_write);
    text_list_free(&config->allow_env);
    text_list_free(&config->preload);
    text_list_free(&config->gpus);
    text_list_free(&config->worker_env);
    free(config);
}
