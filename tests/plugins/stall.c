/* For LD_PRELOAD: a file system that hangs. While the file named by $STALL_FILE exists, these calls
 * say so in it and do not return: touching any file, and opening or looking at $STALL_PATH. */
#undef _FORTIFY_SOURCE /* It would define open() too. */
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static void stall(void)
{
    const char *trigger = getenv("STALL_FILE");
    int fd = trigger ? openat(AT_FDCWD, trigger, O_WRONLY | O_CLOEXEC) : -1;

    if (fd >= 0 && write(fd, "stalled", 7) > 0 && close(fd) == 0) {
        while (access(trigger, F_OK) == 0)
            poll(NULL, 0, 10);
    }
}

static void stall_at(const char *path)
{
    const char *stalling = getenv("STALL_PATH");

    if (stalling && strcmp(path, stalling) == 0)
        stall();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
EXPORTED int utimensat(int folder, const char *path, const struct timespec times[2], int flags)
{
    stall();
    return (int)syscall(SYS_utimensat, folder, path, times, flags);
}

EXPORTED int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    stall_at(path);
    return openat(AT_FDCWD, path, flags, mode);
}

EXPORTED int stat(const char *path, struct stat *out)
{
    stall_at(path);
    return fstatat(AT_FDCWD, path, out, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
