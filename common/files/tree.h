/* Files below a folder, at paths that a peer has named. No link below the folder is ever followed,
 * since an env can make links there. All failures leave errno set. */
#ifndef COMMON_FILES_TREE_H
#define COMMON_FILES_TREE_H

#include <limits.h>
#include <sys/stat.h>

#include "common/base/buffer.h"

#define TREE_LONGEST_PATH 3000

/* Whether it is names between single slashes, of which none is "." or "..". */
bool tree_path_is_safe(struct span path);
/* Opens the folder that holds `path`, and gives the path's last name. With `create` it makes the
 * folders on the way. -1 on failure, as for a path that is not safe. */
int tree_open_parent(int root, struct span path, bool create, char name[NAME_MAX + 1]);
/* Opens a folder of the user's choice, following links. It makes what is missing, with `mode`. */
int tree_open_root(const char *path, mode_t mode);
/* Writes all of `bytes`. */
bool tree_write(int fd, struct span bytes);
/* Closes `fd` unless it is -1, and leaves errno as it was. */
void tree_close(int fd);

struct tree_entry {
    int parent;
    const char *name;
    struct span path;
    struct stat status;
};

typedef void tree_visitor(void *context, const struct tree_entry *entry);

/* Visits `name` in `parent` and all below it, each folder after its content. `path` is what to call
 * it, and may be empty. What vanishes meanwhile is passed over. False if anything else was. */
bool tree_walk(int parent, const char *name, struct span path, tree_visitor *visit, void *context);
/* Removes as much as it can of `name` and all below it. */
void tree_remove(int parent, const char *name);

#endif
