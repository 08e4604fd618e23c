/* What people type: JSON, farm lists, config files, quantities and addresses. The first byte
 * says which. These are only parsed: no name is looked up, and no file that they name is opened. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/config/json_file.h"
#include "common/config/json_to_msgpack.h"
#include "common/config/registry.h"
#include "common/config/units.h"
#include "farm/config/config.h"
#include "farmer/discovery/farmlist.h"
#include "tests/fuzz/fuzz.h"

/* The path of a file in memory that holds `content`. */
static char *as_file(struct span content)
{
    static char path[32];
    static int fd = -1;

    if (fd < 0) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    INVARIANT(pwrite(fd, content.data, content.size, 0) == (ssize_t)content.size &&
              ftruncate(fd, (off_t)content.size) == 0);
    return path;
}

static void check_address(const struct address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    struct address again;

    address_format(address, text);
    INVARIANT(address_parse(text, true, &again, NULL) == FARM_OK);
    INVARIANT(again.port == address->port && strcmp(again.host, address->host) == 0);
}

/* Whatever is JSON to jansson, and to us, means the same to both. */
static void read_json(struct span input, const char *text)
{
    json_t *strict = json_loadb((const char *)input.data, input.size, 0, NULL);
    struct buffer packed = {0};
    struct farm_error err;
    json_t *ours;

    if (accepted(json_file_parse(input, &ours, &err), &err)) {
        INVARIANT(!strict || json_equal(ours, strict));
        json_decref(ours);
    }
    if (accepted(json_to_msgpack(text, "options", &packed, &err), &err))
        INVARIANT(is_one_value(buffer_span(&packed)));
    json_decref(strict);
    buffer_free(&packed);
}

static void read_list(struct span input)
{
    struct farmlist *list;
    struct farm_error err;

    if (!accepted(farmlist_load(as_file(input), &list, &err), &err))
        return;
    for (size_t i = 0; i < list->count; i++) {
        const struct farmlist_entry *entry = &list->entries[i];
        INVARIANT(entry->kind == FARMLIST_DIR ? entry->folder[0] == '/' : entry->address.port != 0);
        if (entry->kind != FARMLIST_DIR)
            check_address(&entry->address);
    }
    farmlist_free(list);
}

static void read_registry_entry(struct span input)
{
    struct registry_entry entry;
    struct farm_error err;

    if (!accepted(registry_parse(input, &entry, &err), &err))
        return;
    INVARIANT(entry.address.port && entry.life > 0 && entry.life <= REGISTRY_LONGEST_LIFE);
    check_address(&entry.address);
}

static void read_config(struct span input)
{
    char *const words[] = {"--config", as_file(input)};
    struct config *config;
    struct farm_error err;

    if (!accepted(config_load(2, words, &config, &err), &err))
        return;
    INVARIANT(config->source_count && config->lease_ttl > 0 && config->lease_ttl <= NEVER);
    INVARIANT(config->capacity >= 1 && config->capacity <= MAX_FARM_CAPACITY);
    check_address(&config->listen);
    config_free(config);
}

static void read_word(const char *text)
{
    struct address address;
    struct farm_error err;
    uint64_t number;
    mono_ms length;
    bool truth;

    if (accepted(units_parse_duration(text, &length, &err), &err))
        INVARIANT(length >= 0 && length <= NEVER);
    if (accepted(units_parse_count(text, 3, 1000, &number, &err), &err))
        INVARIANT(number >= 3 && number <= 1000);
    accepted(units_parse_size(text, &number, &err), &err);
    accepted(units_parse_bool(text, &truth, &err), &err);
    if (accepted(address_parse(text, true, &address, &err), &err)) {
        INVARIANT(address_names_port(text) || address.port == DEFAULT_PORT);
        check_address(&address);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct span input = {data + 1, size - 1};
    char *text = strndup((const char *)input.data, input.size);

    INVARIANT(text);
    if (data[0] % 5 == 0)
        read_json(input, text);
    else if (data[0] % 5 == 1)
        read_list(input);
    else if (data[0] % 5 == 2)
        read_config(input);
    else if (data[0] % 5 == 4)
        read_registry_entry(input);
    else
        read_word(text);
    free(text);
    return 0;
}
