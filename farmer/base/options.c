#include "farmer/base/options.h"

#include <string.h>

#include "common/config/suggest.h"
#include "common/config/units.h"

#define MAX_RULES 32

static enum farm_status unknown_option(const char *name, const struct option_rule *rules,
                                       size_t rule_count, struct farm_error *err)
{
    const char *names[MAX_RULES];

    INVARIANT(rule_count <= MAX_RULES);
    for (size_t i = 0; i < rule_count; i++)
        names[i] = rules[i].name;
    return suggest_unknown(name, "option", names, rule_count, NULL, err);
}

enum farm_status options_read(const struct farmer_option *options, const struct option_rule *rules,
                              size_t rule_count, void *target, struct farm_error *err)
{
    for (; options && options->name; options++) {
        size_t i = 0;
        while (i < rule_count && strcmp(rules[i].name, options->name) != 0)
            i++;
        if (i == rule_count)
            return unknown_option(options->name, rules, rule_count, err);
        if (options->value &&
            rules[i].read(options->value, (char *)target + rules[i].offset, err) != FARM_OK) {
            error_prefix(err, "%s", options->name);
            return FARM_EINVAL;
        }
    }
    return FARM_OK;
}

enum farm_status option_text(const char *text, void *field, struct farm_error *err)
{
    (void)err;
    *(const char **)field = text;
    return FARM_OK;
}

enum farm_status option_duration(const char *text, void *field, struct farm_error *err)
{
    enum farm_status status = units_parse_duration(text, field, err);
    if (status == FARM_OK && *(mono_ms *)field == 0)
        return farm_fail(err, FARM_EINVAL, "it must be above 0");
    return status;
}

enum farm_status option_count(const char *text, void *field, struct farm_error *err)
{
    return units_parse_count(text, 0, INT64_MAX, field, err);
}

enum farm_status option_size(const char *text, void *field, struct farm_error *err)
{
    return units_parse_size(text, field, err);
}

enum farm_status option_bool(const char *text, void *field, struct farm_error *err)
{
    return units_parse_bool(text, field, err);
}
