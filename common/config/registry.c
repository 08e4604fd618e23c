#include "common/config/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/file_stamp.h"
#include "common/config/json_file.h"

#define FORMAT 1
#define LARGEST_ENTRY 4096

struct path {
    char text[PATH_MAX];
};

/* A path that is too long is left empty, and so names no file. */
static struct path path_of(const char *folder, const char *name, const char *suffix)
{
    struct path path;

    if (snprintf(path.text, sizeof path.text, "%s/%s%s", folder, name, suffix) >= PATH_MAX)
        path.text[0] = '\0';
    return path;
}

static enum farm_status cannot(const char *what, struct farm_error *err)
{
    return farm_fail(err, FARM_ECONFIG, "cannot %s: %s", what, error_text(errno));
}

enum farm_status registry_prepare(const char *folder, struct farm_error *err)
{
    struct path path = path_of(folder, "", "");
    struct stat found;

    if (!path.text[0])
        return farm_fail(err, FARM_ECONFIG, "its path is too long");
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (stat(path.text, &found) != 0 && mkdir(path.text, 0777) != 0 && errno != EEXIST)
            return cannot("make the folder", err);
        *slash = '/';
    }
    if (faccessat(AT_FDCWD, path.text, W_OK | X_OK, AT_EACCESS) != 0)
        return cannot("write there", err);
    return FARM_OK;
}

/* Only close() tells of some failures on NFS. */
static bool write_whole(const char *path, const json_t *object)
{
    FILE *file = fopen(path, "wxe");

    if (!file)
        return false;
    bool written = json_dumpf(object, file, JSON_REAL_PRECISION(15)) == 0 &&
                   fputc('\n', file) != EOF && fflush(file) == 0 && fsync(fileno(file)) == 0;
    return fclose(file) == 0 && written;
}

enum farm_status registry_write(const char *folder, const char *name,
                                const struct registry_entry *entry, struct farm_error *err)
{
    struct path draft = path_of(folder, name, ".tmp"), final = path_of(folder, name, "");
    char address[ADDRESS_TEXT_SIZE];

    address_format(&entry->address, address);
    json_t *object = json_pack("{si ss sf ss*}", "envfarm_registry", FORMAT, "address", address,
                               "life", clock_to_seconds(entry->life), "only_on",
                               entry->only_on[0] ? entry->only_on : NULL);
    enum farm_status status = object ? registry_prepare(folder, err) : farm_out_of_memory(err);
    if (status == FARM_OK &&
        !(write_whole(draft.text, object) && rename(draft.text, final.text) == 0)) {
        status = cannot("write there", err);
        unlink(draft.text);
    }
    json_decref(object);
    return status;
}

/* Other members are for later releases. */
static enum farm_status read_members(const json_t *object, struct registry_entry *out,
                                     struct farm_error *err)
{
    double format = json_number_value(json_object_get(object, "envfarm_registry"));
    const char *address = json_string_value(json_object_get(object, "address"));
    const char *only_on = json_string_value(json_object_get(object, "only_on"));

    if (format > FORMAT)
        return farm_fail(err, FARM_ECONFIG, "a later release of envfarm wrote it");
    out->life = clock_from_seconds(json_number_value(json_object_get(object, "life")));
    if (format != FORMAT || !address || out->life < REGISTRY_SHORTEST_LIFE ||
        out->life > REGISTRY_LONGEST_LIFE)
        return farm_fail(err, FARM_ECONFIG, "it is not an entry that a farm wrote");
    span_copy_text(span_of_text(only_on ? only_on : ""), out->only_on, sizeof out->only_on);
    return json_file_at(address_parse(address, false, &out->address, err), "address", err);
}

enum farm_status registry_parse(struct span text, struct registry_entry *out,
                                struct farm_error *err)
{
    json_t *object;
    enum farm_status status = json_file_parse(text, &object, err);

    if (status == FARM_OK)
        status = read_members(object, out, err);
    json_decref(object);
    return status;
}

static enum farm_status read_open_file(int fd, struct registry_entry *out, uint64_t *hash,
                                       struct farm_error *err)
{
    uint8_t text[LARGEST_ENTRY];
    struct file_stamp stamp = {0};
    struct stat file;

    if (fstat(fd, &file) != 0)
        return cannot("read it", err);
    if (!S_ISREG(file.st_mode) || file.st_size > LARGEST_ENTRY)
        return farm_fail(err, FARM_ECONFIG, "it is not an entry that a farm wrote");
    ssize_t size = read(fd, text, sizeof text);
    if (size < 0)
        return cannot("read it", err);
    file_stamp_add(&stamp, &file);
    *hash = stamp.hash;
    return registry_parse((struct span){text, (size_t)size}, out, err);
}

/* Opening a file makes an NFS client ask its server for the file's times, which stat() does not. */
enum farm_status registry_read(const char *folder, const char *name, struct registry_entry *out,
                               uint64_t *stamp, struct farm_error *err)
{
    int fd = open(path_of(folder, name, "").text,
                  O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK);

    if (fd < 0 && (errno == ENOENT || errno == ESTALE))
        return farm_fail(err, FARM_ESTALE, "it is gone");
    if (fd < 0)
        return cannot("read it", err);
    enum farm_status status = read_open_file(fd, out, stamp, err);
    close(fd);
    return status;
}

bool registry_touch(const char *folder, const char *name)
{
    return utimensat(AT_FDCWD, path_of(folder, name, "").text, NULL, AT_SYMLINK_NOFOLLOW) == 0;
}

bool registry_remove(const char *folder, const char *name)
{
    return unlink(path_of(folder, name, "").text) == 0 || errno == ENOENT;
}
