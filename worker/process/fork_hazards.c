#include "worker/process/fork_hazards.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/process.h"
#include "worker/descriptors.h"

/* The major number of /dev/null, /dev/zero and /dev/urandom, which keep no state for a reader. */
#define MEMORY_DEVICES 1
#define THREAD_EXIT_MS 20

#define hazard(err, ...) farm_fail((err), FARM_EBUILD, __VA_ARGS__)

struct open_file {
    int fd;
    dev_t device;
    ino_t inode;
};

static struct buffer template_files; /* Of struct open_file. */

static bool is_among(const struct buffer *files, const struct open_file *file)
{
    const struct open_file *each = (const struct open_file *)files->data;

    for (size_t left = files->size / sizeof *each; left; left--, each++) {
        if (each->fd == file->fd && each->device == file->device && each->inode == file->inode)
            return true;
    }
    return false;
}

/* Appends a struct open_file for each descriptor that a fork could disturb. */
static bool list_open_files(struct buffer *files)
{
    DIR *folder = opendir("/proc/self/fd");
    struct stat status;

    if (!folder)
        return false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd <= STDERR_FILENO || (fd >= CHANNEL_FD && fd <= SHARED_DATA_FD) ||
            fd == dirfd(folder) || fstat(fd, &status) != 0 ||
            (S_ISCHR(status.st_mode) && major(status.st_rdev) == MEMORY_DEVICES))
            continue;
        struct open_file file = {fd, status.st_dev, status.st_ino};
        buffer_append(files, &file, sizeof file);
    }
    closedir(folder);
    return !files->failed;
}

void fork_hazards_note_template(void)
{
    list_open_files(&template_files);
}

static enum farm_status name_open_file(int fd, struct farm_error *err)
{
    char link[32];
    char target[PATH_MAX] = "";

    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    (void)!readlink(link, target, sizeof target - 1);
    if (strncmp(target, "socket:", strlen("socket:")) == 0)
        return hazard(err, "the env has a socket open");
    if (strncmp(target, "pipe:", strlen("pipe:")) == 0)
        return hazard(err, "the env has a pipe open");
    if (strcmp(target, "anon_inode:[eventpoll]") == 0)
        return hazard(err, "the env has an event loop, as one with async methods does");
    return hazard(err, "the env has the file %s open", target);
}

static bool is_own(int fd, const int *own, size_t count)
{
    while (count && own[count - 1] != fd)
        count--;
    return count > 0;
}

static enum farm_status check_files(const int *own, size_t count, struct farm_error *err)
{
    struct buffer files = {0};
    enum farm_status status =
        list_open_files(&files)
            ? FARM_OK
            : hazard(err, "the env's open files cannot be listed: %s", error_text(errno));
    const struct open_file *file = (const struct open_file *)files.data;

    for (size_t left = files.size / sizeof *file; left && status == FARM_OK; left--, file++) {
        if (!is_own(file->fd, own, count) && !is_among(&template_files, file))
            status = name_open_file(file->fd, err);
    }
    buffer_free(&files);
    return status;
}

/* A line is "START-END rw-s OFFSET DEVICE INODE PATH". The progress file and the arena are the
 * farm's, and a clone maps its own. */
static enum farm_status check_mapping(const char *line, struct farm_error *err)
{
    const char *rights = strchr(line, ' ');
    const char *path = strchr(line, '/');

    if (!rights || rights[2] != 'w' || rights[4] != 's' || strstr(line, " /memfd:envfarm-"))
        return FARM_OK;
    path = path ? path : "unnamed";
    return hazard(err, "the env has shared memory that it can write to (%.*s)",
                  (int)strcspn(path, "\n"), path);
}

static enum farm_status check_mappings(struct farm_error *err)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    enum farm_status status = FARM_OK;
    char *line = NULL;
    size_t room = 0;

    if (!maps)
        return hazard(err, "the env's memory cannot be listed: %s", error_text(errno));
    while (status == FARM_OK && getline(&line, &room, maps) > 0)
        status = check_mapping(line, err);
    free(line);
    (void)fclose(maps);
    return status;
}

static void note_other_process(pid_t pid, void *found)
{
    if (pid != getpid())
        *(pid_t *)found = pid;
}

/* A daemon that the env started has become the guardian's child. */
static enum farm_status check_children(struct farm_error *err)
{
    pid_t found = 0;

    process_each_child(getpid(), note_other_process, &found);
    process_each_child(getppid(), note_other_process, &found);
    return found ? hazard(err, "the env has a child process (pid %d)", found) : FARM_OK;
}

/* A library that is ready for forks, as OpenBLAS is, ends its pool of threads before one and starts
 * it again when it is needed. So only the threads that outlast a fork count. */
static void dismiss_thread_pools(void)
{
    pid_t child = fork();

    if (child == 0)
        _exit(0);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    /* A thread is listed for a moment after it has been joined. */
    for (int waited = 0; waited < THREAD_EXIT_MS && process_thread_count() > 1; waited++)
        poll(NULL, 0, 1);
}

static enum farm_status check_threads(struct farm_error *err)
{
    if (process_thread_count() > 1)
        dismiss_thread_pools();
    size_t count = process_thread_count();
    if (count <= 1)
        return FARM_OK;
    return hazard(err, "the env has %zu other thread%s", count - 1, count == 2 ? "" : "s");
}

/* Threads come last, since that check runs the libraries' fork handlers. */
enum farm_status fork_hazards_check(const int *own, size_t count, struct farm_error *err)
{
    enum farm_status status = check_children(err);

    if (status == FARM_OK)
        status = check_files(own, count, err);
    if (status == FARM_OK)
        status = check_mappings(err);
    return status == FARM_OK ? check_threads(err) : status;
}
