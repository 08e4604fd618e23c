#include "farmer/discovery/farmlist.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/quote.h"
#include "common/config/json_file.h"
#include "common/config/suggest.h"
#include "common/config/units.h"

#define MAX_PLACES 64
#define MAX_CAPACITY 1000000000
/* In ["host", N] without a port, a larger N is more likely a port than a capacity. */
#define MAX_PLAIN_PAIR 1024

/* The first three are in the order of enum farmlist_kind. */
enum field {
    FIELD_HOST,
    FIELD_DIR,
    FIELD_DNS,
    FIELD_PORT,
    FIELD_CAPACITY,
    FIELD_KEY_FILE,
    FIELD_COUNT
};
static const char *const field_names[FIELD_COUNT] = {"host", "dir",      "dns",
                                                     "port", "capacity", "key_file"};

char *farmlist_anchor_path(const char *path)
{
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    char *anchored;

    if (asprintf(&anchored, "%s%s%s", folder ? folder : "", folder ? "/" : "", path) < 0)
        anchored = NULL;
    free(folder);
    return anchored;
}

/* Sorts any form of entry into the fields of its longest form. */
static enum farm_status find_fields(json_t *item, json_t **fields, struct farm_error *err)
{
    if (json_is_object(item))
        return json_file_fields(item, field_names, FIELD_COUNT, fields, err);
    if (json_is_string(item)) {
        fields[FIELD_HOST] = item;
        return FARM_OK;
    }
    if (!json_is_array(item))
        return farm_fail(err, FARM_ECONFIG,
                         "expected \"host:port\", [\"host:port\", capacity] or {\"host\": ...}, "
                         "not %s",
                         json_file_kind(item));
    if (json_array_size(item) != 2)
        return farm_fail(err, FARM_ECONFIG,
                         "a pair is [\"host:port\", capacity], but this array's length is %zu",
                         json_array_size(item));
    fields[FIELD_HOST] = json_array_get(item, 0);
    if (!json_is_null(json_array_get(item, 1)))
        fields[FIELD_CAPACITY] = json_array_get(item, 1);
    return FARM_OK;
}

static enum farm_status read_kind(json_t *const *fields, enum farmlist_kind *out,
                                  struct farm_error *err)
{
    bool found = false;

    for (int field = FIELD_HOST; field <= FIELD_DNS; field++) {
        if (fields[field] && found)
            return farm_fail(err, FARM_ECONFIG, "\"%s\" and \"%s\" each need an entry of their own",
                             field_names[*out], field_names[field]);
        if (fields[field])
            *out = (enum farmlist_kind)field;
        found |= fields[field] != NULL;
    }
    if (!found)
        return farm_fail(err, FARM_ECONFIG, "\"host\" is missing, or else \"dir\" or \"dns\"");
    if (fields[FIELD_DIR] && fields[FIELD_PORT])
        return farm_fail(err, FARM_ECONFIG,
                         "\"dir\" takes no \"port\": each farm announces its own");
    return FARM_OK;
}

static enum farm_status read_address(json_t *const *fields, enum field field, struct address *out,
                                     struct farm_error *err)
{
    const char *host;
    uint64_t port;
    enum farm_status status = json_file_string(fields[field], &host, err);

    if (status != FARM_OK)
        return json_file_at(status, field_names[field], err);
    if (strchr(host, '/') && !strchr(host, ':'))
        return farm_fail(err, FARM_ECONFIG, "%s is not a host; for a folder, write {\"dir\": %s}",
                         quote(host).text, quote(host).text);
    status = address_parse(host, false, out, err);
    if (status != FARM_OK || !fields[FIELD_PORT])
        return status;

    status = json_file_count(fields[FIELD_PORT], 1, UINT16_MAX, &port, err);
    if (status != FARM_OK)
        return json_file_at(status, "port", err);
    if (address_names_port(host) && port != out->port)
        return farm_fail(err, FARM_ECONFIG, "\"port\" is %u, but \"%s\" is %s", (unsigned)port,
                         field_names[field], quote(host).text);
    out->port = (uint16_t)port;
    return FARM_OK;
}

static enum farm_status read_capacity(const json_t *value, size_t *out, struct farm_error *err)
{
    uint64_t capacity = FARMLIST_UNLIMITED;
    enum farm_status status =
        value ? json_file_count(value, 0, MAX_CAPACITY, &capacity, err) : FARM_OK;

    *out = (size_t)capacity;
    return json_file_at(status, "capacity", err);
}

static enum farm_status read_path(json_t *const *fields, enum field field, const char *file,
                                  char **out, struct farm_error *err)
{
    const char *path;
    enum farm_status status = json_file_string(fields[field], &path, err);

    if (status != FARM_OK)
        return json_file_at(status, field_names[field], err);
    char *joined = json_file_path(file, path);
    *out = joined ? farmlist_anchor_path(joined) : NULL;
    free(joined);
    return *out ? FARM_OK : farm_out_of_memory(err);
}

