/* For LD_PRELOAD: a file system that hangs. While the file named by $STALL_FILE exists, touching a
 * file says so in it and does not return. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
__attribute__((visibility("default"))) int utimensat(int folder, const char *path,
                                                     const struct timespec times[2], int flags)
{
    const char *trigger = getenv("STALL_FILE");
    int fd = trigger ? open(trigger, O_WRONLY | O_CLOEXEC) : -1;

    if (fd >= 0 && write(fd, "stalled", 7) > 0 && close(fd) == 0) {
        while (access(trigger, F_OK) == 0)
            poll(NULL, 0, 10);
    }
    return (int)syscall(SYS_utimensat, folder, path, times, flags);
}
