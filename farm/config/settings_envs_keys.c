#include "farm/config/settings_envs_keys.h"

#include <stdio.h>

#include "common/base/ascii.h"
#include "common/base/quote.h"
#include "common/config/json_file.h"
#include "common/config/native_env.h"
#include "common/config/units.h"
#include "common/protocol/rpc.h"

#define MAX_NAME_LENGTH 255

struct named {
    char name[MAX_NAME_LENGTH + 1];
    const char *value;
};

static enum farm_status take_name(struct span name, struct named *out, struct farm_error *err)
{
    name = ascii_trim(name);
    if (name.size == 0)
        return farm_fail(err, FARM_EINVAL, "the name is empty");
    if (name.size > MAX_NAME_LENGTH)
        return farm_fail(err, FARM_EINVAL,
                         "the name is longer than %d bytes; put a shorter one in front, as NAME=",
                         MAX_NAME_LENGTH);
    span_copy_text(name, out->name, sizeof out->name);
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] < ' ' || name.data[i] == 0x7f)
            return farm_fail(err, FARM_EINVAL, "the name %s has a control character",
                             quote(out->name).text);
    return FARM_OK;
}

/* Takes [NAME=]VALUE apart. What starts like a path has no name, so a path may hold '='. */
static enum farm_status split(struct given given, const char *default_name, struct named *out,
                              struct farm_error *err)
{
    const char *equals = strchr(given.text, '=');
    struct span name = span_of_text(given.name ? given.name : default_name);

    out->value = given.text;
    if (!given.name && equals && !strchr("/.~", given.text[0])) {
        name = (struct span){(const uint8_t *)given.text, (size_t)(equals - given.text)};
        out->value = equals + 1;
    }
    if (ascii_trim(span_of_text(out->value)).size == 0)
        return farm_fail(err, FARM_EINVAL, "the value is empty");
    return take_name(name, out, err);
}

static bool is_factory(const char *source)
{
    const char *colon = strchr(source, ':');

    return colon && colon > source && colon[1] && !strchr(colon + 1, ':') && !strpbrk(source, "/ ");
}

static enum farm_status add_source(struct config *config, enum source_kind kind, const char *name,
                                   const char *source, const char *file, struct farm_error *err)
{
    if (kind != SOURCE_CODE && strcmp(name, CODE_ENV_NAME) == 0)
        return farm_fail(err, FARM_EINVAL, "the name %s is kept for --allow-code", CODE_ENV_NAME);
    for (size_t i = 0; i < config->source_count; i++)
        if (strcmp(config->sources[i].name, name) == 0)
            return farm_fail(err, FARM_EINVAL,
                             "two envs are named %s; name one with NAME=", quote(name).text);
    if (config->source_count == SETTING_MAX_ITEMS)
        return farm_fail(err, FARM_EINVAL, "a farm offers at most %d envs", SETTING_MAX_ITEMS);
    if (!config->sources)
        config->sources = must_allocate(SETTING_MAX_ITEMS, sizeof *config->sources);
    config->sources[config->source_count++] = (struct source_config){
        .kind = kind,
        .name = setting_copy(name, strlen(name)),
        .source = setting_path(file, source),
    };
    return FARM_OK;
}

static enum farm_status read_source(struct config *config, bool factory, struct given given,
                                    struct farm_error *err)
{
    struct named named;
    enum farm_status status = split(given, given.text, &named, err);

    if (status != FARM_OK)
        return status;

    struct span trimmed = ascii_trim(span_of_text(named.value));
    char *source = setting_copy((const char *)trimmed.data, trimmed.size);
    if (factory && !is_factory(source))
        status = farm_fail(err, FARM_EINVAL, "%s should be MODULE:CALLABLE, such as my.envs:make",
                           quote(source).text);
    else if (factory)
        status = add_source(config, SOURCE_FACTORY, named.name, source, NULL, err);
    else if (native_env_is_plugin(source))
        status = add_source(config, SOURCE_NATIVE, named.name, source, given.file, err);
    else if (native_env_builtin(source) != BUILTIN_NONE)
        status = add_source(config, SOURCE_NATIVE, named.name, source, NULL, err);
    else
        status = add_source(config, SOURCE_GYMNASIUM, named.name, source, NULL, err);
    free(source);
    return status;
}

enum farm_status settings_read_env(struct config *config, const struct setting *setting,
                                   struct given given, struct farm_error *err)
{
    (void)setting;
    return read_source(config, false, given, err);
}

enum farm_status settings_read_private_env(struct config *config, const struct setting *setting,
                                           struct given given, struct farm_error *err)
{
    (void)setting;
    given.name = given.text;
    return read_source(config, false, given, err);
}

