#include "farmer/ssh/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/clock.h"

#define READ_SIZE 4096

enum farm_status whole_file_read(const char *path, struct buffer *out, struct farm_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : 1;

    while (got > 0 && buffer_reserve(out, READ_SIZE)) {
        got = read(fd, out->data + out->size, READ_SIZE);
        out->size += got > 0 ? (size_t)got : 0;
    }
    if (got)
        error_set(err, FARM_ESYSTEM, "cannot read %s: %s", path, error_text(errno));
    if (fd >= 0)
        close(fd);
    return got ? FARM_ESYSTEM : FARM_OK;
}

/* Only root may give a file away, so the owner and the group are kept where that is allowed. */
static bool copy_permissions(const char *path, int fd)
{
    struct stat old;

    if (stat(path, &old) != 0)
        return true;
    if (fchown(fd, old.st_uid, old.st_gid) != 0 && fchown(fd, (uid_t)-1, old.st_gid) != 0)
        errno = 0;
    return fchmod(fd, old.st_mode & ACCESSPERMS) == 0;
}

enum farm_status whole_file_write(const char *path, struct span content, struct farm_error *err)
{
    char partial[PATH_MAX + 64];

    (void)snprintf(partial, sizeof partial, "%s.%ld-%" PRIu64, path, syscall(SYS_gettid),
                   clock_wall_us());
    int fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (fd < 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot write %s: %s", path, error_text(errno));

    bool written = copy_permissions(path, fd);
    if (written)
        errno = ENOSPC; /* A short write sets none. */
    written = written && write(fd, content.data, content.size) == (ssize_t)content.size &&
              fsync(fd) == 0 && rename(partial, path) == 0;
    if (!written) {
        error_set(err, FARM_ESYSTEM, "cannot write %s: %s", path, error_text(errno));
        unlink(partial);
    }
    close(fd);
    return written ? FARM_OK : FARM_ESYSTEM;
}
