#include "farm/process/cleaner.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <glob.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/id.h"
#include "common/base/log.h"
#include "common/base/process.h"

enum { REQUESTS_FD = 3, LOCK_FD };

#define ATTEMPTS 40
#define PAUSE_MS 50

/* Follows no link, and opens up the folders that an env has closed to itself. */
static void remove_once(char *path)
{
    FTS *tree = fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_XDEV, NULL);

    for (const FTSENT *entry; tree && (entry = fts_read(tree));) {
        if (entry->fts_info == FTS_D)
            chmod(entry->fts_accpath, S_IRWXU);
        else
            (void)remove(entry->fts_accpath);
    }
    if (tree)
        fts_close(tree);
}

/* Processes that are still being killed may add files, so one pass is not always enough. */
static void remove_tree(char *path)
{
    for (int attempt = 0; rmdir(path) != 0 && errno != ENOENT; attempt++) {
        if (attempt == ATTEMPTS) {
            log_warning("cannot remove the scratch folder %s: %s", path, error_text(errno));
            return;
        }
        poll(NULL, 0, attempt > 1 ? PAUSE_MS : 0);
        remove_once(path);
    }
}

/* A farm locks its root before it makes anything in it, so one that is starting is left alone. */
static void remove_if_abandoned(char *root)
{
    int fd = open(root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    struct stat folder;

    if (fd < 0)
        return;
    if (fstat(fd, &folder) == 0 && folder.st_uid == geteuid() &&
        faccessat(fd, LEASES_FOLDER, F_OK, 0) == 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        remove_tree(root);
    close(fd);
}

static void remove_abandoned(const char *pattern)
{
    glob_t found;

    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        remove_if_abandoned(found.gl_pathv[i]);
    globfree(&found);
}

/* It stays in the farm's session, where the farm does not kill it as it stops, and leaves the
 * farm's process group, which others may kill as a whole. */
static _Noreturn void clean(const char *root, int requests, int lock, const char *pattern)
{
    const int kept[] = {-1, -1, STDERR_FILENO, [REQUESTS_FD] = requests, [LOCK_FD] = lock};
    char path[PATH_MAX];
    char name[ID_LENGTH];

    setpgid(0, 0);
    prctl(PR_SET_NAME, "farm-cleaner");
    if (!process_keep_descriptors(kept, sizeof kept / sizeof *kept) || chdir("/") != 0)
        _exit(1);
    remove_abandoned(pattern);
    while (recv(REQUESTS_FD, name, sizeof name, 0) == sizeof name) {
        (void)snprintf(path, sizeof path, "%s/" LEASES_FOLDER "/%.*s", root, ID_LENGTH, name);
        remove_tree(path);
    }
    (void)snprintf(path, sizeof path, "%s", root);
    remove_tree(path);
    _exit(0);
}

/* The cleaner keeps every signal blocked, since those that stop the farm must not stop it. */
int cleaner_start(const char *root, int lock, const char *pattern)
{
    sigset_t all;
    sigset_t before;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        clean(root, ends[1], lock, pattern);
    int cause = errno;
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    if (pid < 0)
        close(ends[0]);
    errno = cause;
    return pid < 0 ? -1 : ends[0];
}
