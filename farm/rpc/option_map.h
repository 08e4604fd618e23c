/* Checking a method's map of options. */
#ifndef FARM_RPC_OPTION_MAP_H
#define FARM_RPC_OPTION_MAP_H

#include "common/base/error.h"
#include "common/msgpack/reader.h"

#define OPTIONS_MAX 32

struct option_rule {
    const char *name;
    bool (*accepts)(struct span value);
    const char *takes; /* Completes "NAME takes ...". */
};

bool option_is_bool(struct span value);
bool option_is_count(struct span value);

/* Puts each option's value at its rule's index in `values`, which start empty. `options` is a map
 * or nil. Any option may be nil. */
FARM_MUST_CHECK enum farm_status options_sort(struct span options, const struct option_rule *rules,
                                              size_t count, struct span *values,
                                              struct farm_error *err);

#endif
