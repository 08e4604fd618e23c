#include "farm/project/project_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* A shipped file is dated to a moment in 2001 or 2002 that follows from its path. So it shows that
 * no env has written to it, and a copy that an env makes elsewhere does not pass for it. */
static time_t shipped_date(struct span path)
{
    return 1000000000 + (time_t)(span_hash(path, 0) >> 40) * 2;
}

bool project_copy_is_output(const struct tree_entry *entry)
{
    static const char bytecode[] = "/__pycache__/";

    return S_ISREG(entry->status.st_mode) && entry->status.st_mtime != shipped_date(entry->path) &&
           !memmem(entry->path.data, entry->path.size, bytecode, sizeof bytecode - 1);
}

static enum farm_status cannot_store(const struct project_copy *copy, struct farm_error *err)
{
    return farm_fail(err, FARM_ECONFIG,
                     "cannot store the project in %s: %s. Make room there, or give the farm "
                     "another --cache-dir",
                     copy->cache_path, error_text(errno));
}

static int create_file(const struct project_copy *copy, const char *name, mode_t mode)
{
    unlinkat(copy->run, name, 0);
    return openat(copy->run, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

/* A run that is opened again keeps what its envs wrote, even over a shipped file. */
static bool move_into_tree(const struct project_copy *copy, struct span path)
{
    const struct timespec dates[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = shipped_date(path)}};
    char name[NAME_MAX + 1];
    struct tree_entry there = {.path = path};
    int parent = tree_open_parent(copy->tree, path, true, name);

    if (parent < 0)
        return false;
    bool done = (fstatat(parent, name, &there.status, AT_SYMLINK_NOFOLLOW) == 0 &&
                 project_copy_is_output(&there)) ||
                (utimensat(copy->run, RUN_COPY, dates, 0) == 0 &&
                 renameat(copy->run, RUN_COPY, parent, name) == 0);
    tree_close(parent);
    return done;
}

enum placing { PLACED, NOT_CACHED, FAILED };

/* The content is verified each time, so a cached file that has been damaged is asked for again. */
static enum placing place(const struct project_copy *copy, const struct manifest_file *file)
{
    int from = openat(copy->cache.files, file->hash.text, O_RDONLY | O_CLOEXEC);
    struct id hash;

    if (from < 0)
        return errno == ENOENT ? NOT_CACHED : FAILED;
    int to = create_file(copy, RUN_COPY, file->executable ? 0755 : 0644);
    bool copied = to >= 0 && manifest_hash_file(from, to, &hash);
    tree_close(from);
    if (to < 0 || close(to) != 0 || !copied)
        return FAILED;
    if (strcmp(hash.text, file->hash.text) == 0)
        return move_into_tree(copy, file->path) ? PLACED : FAILED;
    return unlinkat(copy->cache.files, file->hash.text, 0) == 0 || errno == ENOENT ? NOT_CACHED
                                                                                   : FAILED;
}

static bool is_in_piece(const struct project_copy *copy, const struct id *hash)
{
    for (size_t i = 0; i < copy->part_count; i++) {
        if (strcmp(copy->manifest.files[copy->parts[i].file].hash.text, hash->text) == 0)
            return true;
    }
    return false;
}

/* Only its first part can continue a file, and only its last can leave one unfinished. */
static void choose_piece(struct project_copy *copy)
{
    copy->part_count = copy->piece_size = 0;
    for (size_t i = copy->placed; i < copy->manifest.count && copy->part_count < MOST_PARTS &&
                                  copy->piece_size < copy->largest_piece;
         i++) {
        const struct manifest_file *file = &copy->manifest.files[i];
        bool first = i == copy->placed;
        if (!first && (cache_touch(&copy->cache, &file->hash) || is_in_piece(copy, &file->hash)))
            continue;
        uint64_t offset = first && copy->received.file == i ? copy->received.size : 0;
        size_t size = size_min(file->size - offset, copy->largest_piece - copy->piece_size);
        copy->parts[copy->part_count++] = (struct file_part){i, offset, size};
        copy->piece_size += size;
    }
}

static enum farm_status advance(struct project_copy *copy, struct farm_error *err)
{
    enum placing placing = PLACED;

    while (copy->placed < copy->manifest.count &&
           (placing = place(copy, &copy->manifest.files[copy->placed])) == PLACED)
        copy->placed++;
    if (placing == FAILED)
        return cannot_store(copy, err);
    choose_piece(copy);
    return FARM_OK;
}

static void make_room(const struct project_copy *copy)
{
    uint64_t missing = 0;

    for (size_t i = 0; i < copy->manifest.count; i++) {
        const struct manifest_file *file = &copy->manifest.files[i];
        missing += cache_touch(&copy->cache, &file->hash) ? 0 : file->size;
    }
    if (missing)
        cache_trim(&copy->cache, missing);
}

enum farm_status project_copy_open(struct project_copy *copy, struct farm_error *err)
{
    copy->run = copy->lock = copy->tree = -1;
    if (cache_open(&copy->cache, copy->cache_path, copy->cache_limit))
        copy->run = cache_lock_run(&copy->cache, &copy->name, &copy->lock);
    if (copy->run >= 0 && (mkdirat(copy->run, RUN_TREE, 0700) == 0 || errno == EEXIST))
        copy->tree = openat(copy->run, RUN_TREE, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (copy->tree < 0)
        return cannot_store(copy, err);
    make_room(copy);
    return advance(copy, err);
}

static enum farm_status store_part(struct project_copy *copy, const struct file_part *part,
                                   const uint8_t *bytes, struct farm_error *err)
{
    const struct manifest_file *file = &copy->manifest.files[part->file];
    bool whole = part->offset + part->size == file->size;
    int fd = part->offset ? openat(copy->run, RUN_INCOMING, O_RDWR | O_APPEND | O_CLOEXEC)
                          : create_file(copy, RUN_INCOMING, 0600);
    struct id hash;

    bool written = fd >= 0 && tree_write(fd, (struct span){bytes, part->size}) &&
                   (!whole || manifest_hash_file(fd, -1, &hash));
    if (fd < 0 || close(fd) != 0 || !written)
        return cannot_store(copy, err);
    copy->received = (struct file_part){part->file, 0, whole ? 0 : part->offset + part->size};
    if (!whole)
        return FARM_OK;
    if (strcmp(hash.text, file->hash.text) != 0)
        return farm_fail(err, FARM_EINVAL, "what was sent of file %zu does not have its hash",
                         part->file);
    if (renameat(copy->run, RUN_INCOMING, copy->cache.files, hash.text) != 0)
        return cannot_store(copy, err);
    return FARM_OK;
}

enum farm_status project_copy_add(struct project_copy *copy, struct span piece,
                                  struct farm_error *err)
{
    size_t used = 0;

    INVARIANT(piece.size == copy->piece_size);
    for (size_t i = 0; i < copy->part_count; used += copy->parts[i++].size) {
        const uint8_t *bytes = piece.size ? piece.data + used : NULL;
        enum farm_status status = store_part(copy, &copy->parts[i], bytes, err);
        if (status != FARM_OK)
            return status;
    }
    return advance(copy, err);
}

/* Only a folder that is empty by now goes. */
static void remove_unless_output(void *context, const struct tree_entry *entry)
{
    (void)context;
    if (!project_copy_is_output(entry))
        unlinkat(entry->parent, entry->name, S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0);
}

void project_copy_close(struct project_copy *copy)
{
    if (copy->run >= 0) {
        unlinkat(copy->run, RUN_INCOMING, 0);
        unlinkat(copy->run, RUN_COPY, 0);
        tree_walk(copy->run, RUN_TREE, (struct span){NULL, 0}, remove_unless_output, NULL);
        futimens(copy->run, NULL);
        if (faccessat(copy->run, RUN_TREE, F_OK, 0) != 0 && errno == ENOENT)
            cache_remove_run(&copy->cache, &copy->name, copy->run);
    }
    tree_close(copy->tree);
    tree_close(copy->lock);
    tree_close(copy->run);
    if (copy->cache.runs >= 0)
        cache_trim(&copy->cache, 0);
    cache_close(&copy->cache);
}
