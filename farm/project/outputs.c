#include "farm/project/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/msgpack/writer.h"
#include "farm/project/project_copy.h"

struct listing {
    struct buffer *out;
    size_t count;
};

/* An empty path stands for the tree itself. */
static int open_parent(const char *tree, struct span path, char name[NAME_MAX + 1])
{
    int root = open(tree, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    span_copy_text(span_of_text("."), name, NAME_MAX + 1);
    if (root < 0 || !path.size)
        return root;
    int parent = tree_open_parent(root, path, false, name);
    tree_close(root);
    return parent;
}

static bool means_absent(int cause)
{
    return cause == ENOENT || cause == ENOTDIR || cause == ELOOP;
}

static enum farm_status cannot_read(const char *tree, struct span path, struct farm_error *err)
{
    return farm_fail(err, FARM_ESYSTEM, "cannot read %s/%.*s: %s", tree, (int)path.size,
                     path.size ? (const char *)path.data : "", error_text(errno));
}

static void list_if_output(void *context, const struct tree_entry *entry)
{
    struct listing *listing = context;

    if (!project_copy_is_output(entry))
        return;
    listing->count++;
    pack_array(listing->out, 2);
    pack_bin(listing->out, entry->path.data, entry->path.size);
    pack_uint(listing->out, (uint64_t)entry->status.st_size);
}

enum farm_status outputs_list(const char *tree, struct span path, struct buffer *out,
                              struct farm_error *err)
{
    struct listing listing = {.out = out};
    char name[NAME_MAX + 1];
    size_t mark = pack_array_open(out);
    int parent = open_parent(tree, path, name);
    bool whole =
        parent < 0 ? means_absent(errno) : tree_walk(parent, name, path, list_if_output, &listing);

    tree_close(parent);
    if (!whole)
        return cannot_read(tree, path, err);
    pack_array_close(out, mark, listing.count);
    return FARM_OK;
}

enum farm_status outputs_read(const char *tree, struct span path, uint64_t offset, size_t size,
                              struct buffer *out, struct farm_error *err)
{
    uint8_t *bytes = must_allocate(size + 1, 1);
    char name[NAME_MAX + 1];
    int parent = open_parent(tree, path, name);
    /* Opening a named pipe would otherwise wait for a writer. */
    int fd = parent < 0 ? -1 : openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : pread(fd, bytes, size, (off_t)offset);
    enum farm_status status =
        got >= 0 || means_absent(errno) ? FARM_OK : cannot_read(tree, path, err);

    pack_bin(out, bytes, got > 0 ? (size_t)got : 0);
    tree_close(fd);
    tree_close(parent);
    free(bytes);
    return status;
}
