/* The rules about paths that a confined worker is held to. A list of them is a series of one byte
 * for the rule, a path without symbolic links, and a NUL. A rule covers all beneath its path. */
#ifndef COMMON_CONFIG_PATH_RULES_H
#define COMMON_CONFIG_PATH_RULES_H

#include "common/base/buffer.h"

enum path_rule {
    PATH_LIST = 'l',   /* Folders can be listed, and files cannot be opened. */
    PATH_READ = 'r',   /* Files can also be read and executed. */
    PATH_WRITE = 'w',  /* Anything can be done. */
    PATH_HIDE = 'h',   /* Files cannot be opened, whatever the three rules above say. */
    PATH_SCRATCH = 's' /* The worker makes this folder, and can do anything in it. */
};

struct path_entry {
    enum path_rule rule;
    const char *path;
};

static inline void paths_append(struct buffer *list, enum path_rule rule, const char *path)
{
    buffer_append(list, &(char){(char)rule}, 1);
    buffer_append(list, path, strlen(path) + 1);
}

/* Takes the first entry off `*rest`. False if there is none. */
static inline bool paths_next(struct span *rest, struct path_entry *entry)
{
    if (!rest->data || !rest->size)
        return false;
    *entry = (struct path_entry){(enum path_rule)rest->data[0], (const char *)rest->data + 1};
    size_t size = strlen(entry->path) + 2;
    *rest = (struct span){rest->data + size, rest->size - size};
    return true;
}

/* Whether `path` is `folder` or lies beneath it. */
static inline bool path_is_within(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);

    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

/* Whether an entry with this rule has `path` within it. */
static inline bool paths_cover(struct span list, enum path_rule rule, const char *path)
{
    for (struct path_entry entry; paths_next(&list, &entry);) {
        if (entry.rule == rule && path_is_within(path, entry.path))
            return true;
    }
    return false;
}

/* The path of an entry with this rule that is within `folder`, or NULL. */
static inline const char *paths_find_within(struct span list, enum path_rule rule,
                                            const char *folder)
{
    for (struct path_entry entry; paths_next(&list, &entry);) {
        if (entry.rule == rule && path_is_within(entry.path, folder))
            return entry.path;
    }
    return NULL;
}

#endif
