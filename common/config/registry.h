/* A registry: a shared folder in which each farm keeps one file. docs/configuration.md has the
 * format, which later releases must go on reading.
 *
 * A file's name is never used twice and its text never changes. Its farm touches it, which needs no
 * free space and leaves the folder's listing valid in every NFS client's cache. */
#ifndef COMMON_CONFIG_REGISTRY_H
#define COMMON_CONFIG_REGISTRY_H

#include <limits.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/config/address.h"

#define REGISTRY_SUFFIX ".farm"
#define REGISTRY_SHORTEST_LIFE 1000
#define REGISTRY_LONGEST_LIFE 600000
/* How many times a farm touches its entry within the entry's life. */
#define REGISTRY_TOUCHES 6

struct registry_entry {
    struct address address;
    mono_ms life;                    /* Untouched for this long, it is a dead farm's. */
    char only_on[HOST_NAME_MAX + 1]; /* The one host that can reach the address. Or empty. */
};

/* Makes the folder, and those above it, if need be. Fails unless files can be made there. */
FARM_MUST_CHECK enum farm_status registry_prepare(const char *folder, struct farm_error *err);
/* Writes the entry atomically, so that no reader sees a part of it. */
FARM_MUST_CHECK enum farm_status registry_write(const char *folder, const char *name,
                                                const struct registry_entry *entry,
                                                struct farm_error *err);
FARM_MUST_CHECK enum farm_status registry_parse(struct span text, struct registry_entry *out,
                                                struct farm_error *err);
/* `*stamp` differs once the file has been touched. FARM_ESTALE if the file is gone. */
FARM_MUST_CHECK enum farm_status registry_read(const char *folder, const char *name,
                                               struct registry_entry *out, uint64_t *stamp,
                                               struct farm_error *err);
bool registry_touch(const char *folder, const char *name);
/* True if the file is gone. */
bool registry_remove(const char *folder, const char *name);

#endif
