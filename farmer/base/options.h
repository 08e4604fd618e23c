/* Reading arrays of struct farmer_option by a table. */
#ifndef FARMER_BASE_OPTIONS_H
#define FARMER_BASE_OPTIONS_H

#include "common/base/error.h"

/* `field` is the target plus the rule's offset. */
typedef enum farm_status option_reader(const char *text, void *field, struct farm_error *err);

struct option_rule {
    const char *name;
    option_reader *read;
    size_t offset;
};

/* FARM_EINVAL names the option and what is wrong with it. */
FARM_MUST_CHECK enum farm_status options_read(const struct farmer_option *options,
                                              const struct option_rule *rules, size_t rule_count,
                                              void *target, struct farm_error *err);

option_reader option_text;     /* const char *, borrowed */
option_reader option_duration; /* mono_ms, above 0 */
option_reader option_count;    /* uint64_t */
option_reader option_size;     /* uint64_t */
option_reader option_bool;     /* bool */

#endif