static enum farm_status check_pair(const char *host, const struct farmlist_entry *entry,
                                   struct farm_error *err)
{
    if (address_names_port(host) || entry->capacity <= MAX_PLAIN_PAIR ||
        entry->capacity > UINT16_MAX)
        return FARM_OK;
    return farm_fail(err, FARM_ECONFIG,
                     "%zu could be a port or a capacity; write {\"host\": %s, \"port\": %zu} or "
                     "{\"host\": %s, \"capacity\": %zu}",
                     entry->capacity, quote(host).text, entry->capacity, quote(host).text,
                     entry->capacity);
}

static enum farm_status read_entry(json_t *item, const char *file, struct farmlist_entry *entry,
                                   struct farm_error *err)
{
    json_t *fields[FIELD_COUNT] = {0};
    enum farm_status status = find_fields(item, fields, err);

    if (status == FARM_OK)
        status = read_kind(fields, &entry->kind, err);
    if (status == FARM_OK)
        status = entry->kind == FARMLIST_DIR
                     ? read_path(fields, FIELD_DIR, file, &entry->folder, err)
                     : read_address(fields, (enum field)entry->kind, &entry->address, err);
    if (status == FARM_OK)
        status = read_capacity(fields[FIELD_CAPACITY], &entry->capacity, err);
    if (status == FARM_OK && json_is_array(item))
        status = check_pair(json_string_value(fields[FIELD_HOST]), entry, err);
    if (status == FARM_OK && fields[FIELD_KEY_FILE])
        status = read_path(fields, FIELD_KEY_FILE, file, &entry->key_file, err);
    return status;
}

static void free_entry(struct farmlist_entry *entry)
{
    free(entry->folder);
    free(entry->key_file);
}

bool farmlist_same_place(const struct farmlist_entry *a, const struct farmlist_entry *b)
{
    return a->kind == b->kind &&
           (a->kind == FARMLIST_DIR ? strcmp(a->folder, b->folder) == 0
                                    : address_equal(&a->address, &b->address));
}

void farmlist_name_entry(const struct farmlist_entry *entry, char *out, size_t size)
{
    char address[ADDRESS_TEXT_SIZE];

    address_format(&entry->address, address);
    span_copy_text(span_of_text(entry->folder ? entry->folder : address), out, size);
}

static const struct farmlist_entry *find_twin(const struct farmlist *list,
                                              const struct farmlist_entry *entry)
{
    for (size_t i = 0; i < list->count; i++) {
        if (farmlist_same_place(&list->entries[i], entry))
            return &list->entries[i];
    }
    return NULL;
}

static enum farm_status check_twins(const struct farmlist_entry *a, const struct farmlist_entry *b,
                                    struct farm_error *err)
{
    char place[ADDRESS_TEXT_SIZE];
    bool same_key = strcmp(a->key_file ? a->key_file : "", b->key_file ? b->key_file : "") == 0;

    if (same_key && a->capacity == b->capacity)
        return FARM_OK;
    farmlist_name_entry(a, place, sizeof place);
    return farm_fail(err, FARM_ECONFIG, "%s is listed twice, with a different %s", place,
                     same_key ? "capacity" : "key_file");
}

static enum farm_status add_entry(struct farmlist *list, json_t *item, const char *file,
                                  struct farm_error *err)
{
    struct farmlist_entry entry = {0};
    enum farm_status status = read_entry(item, file, &entry, err);
    const struct farmlist_entry *twin = status == FARM_OK ? find_twin(list, &entry) : NULL;

    if (status != FARM_OK || twin) {
        status = twin ? check_twins(twin, &entry, err) : status;
        free_entry(&entry);
        return status;
    }
    list->entries[list->count++] = entry;
    if (entry.kind != FARMLIST_HOST && ++list->place_count > MAX_PLACES)
        return farm_fail(err, FARM_ECONFIG, "a list may have at most %d folders and DNS names",
                         MAX_PLACES);
    return FARM_OK;
}

static bool is_lone_entry(json_t *root)
{
    const char *key;
    json_t *value;

    json_object_foreach(root, key, value)
    {
        for (int field = FIELD_HOST; field <= FIELD_DNS; field++) {
            if (suggest_same(key, field_names[field]))
                return true;
        }
    }
    return false;
}

static enum farm_status read_top(struct farmlist *list, json_t *root, json_t **farms,
                                 struct farm_error *err)
{
    static const char *const names[] = {"farms", "growing"};
    json_t *values[2];
    struct json_scalar growing;
    enum farm_status status = json_file_fields(root, names, 2, values, err);

