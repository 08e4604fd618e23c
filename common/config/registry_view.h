/* What one process has seen of a registry, and which of its farms it takes for dead.
 *
 * A file's times are only ever compared with what they were before, so no other host's clock
 * matters. An entry is dead when several looks in a row, spread over its life by our own clock,
 * find it untouched. An outage of the file system thus counts as one look, however long it lasts.
 */
#ifndef COMMON_CONFIG_REGISTRY_VIEW_H
#define COMMON_CONFIG_REGISTRY_VIEW_H

#include "common/config/registry.h"

struct registry_file {
    char name[NAME_MAX + 1];
    struct registry_entry entry; /* Its life is 0 if it has never been read. */
    uint64_t stamp;
    mono_ms next_look;
    unsigned quiet_looks;
};

struct registry_view {
    const char *folder;
    /* It follows at most `most` entries: those whose names come next after `after`, going round. */
    const char *after;
    size_t most;

    struct registry_file *files; /* In order of name. */
    size_t count;
    bool overflows;
    struct farm_error
        unreadable; /* Why a file was not understood. It is set if any of `files` is unreadable. */
};

/* Lists the folder, looks at the entries that are due, and removes dead ones where it may. A
 * failure leaves the view as it was. It is FARM_ESTALE if the view is empty and there is no such
 * folder.
 */
FARM_MUST_CHECK enum farm_status registry_view_update(struct registry_view *view, mono_ms now,
                                                      struct farm_error *err);
void registry_view_free(struct registry_view *view);

bool registry_file_is_live(const struct registry_file *file);
/* True if the file has never been understood. Such a file is never removed. */
bool registry_file_is_unreadable(const struct registry_file *file);

#endif
