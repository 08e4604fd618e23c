#include "common/base/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/base/buffer.h"

#define MAX_KEPT_DESCRIPTORS 10
#define FIELDS_FROM_NAME_TO_START 20 /* In /proc/PID/stat. */

static const char *read_proc_file(struct buffer *content, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : 1;

    while (got > 0 && buffer_reserve(content, 1024)) {
        got = read(fd, content->data + content->size, content->capacity - content->size);
        content->size += got > 0 ? (size_t)got : 0;
    }
    if (fd >= 0)
        close(fd);
    return buffer_text(content);
}

/* Visits the entries of a folder that are numbers. */
static void each_number_in(const char *path, process_visitor *visit, void *context)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
            visit((pid_t)strtol(entry->d_name, NULL, 10), context);
    }
    closedir(folder);
}

struct child_search {
    pid_t parent;
    process_visitor *visit;
    void *context;
};

static void visit_children_of_thread(pid_t thread, void *context)
{
    const struct child_search *search = context;
    struct buffer content = {0};
    char path[64];
    char *end;

    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/children", search->parent, thread);
    const char *text = read_proc_file(&content, path);
    for (long pid; (pid = strtol(text, &end, 10)) > 0; text = end)
        search->visit((pid_t)pid, search->context);
    buffer_free(&content);
}

static void visit_if_child(pid_t pid, void *context)
{
    const struct child_search *search = context;
    struct buffer content = {0};
    char path[64];

    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const char *name_end = strrchr(read_proc_file(&content, path), ')'); /* ") S parent ..." */
    if (name_end && strlen(name_end) > 4 && strtol(name_end + 4, NULL, 10) == search->parent)
        search->visit(pid, search->context);
    buffer_free(&content);
}

void process_each_child(pid_t parent, process_visitor *visit, void *context)
{
    struct child_search search = {parent, visit, context};
    char path[64];

    if (access("/proc/thread-self/children", R_OK) != 0) { /* Not every kernel keeps the lists. */
        each_number_in("/proc", visit_if_child, &search);
        return;
    }
    (void)snprintf(path, sizeof path, "/proc/%d/task", parent);
    each_number_in(path, visit_children_of_thread, &search);
}

uint64_t process_memory(pid_t pid)
{
    struct buffer content = {0};
    char path[64];

    (void)snprintf(path, sizeof path, "/proc/%d/statm", pid);
    const char *resident = strchr(read_proc_file(&content, path), ' ');
    uint64_t pages = resident ? strtoull(resident, NULL, 10) : 0;
    buffer_free(&content);
    return pages * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void add_tree_memory(pid_t pid, void *total)
{
    *(uint64_t *)total += process_memory(pid);
    process_each_child(pid, add_tree_memory, total);
}

uint64_t process_descendant_memory(pid_t pid)
{
    uint64_t total = 0;
    process_each_child(pid, add_tree_memory, &total);
    return total;
}

struct purge {
    pid_t spared;
    size_t killed;
};

static void kill_unless_spared(pid_t pid, void *context)
{
    struct purge *purge = context;

    if (getsid(pid) == purge->spared)
        return;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, WNOHANG);
    purge->killed++;
}

/* The death of each child makes its own children ours. */
void process_kill_descendants(pid_t spared)
{
    for (int round = 0; round < 1000; round++) {
        struct purge purge = {spared, 0};
        process_each_child(getpid(), kill_unless_spared, &purge);
        if (!purge.killed)
            return;
        poll(NULL, 0, 1);
    }
}

static void count_one(pid_t thread, void *count)
{
    (void)thread;
    ++*(size_t *)count;
}

size_t process_thread_count(void)
{
    size_t count = 0;
    each_number_in("/proc/self/task", count_one, &count);
    return count;
}

bool process_is_named(pid_t pid, const char *name)
{
    struct buffer content = {0};
    char path[64];

    (void)snprintf(path, sizeof path, "/proc/%d/comm", pid);
    const char *line = read_proc_file(&content, path);
    bool named = strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '\n';
    buffer_free(&content);
    return named;
}

mono_ms process_birth(pid_t pid)
{
    struct buffer content = {0};
    struct timespec uptime;
    char path[64];

    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const char *field = strrchr(read_proc_file(&content, path), ')');
    for (int i = 0; field && i < FIELDS_FROM_NAME_TO_START; i++)
        field = strchr(field + 1, ' ');
    mono_ms since_boot = field ? strtoll(field, NULL, 10) * 1000 / sysconf(_SC_CLK_TCK) : 0;
    buffer_free(&content);
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    return clock_now() - ((mono_ms)uptime.tv_sec * 1000 + uptime.tv_nsec / 1000000 - since_boot);
}

/* Closes those that are open, since the limit on descriptors can be a billion. */
static bool close_listed_from(int first)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd >= first && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
    return true;
}

void process_close_from(int first)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    if (close_listed_from(first))
        return;
    for (long fd = sysconf(_SC_OPEN_MAX) - 1; fd >= first; fd--)
        close((int)fd);
}

bool process_place_descriptors(const int *from, size_t count)
{
    int moved[MAX_KEPT_DESCRIPTORS];

    if (count > MAX_KEPT_DESCRIPTORS)
        return false;
    for (size_t i = 0; i < count; i++) { /* Out of the way first: the two ranges may overlap. */
        int source = from[i] < 0 ? open("/dev/null", O_RDWR) : from[i];
        moved[i] = fcntl(source, F_DUPFD, (int)count);
        if (from[i] < 0)
            close(source);
    }
    for (size_t i = 0; i < count; i++) {
        if (moved[i] < 0 || dup2(moved[i], (int)i) < 0)
            return false;
        close(moved[i]);
    }
    return true;
}

bool process_keep_descriptors(const int *from, size_t count)
{
    if (!process_place_descriptors(from, count))
        return false;
    process_close_from((int)count);
    return true;
}

bool process_tie_to_lifeline(int fd, pid_t group)
{
    struct pollfd closed = {.fd = fd, .events = POLLIN};
    return fcntl(fd, F_SETOWN, -group) == 0 && fcntl(fd, F_SETSIG, SIGKILL) == 0 &&
           fcntl(fd, F_SETFL, O_ASYNC) == 0 && poll(&closed, 1, 0) == 0;
}
