#include "farm/rpc/option_map.h"

#include "common/config/suggest.h"

bool option_is_bool(struct span value)
{
    return wire_type_of(value) == WIRE_BOOL;
}

bool option_is_count(struct span value)
{
    return wire_type_of(value) == WIRE_UINT;
}

static enum farm_status unknown_option(struct span name, const struct option_rule *rules,
                                       size_t count, struct farm_error *err)
{
    const char *names[OPTIONS_MAX];
    char typed[64];

    INVARIANT(count <= OPTIONS_MAX);
    for (size_t i = 0; i < count; i++)
        names[i] = rules[i].name;
    span_copy_text(name, typed, sizeof typed);
    const char *nearest = suggest_nearest(typed, names, count);
    return farm_fail(err, FARM_EINVAL, "there is no option \"%s\"%s%s", typed,
                     nearest ? "; the nearest is " : "", nearest ? nearest : "");
}

enum farm_status options_sort(struct span options, const struct option_rule *rules, size_t count,
                              struct span *values, struct farm_error *err)
{
    struct reader reader = reader_of(options);
    size_t pairs = read_map(&reader);

    if (reader.failed && !wire_is_nil(options))
        return farm_fail(err, FARM_EINVAL, "the options must be a map");
    while (pairs--) {
        struct span name = wire_text(read_value(&reader));
        struct span value = read_value(&reader);
        size_t option = 0;
        while (option < count && !span_is(name, rules[option].name))
            option++;
        if (option == count)
            return unknown_option(name, rules, count, err);
        if (values[option].size)
            return farm_fail(err, FARM_EINVAL, "%s is given twice", rules[option].name);
        if (!wire_is_nil(value) && !rules[option].accepts(value))
            return farm_fail(err, FARM_EINVAL, "%s takes %s", rules[option].name,
                             rules[option].takes);
        values[option] = value;
    }
    return FARM_OK;
}
