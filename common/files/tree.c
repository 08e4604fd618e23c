#include "common/files/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* Each level of a walk holds a descriptor and a stack frame. */
#define DEEPEST 128

static bool is_dots(struct span name)
{
    return span_is(name, ".") || span_is(name, "..");
}

/* Takes the first name off `*path`, with the slash after it. */
static struct span shift_name(struct span *path)
{
    const uint8_t *slash = memchr(path->data, '/', path->size);
    struct span name = {path->data, slash ? (size_t)(slash - path->data) : path->size};
    size_t taken = name.size + (slash != NULL);

    *path = (struct span){path->data + taken, path->size - taken};
    return name;
}

bool tree_path_is_safe(struct span path)
{
    if (!path.size || path.size > TREE_LONGEST_PATH || memchr(path.data, 0, path.size) ||
        path.data[path.size - 1] == '/')
        return false;
    for (int depth = 1; path.size; depth++) {
        struct span name = shift_name(&path);
        if (!name.size || name.size > NAME_MAX || is_dots(name) || depth >= DEEPEST)
            return false;
    }
    return true;
}

void tree_close(int fd)
{
    int cause = errno;

    if (fd >= 0)
        close(fd);
    errno = cause;
}

static int open_folder(int parent, const char *name, bool create)
{
    int fd = openat(parent, name, FOLDER_FLAGS);

    if (fd < 0 && errno == ENOENT && create &&
        (mkdirat(parent, name, 0777) == 0 || errno == EEXIST))
        return openat(parent, name, FOLDER_FLAGS);
    return fd;
}

int tree_open_parent(int root, struct span path, bool create, char name[NAME_MAX + 1])
{
    errno = EINVAL;
    int folder = tree_path_is_safe(path) ? fcntl(root, F_DUPFD_CLOEXEC, 0) : -1;

    while (folder >= 0) {
        span_copy_text(shift_name(&path), name, NAME_MAX + 1);
        if (!path.size)
            break;
        int inner = open_folder(folder, name, create);
        tree_close(folder);
        folder = inner;
    }
    return folder;
}

int tree_open_root(const char *path, mode_t mode)
{
    char start[PATH_MAX];
    size_t size = strlen(path);

    for (size_t end = 1; end <= size && size < sizeof start; end++) {
        if (path[end] != '/' && path[end])
            continue;
        span_copy_text((struct span){(const uint8_t *)path, end}, start, sizeof start);
        if (access(start, F_OK) != 0 && mkdir(start, mode) != 0 && errno != EEXIST)
            return -1;
    }
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool tree_write(int fd, struct span bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(fd, bytes.data + done, bytes.size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

struct walk {
    tree_visitor *visit;
    void *context;
    struct buffer path;
    int depth;
    int failure; /* An errno, or 0. */
};

static void note_failure(struct walk *walk, int cause)
{
    if (cause != ENOENT)
        walk->failure = cause;
}

static void walk_entry(struct walk *walk, int parent, const char *name);

// NOLINTNEXTLINE(misc-no-recursion): DEEPEST bounds it.
static void walk_content(struct walk *walk, int parent, const char *name)
{
    errno = ENAMETOOLONG;
    int fd = walk->depth < DEEPEST ? openat(parent, name, FOLDER_FLAGS) : -1;
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    size_t mark = walk->path.size;

    if (!folder) {
        note_failure(walk, errno);
        tree_close(fd);
        return;
    }
    walk->depth++;
    for (const struct dirent *item; (item = readdir(folder));) {
        if (is_dots(span_of_text(item->d_name)))
            continue;
        buffer_printf(&walk->path, "%s%s", mark ? "/" : "", item->d_name);
        walk_entry(walk, fd, item->d_name);
        walk->path.size = mark;
    }
    walk->depth--;
    closedir(folder);
}

// NOLINTNEXTLINE(misc-no-recursion): DEEPEST bounds it.
static void walk_entry(struct walk *walk, int parent, const char *name)
{
    struct tree_entry entry = {.parent = parent, .name = name};

    if (walk->path.failed || fstatat(parent, name, &entry.status, AT_SYMLINK_NOFOLLOW) != 0) {
        note_failure(walk, walk->path.failed ? ENOMEM : errno);
        return;
    }
    if (S_ISDIR(entry.status.st_mode))
        walk_content(walk, parent, name);
    entry.path = buffer_span(&walk->path);
    walk->visit(walk->context, &entry);
}

bool tree_walk(int parent, const char *name, struct span path, tree_visitor *visit, void *context)
{
    struct walk walk = {.visit = visit, .context = context};

    buffer_assign(&walk.path, path);
    walk_entry(&walk, parent, name);
    buffer_free(&walk.path);
    errno = walk.failure;
    return !walk.failure;
}

static void remove_entry(void *context, const struct tree_entry *entry)
{
    (void)context;
    unlinkat(entry->parent, entry->name, S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0);
}

void tree_remove(int parent, const char *name)
{
    tree_walk(parent, name, (struct span){NULL, 0}, remove_entry, NULL);
}
