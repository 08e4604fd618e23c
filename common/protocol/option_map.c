#include "common/protocol/option_map.h"

#include "common/base/quote.h"
#include "common/config/suggest.h"
#include "common/config/units.h"
#include "common/msgpack/writer.h"

static bool is_bool(struct span value)
{
    return wire_type_of(value) == WIRE_BOOL;
}

static enum farm_status parse_bool(const char *text, struct buffer *out, struct farm_error *err)
{
    bool truth = false;
    enum farm_status status = units_parse_bool(text, &truth, err);

    pack_bool(out, truth);
    return status;
}

static bool is_count(struct span value)
{
    return wire_type_of(value) == WIRE_UINT;
}

static enum farm_status parse_count(const char *text, struct buffer *out, struct farm_error *err)
{
    uint64_t count = 0;
    enum farm_status status = units_parse_count(text, 0, INT64_MAX, &count, err);

    pack_uint(out, count);
    return status;
}

static enum farm_status parse_size(const char *text, struct buffer *out, struct farm_error *err)
{
    uint64_t size = 0;
    enum farm_status status = units_parse_size(text, &size, err);

    pack_uint(out, size);
    return status;
}

const struct option_kind option_kind_bool = {is_bool, "true or false", parse_bool};
const struct option_kind option_kind_count = {is_count, "a whole number", parse_count};
const struct option_kind option_kind_size = {is_count, "a whole number of bytes", parse_size};

enum farm_status option_find(struct span name, const struct option_spec *specs, size_t count,
                             unsigned excluded, size_t *index, struct farm_error *err)
{
    const char *names[MAX_OPTIONS];
    size_t name_count = 0;
    char typed[QUOTE_MAX_BYTES];

    INVARIANT(count <= MAX_OPTIONS);
    for (*index = 0; *index < count; ++*index) {
        if (specs[*index].flags & excluded)
            continue;
        if (span_is(name, specs[*index].name))
            return FARM_OK;
        names[name_count++] = specs[*index].name;
    }
    span_copy_text(name, typed, sizeof typed);
    suggest_unknown(typed, "option", names, name_count, NULL, err);
    return FARM_EINVAL;
}

enum farm_status option_map_read(struct span map, const struct option_spec *specs, size_t count,
                                 struct span *values, struct farm_error *err)
{
    struct reader reader = reader_of(map);
    size_t pairs = read_map(&reader);

    if (reader.failed && !wire_is_nil(map))
        return farm_fail(err, FARM_EINVAL, "the options must be a map");
    while (pairs--) {
        struct span name = wire_text(read_value(&reader));
        struct span value = read_value(&reader);
        size_t index;

        if (option_find(name, specs, count, OPTION_CLIENT_ONLY, &index, err) != FARM_OK)
            return FARM_EINVAL;
        const struct option_spec *spec = &specs[index];
        if (values[index].size)
            return farm_fail(err, FARM_EINVAL, "%s is given twice", spec->name);
        if (!wire_is_nil(value) && !spec->kind->accepts(value))
            return farm_fail(err, FARM_EINVAL, "%s takes %s", spec->name, spec->kind->takes);
        values[index] = value;
    }
    return FARM_OK;
}
