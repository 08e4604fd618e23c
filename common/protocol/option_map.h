/* Maps of options, as methods take them, checked against a table. */
#ifndef COMMON_PROTOCOL_OPTION_MAP_H
#define COMMON_PROTOCOL_OPTION_MAP_H

#include "common/base/error.h"
#include "common/msgpack/reader.h"

#define MAX_OPTIONS 32 /* Rows in one table. */

/* A kind of value, such as a count or a duration. */
struct option_kind {
    /* Whether a packed value that a peer sent is of this kind. It is never given nil. */
    bool (*accepts)(struct span value);
    const char *takes; /* Completes the message "NAME takes ...". */
    /* Appends the packed value that a user's text stands for. NULL if users never write one. */
    enum farm_status (*parse)(const char *text, struct buffer *out, struct farm_error *err);
};

extern const struct option_kind option_kind_bool, option_kind_count, option_kind_size;

/* By default a user may set an option, and the client sends it to the farm. */
enum option_flag {
    OPTION_CLIENT_ONLY = 1 << 0, /* It is never sent, and a farm refuses it. */
    OPTION_WIRE_ONLY = 1 << 1,   /* The library's users cannot set it. */
    OPTION_REUSE_KEY = 1 << 2,   /* A warm env is reused only for a request with an equal value. */
};

struct option_spec {
    const char *name;
    const struct option_kind *kind;
    unsigned flags;
};

/* Finds the row called `name` among those that have none of the flags in `excluded`. Otherwise
 * FARM_EINVAL, with a message that suggests the nearest. */
FARM_MUST_CHECK enum farm_status option_find(struct span name, const struct option_spec *specs,
                                             size_t count, unsigned excluded, size_t *index,
                                             struct farm_error *err);
/* Checks a peer's `map`, which may be nil, and points `values[i]` at the value for `specs[i]`. The
 * values must start empty, and those that the map lacks stay so. Any option may be nil. */
FARM_MUST_CHECK enum farm_status option_map_read(struct span map, const struct option_spec *specs,
                                                 size_t count, struct span *values,
                                                 struct farm_error *err);

#endif