enum farm_status settings_read_factory(struct config *config, const struct setting *setting,
                                       struct given given, struct farm_error *err)
{
    (void)setting;
    return read_source(config, true, given, err);
}

enum farm_status settings_add_code(struct config *config, struct farm_error *err)
{
    return add_source(config, SOURCE_CODE, CODE_ENV_NAME, CODE_ENV_NAME, NULL, err);
}

enum farm_status settings_add_on_demand(struct config *config, const char *name,
                                        struct farm_error *err)
{
    if (strncmp(name, CODE_ENV_NAME, strlen(CODE_ENV_NAME)) == 0)
        return add_source(config, SOURCE_CODE, name, name, NULL, err);
    if (native_env_matches(name))
        return add_source(config, SOURCE_NATIVE, name, name, NULL, err);
    /* An id can begin with a module too, but has a dash before its version. */
    bool names_factory = is_factory(name) && !strchr(name, '-');
    return add_source(config, names_factory ? SOURCE_FACTORY : SOURCE_GYMNASIUM, name, name, NULL,
                      err);
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

static enum farm_status add_key(struct config *config, struct given given, size_t quota, bool admin,
                                struct farm_error *err)
{
    struct named named;
    enum farm_status status = split(given, last_part(given.text), &named, err);

    if (status != FARM_OK)
        return status;
    for (size_t i = 0; i < config->key_count; i++)
        if (strcmp(config->keys[i].name, named.name) == 0)
            return farm_fail(err, FARM_EINVAL, "two keys are named %s; give each its own name",
                             quote(named.name).text);
    if (config->key_count == SETTING_MAX_ITEMS)
        return farm_fail(err, FARM_EINVAL, "a farm holds at most %d keys", SETTING_MAX_ITEMS);
    if (!config->keys)
        config->keys = must_allocate(SETTING_MAX_ITEMS, sizeof *config->keys);
    config->keys[config->key_count++] = (struct key_config){
        .name = setting_copy(named.name, strlen(named.name)),
        .file = setting_path(given.file, named.value),
        .quota = quota,
        .admin = admin,
    };
    return FARM_OK;
}

enum farm_status settings_read_key_file(struct config *config, const struct setting *setting,
                                        struct given given, struct farm_error *err)
{
    (void)setting;
    return add_key(config, given, SIZE_MAX, true, err);
}

enum farm_status settings_add_key_file(struct config *config, const char *path,
                                       struct farm_error *err)
{
    struct given given = {.text = path, .name = last_part(path)};
    return add_key(config, given, SIZE_MAX, true, err);
}

static enum farm_status read_truth(const json_t *value, bool *out, struct farm_error *err)
{
    struct json_scalar scalar;
    enum farm_status status = json_file_scalar(value, &scalar, err);

    return status == FARM_OK ? units_parse_bool(scalar.text, out, err) : status;
}

static enum farm_status read_key(struct config *config, json_t *entry, const char *file,
                                 struct farm_error *err)
{
    enum { NAME, PATH, QUOTA, ADMIN, COUNT };
    static const char *const names[COUNT] = {"name", "file", "quota", "admin"};
    json_t *fields[COUNT];
    struct given given = {.file = file};
    uint64_t quota = SIZE_MAX;
    bool admin = false;
    enum farm_status status = json_file_fields(entry, names, COUNT, fields, err);

    if (status != FARM_OK)
        return status;
    if (!fields[PATH])
        return farm_fail(err, FARM_EINVAL, "\"file\" is missing");
    status = json_file_at(json_file_string(fields[PATH], &given.text, err), "file", err);
    if (status == FARM_OK && fields[NAME])
        status = json_file_at(json_file_string(fields[NAME], &given.name, err), "name", err);
    if (status == FARM_OK && fields[QUOTA])
        status = json_file_at(json_file_count(fields[QUOTA], 0, MAX_FARM_CAPACITY, &quota, err),
                              "quota", err);
    if (status == FARM_OK && fields[ADMIN])
        status = json_file_at(read_truth(fields[ADMIN], &admin, err), "admin", err);
    if (status != FARM_OK)
        return status;
    if (!given.name)
        given.name = last_part(given.text);
    return add_key(config, given, (size_t)quota, admin, err);
}

enum farm_status settings_read_keys(struct config *config, json_t *keys, const char *file,
                                    struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    if (!json_is_array(keys))
        return farm_fail(err, FARM_EINVAL, "expected an array such as [{\"file\": ...}], not %s",
                         json_file_kind(keys));
    for (size_t i = 0; status == FARM_OK && i < json_array_size(keys); i++) {
        char place[32];

        (void)snprintf(place, sizeof place, "key %zu", i + 1);
        status = json_file_at(read_key(config, json_array_get(keys, i), file, err), place, err);
    }
    return status;
}