    if (status != FARM_OK)
        return status;
    *farms = values[0];
    if (!*farms)
        return farm_fail(err, FARM_ECONFIG, "\"farms\" is missing");
    if (!values[1])
        return FARM_OK;
    status = json_file_scalar(values[1], &growing, err);
    if (status == FARM_OK)
        status = units_parse_bool(growing.text, &list->growing, err);
    return json_file_at(status, "growing", err);
}

static enum farm_status find_farms(struct farmlist *list, json_t *root, json_t **farms,
                                   struct farm_error *err)
{
    *farms = root;
    enum farm_status status = json_is_object(root) ? read_top(list, root, farms, err) : FARM_OK;

    if (status != FARM_OK)
        return status;
    if (!json_is_array(*farms))
        return farm_fail(err, FARM_ECONFIG, "expected an array of farms in [ ], not %s",
                         json_file_kind(*farms));
    if (json_array_size(*farms) > FARMLIST_MAX_FARMS)
        return farm_fail(err, FARM_ECONFIG, "%zu farms are more than the limit of %d",
                         json_array_size(*farms), FARMLIST_MAX_FARMS);
    return FARM_OK;
}

static enum farm_status read_farms(struct farmlist *list, json_t *root, const char *file,
                                   struct farm_error *err)
{
    json_t *farms;
    enum farm_status status = find_farms(list, root, &farms, err);

    if (status != FARM_OK)
        return status;
    list->entries = calloc(json_array_size(farms) + 1, sizeof *list->entries);
    if (!list->entries)
        return farm_out_of_memory(err);
    for (size_t i = 0; status == FARM_OK && i < json_array_size(farms); i++) {
        char place[32];

        (void)snprintf(place, sizeof place, "farm %zu", i + 1);
        status = json_file_at(add_entry(list, json_array_get(farms, i), file, err), place, err);
    }
    return status;
}

/* Takes over `root`. */
static enum farm_status build(json_t *root, const char *file, struct farmlist **out,
                              struct farm_error *err)
{
    struct farmlist *list = calloc(1, sizeof *list);

    if (is_lone_entry(root))
        root = json_pack("[o]", root);
    enum farm_status status =
        list && root ? read_farms(list, root, file, err) : farm_out_of_memory(err);

    json_decref(root);
    if (status == FARM_OK)
        *out = list;
    else
        farmlist_free(list);
    return status;
}

static void advise_on_missing(const char *path, struct farm_error *err)
{
    error_set(err, err->status, "%s; end a folder that is yet to be made with /", err->message);
    if (!strchr(path, '/'))
        error_set(err, err->status, "%s, and for one farm write [%s]", err->message,
                  quote(path).text);
}

enum farm_status farmlist_load(const char *path, struct farmlist **out, struct farm_error *err)
{
    json_t *root;
    enum farm_status status = json_file_load(path, &root, err);

    *out = NULL;
    if (status == FARM_OK)
        status = build(root, path, out, err);
    else if (err && !strcasestr(path, ".json") && access(path, F_OK) != 0 && errno == ENOENT)
        advise_on_missing(path, err);
    return json_file_at(status, path, err);
}

enum farm_status farmlist_of_folder(const char *path, struct farmlist **out, struct farm_error *err)
{
    /* A path need not be UTF-8. */
    json_t *root = json_pack("[{so}]", "dir", json_string_nocheck(path));

    *out = NULL;
    return root ? build(root, NULL, out, err) : farm_out_of_memory(err);
}

/* The first farm makes the folder, and a trainer may be there before it. */
bool farmlist_is_text(const char *given)
{
    char first = given[strspn(given, " \t\r\n")];
    return first == '[' || first == '{';
}

enum farmlist_form farmlist_form_of(const char *given)
{
    const char *slash = strrchr(given, '/');
    struct stat found;

    if (farmlist_is_text(given))
        return FARMLIST_TEXT;
    bool is_folder = stat(given, &found) == 0 ? S_ISDIR(found.st_mode)
                                              : errno == ENOENT && slash && !strchr(slash, '.');
    return is_folder ? FARMLIST_FOLDER : FARMLIST_FILE;
}

enum farm_status farmlist_parse(const char *text, struct farmlist **out, struct farm_error *err)
{
    json_t *root;
    enum farm_status status = json_file_parse(span_of_text(text), &root, err);

    *out = NULL;
    if (status == FARM_OK)
        status = build(root, NULL, out, err);
    return json_file_at(status, "farm list", err);
}

void farmlist_free(struct farmlist *list)
{
    if (!list)
        return;
    for (size_t i = 0; i < list->count; i++)
        free_entry(&list->entries[i]);
    free(list->entries);
    free(list);
}
