#include "farmer/farmlist.h"

#include <stdio.h>

#include "common/json_file.h"
#include "common/quote.h"

#define MAX_FARMS 4096
#define MAX_CAPACITY 1000000000
/* In ["host", N] without a port, a larger N is more likely a port than a capacity. */
#define MAX_PLAIN_PAIR 1024

enum field { FIELD_HOST, FIELD_PORT, FIELD_CAPACITY, FIELD_KEY_FILE, FIELD_COUNT };
static const char *const field_names[FIELD_COUNT] = {"host", "port", "capacity", "key_file"};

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

static enum farm_status read_address(json_t *const *fields, struct address *out,
                                     struct farm_error *err)
{
    const char *host;
    uint64_t port;

    if (!fields[FIELD_HOST])
        return farm_fail(err, FARM_ECONFIG, "\"host\" is missing");
    enum farm_status status = json_file_string(fields[FIELD_HOST], &host, err);
    if (status != FARM_OK)
        return json_file_at(status, "host", err);
    status = address_parse(host, false, out, err);
    if (status != FARM_OK || !fields[FIELD_PORT])
        return status;

    status = json_file_count(fields[FIELD_PORT], 1, UINT16_MAX, &port, err);
    if (status != FARM_OK)
        return json_file_at(status, "port", err);
    if (address_names_port(host) && port != out->port)
        return farm_fail(err, FARM_ECONFIG, "\"port\" is %u, but \"host\" is %s", (unsigned)port,
                         quote(host).text);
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

static enum farm_status read_key_file(const json_t *value, const char *file, char **out,
                                      struct farm_error *err)
{
    const char *path;
    enum farm_status status = json_file_string(value, &path, err);

    if (status != FARM_OK)
        return json_file_at(status, "key_file", err);
    *out = json_file_path(file, path);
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

/* A failure leaves nothing to free. */
static enum farm_status read_entry(json_t *item, const char *file, struct farmlist_entry *entry,
                                   struct farm_error *err)
{
    json_t *fields[FIELD_COUNT] = {0};
    enum farm_status status = find_fields(item, fields, err);

    if (status == FARM_OK)
        status = read_address(fields, &entry->address, err);
    if (status == FARM_OK)
        status = read_capacity(fields[FIELD_CAPACITY], &entry->capacity, err);
    if (status == FARM_OK && json_is_array(item))
        status = check_pair(json_string_value(fields[FIELD_HOST]), entry, err);
    if (status == FARM_OK && fields[FIELD_KEY_FILE])
        status = read_key_file(fields[FIELD_KEY_FILE], file, &entry->key_file, err);
    return status;
}

static const struct farmlist_entry *find_twin(const struct farmlist *list,
                                              const struct address *address)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct address *other = &list->entries[i].address;
        if (other->port == address->port && strcmp(other->host, address->host) == 0)
            return &list->entries[i];
    }
    return NULL;
}

static enum farm_status check_twins(const struct farmlist_entry *a, const struct farmlist_entry *b,
                                    struct farm_error *err)
{
    char address[ADDRESS_TEXT_SIZE];
    bool same_key = strcmp(a->key_file ? a->key_file : "", b->key_file ? b->key_file : "") == 0;

    if (same_key && a->capacity == b->capacity)
        return FARM_OK;
    address_format(&a->address, address);
    return farm_fail(err, FARM_ECONFIG, "%s is listed twice, with a different %s", address,
                     same_key ? "capacity" : "key_file");
}

static enum farm_status add_entry(struct farmlist *list, json_t *item, const char *file,
                                  struct farm_error *err)
{
    struct farmlist_entry entry = {0};
    enum farm_status status = read_entry(item, file, &entry, err);

    if (status != FARM_OK)
        return status;
    const struct farmlist_entry *twin = find_twin(list, &entry.address);
    if (!twin) {
        list->entries[list->count++] = entry;
        return FARM_OK;
    }
    status = check_twins(twin, &entry, err);
    free(entry.key_file);
    return status;
}

static enum farm_status find_farms(json_t *root, json_t **farms, struct farm_error *err)
{
    static const char *const names[] = {"farms"};

    *farms = root;
    if (json_is_object(root)) {
        enum farm_status status = json_file_fields(root, names, 1, farms, err);
        if (status != FARM_OK)
            return status;
        if (!*farms)
            return farm_fail(err, FARM_ECONFIG, "\"farms\" is missing");
    }
    if (!json_is_array(*farms))
        return farm_fail(err, FARM_ECONFIG, "expected an array of farms in [ ], not %s",
                         json_file_kind(*farms));
    if (json_array_size(*farms) > MAX_FARMS)
        return farm_fail(err, FARM_ECONFIG, "%zu farms are more than the limit of %d",
                         json_array_size(*farms), MAX_FARMS);
    return FARM_OK;
}

static enum farm_status read_farms(struct farmlist *list, json_t *root, const char *file,
                                   struct farm_error *err)
{
    json_t *farms;
    enum farm_status status = find_farms(root, &farms, err);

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
    enum farm_status status = list ? read_farms(list, root, file, err) : farm_out_of_memory(err);

    json_decref(root);
    if (status == FARM_OK)
        *out = list;
    else
        farmlist_free(list);
    return status;
}

enum farm_status farmlist_load(const char *path, struct farmlist **out, struct farm_error *err)
{
    json_t *root;
    enum farm_status status = json_file_load(path, &root, err);

    *out = NULL;
    if (status == FARM_OK)
        status = build(root, path, out, err);
    return json_file_at(status, path, err);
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
        free(list->entries[i].key_file);
    free(list->entries);
    free(list);
}
