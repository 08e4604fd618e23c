/* The farm list, as read from its file. */
#ifndef FARMER_FARMLIST_H
#define FARMER_FARMLIST_H

#include "common/address.h"

#define FARMLIST_UNLIMITED SIZE_MAX

struct farmlist_entry {
    struct address address;
    size_t capacity; /* The most that this farmer takes from the farm. 0 takes none. */
    char *key_file;  /* Or NULL. A relative path is already joined to the list's folder. */
};

/* No two entries have one address. It may be empty. */
struct farmlist {
    struct farmlist_entry *entries;
    size_t count;
};

/* Failures are FARM_ECONFIG, and name file, place and cause. */
FARM_MUST_CHECK enum farm_status farmlist_load(const char *path, struct farmlist **out,
                                               struct farm_error *err);
FARM_MUST_CHECK enum farm_status farmlist_parse(const char *text, struct farmlist **out,
                                                struct farm_error *err);
void farmlist_free(struct farmlist *list);

#endif
