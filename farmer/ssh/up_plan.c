#include "farmer/ssh/up_plan.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/quote.h"
#include "common/config/json_file.h"
#include "common/config/suggest.h"
#include "common/net/key.h"
#include "farmer/ssh/list_file.h"
#include "farmer/ssh/tunnel.h"

/* Outside any project, so that it is neither committed nor shipped. */
#define DEFAULT_KEY_FILE "~/.envfarm/farm.key"
#define FIRST_TUNNEL_PORT 20200

static enum farm_status make_text(const char *text, json_t **out, struct farm_error *err)
{
    *out = json_string(text);
    return *out ? FARM_OK : farm_fail(err, FARM_EINVAL, "%s is not UTF-8", quote(text).text);
}

static enum farm_status set_text(json_t *record, const char *key, const char *text,
                                 struct farm_error *err)
{
    json_t *value;
    enum farm_status status = make_text(text, &value, err);

    if (status == FARM_OK)
        json_object_set_new(record, key, value);
    return status;
}

static bool is_flag(const char *word, const char *name)
{
    char typed[32];

    span_copy_text((struct span){(const uint8_t *)word, strcspn(word, "=")}, typed, sizeof typed);
    return strncmp(typed, "--", 2) == 0 && suggest_same(typed, name);
}

static enum farm_status set_flags(json_t *record, char *const *flags, struct farm_error *err)
{
    json_t *array = json_array(), *word;

    json_object_set_new(record, "flags", array);
    for (; *flags; flags++) {
        if (is_flag(*flags, "--python"))
            return farm_fail(err, FARM_EINVAL,
                             "put --python before the --, so that envfarm is installed for it");
        if (make_text(*flags, &word, err) != FARM_OK)
            return FARM_EINVAL;
        json_array_append_new(array, word);
    }
    return FARM_OK;
}

static enum farm_status set_key_file(json_t *record, const char *given, struct farm_error *err)
{
    const char *from_environment = getenv("ENVFARM_KEY_FILE");

    if (!given && *text_at(record, "key_file"))
        return FARM_OK;
    if (!given)
        given = from_environment && *from_environment ? from_environment : DEFAULT_KEY_FILE;
    char *path = strncmp(given, "~/", 2) == 0 ? strdup(given) : farmlist_anchor_path(given);
    enum farm_status status =
        path ? set_text(record, "key_file", path, err) : farm_out_of_memory(err);
    free(path);
    return status;
}

/* The port of a tunnel that is down for now stays its own. */
static bool is_port_promised(uint16_t port, const json_t *records, const struct farmlist *list)
{
    const json_t *record;

    document_each (record, records)
        if (number_at(record, "tunnel_port") == port)
            return true;
    return list_file_find(list, &(struct address){"127.0.0.1", port}) != NULL;
}

static enum farm_status set_tunnel_port(json_t *record, json_t *records,
                                        const struct farmlist *list, struct farm_error *err)
{
    for (uint16_t port = FIRST_TUNNEL_PORT; port < UINT16_MAX; port++) {
        if (!is_port_promised(port, records, list) && tunnel_port_is_free(port)) {
            json_object_set_new(record, "tunnel_port", json_integer(port));
            json_array_append(records, record);
            return FARM_OK;
        }
    }
    return farm_fail(err, FARM_ESYSTEM, "no port of 127.0.0.1 is free for a tunnel");
}

static enum farm_status apply_request(json_t *record, const struct up_request *request,
                                      struct farm_error *err)
{
    enum farm_status status = set_key_file(record, request->key_file, err);

    if (status == FARM_OK && request->python)
        status = set_text(record, "python", request->python, err);
    if (status == FARM_OK && request->flags)
        status = set_flags(record, request->flags, err);
    return status;
}

static enum farm_status note_list(json_t *record, const char *path, struct farm_error *err)
{
    json_t *text;

    if (record_has_list(record, path))
        return FARM_OK;
    enum farm_status status = make_text(path, &text, err);
    if (status == FARM_OK)
        json_array_append_new(json_object_get(record, "lists"), text);
    return status;
}

enum farm_status up_plan(const struct up_request *request, const char *list, struct hosts *hosts,
                         struct farm_error *err)
{
    json_t *records = NULL;
    struct farmlist *listed;
    enum farm_status status = list_file_load(list, &listed, err);

    if (status == FARM_OK)
        status = record_load_all(&records, err);
    for (const char *const *name = request->names; status == FARM_OK && *name; name++)
        status = hosts_add(hosts, *name, records, err);
    for (size_t i = 0; status == FARM_OK && i < hosts->count; i++) {
        json_t *record = hosts->items[i].record;

        status = apply_request(record, request, err);
        if (status == FARM_OK)
            status = note_list(record, list, err);
        if (status == FARM_OK && request->tunnel && number_at(record, "tunnel_port") == 0)
            status = set_tunnel_port(record, records, listed, err);
    }
    json_decref(records);
    farmlist_free(listed);
    return status;
}

static enum farm_status make_key(const struct hosts *hosts, const char *path,
                                 struct farm_error *err)
{
    char line[PATH_MAX];
    struct key key;

    if (access(path, F_OK) != 0 && errno == ENOENT) {
        (void)snprintf(line, sizeof line, "making %s", path);
        hosts->report("key", line);
        return key_generate(path, err);
    }
    enum farm_status status = key_load(path, &key, err);
    key_wipe(&key);
    return status;
}

enum farm_status up_plan_make_keys(const struct hosts *hosts, struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    for (size_t i = 0; status == FARM_OK && i < hosts->count; i++) {
        char *path = json_file_path(NULL, text_at(hosts->items[i].record, "key_file"));
        status = path ? make_key(hosts, path, err) : farm_out_of_memory(err);
        free(path);
    }
    return status;
}
