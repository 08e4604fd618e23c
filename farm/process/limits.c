#include "farm/process/limits.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "farm/config/cgroup.h"
#include "farm/process/template_exec.h"

/* The farm keeps a channel, a guard socket and an output pipe for each worker. */
#define DESCRIPTORS_EACH 3
/* A worker's own four are open here while it starts, and its trainer has two connections. */
#define SPARE_DESCRIPTORS 6
#define PROCESSES_EACH 2 /* The worker and its guardian. */
#define OR_PACK ", or put several envs in each worker with envs_per_worker."

static size_t idle_descriptors;
static struct worker_room measured_processes = {.workers = SIZE_MAX};

static size_t left_of(size_t limit, size_t used)
{
    return limit - size_min(limit, used);
}

static size_t count_descriptors(void)
{
    glob_t found;

    if (glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found) != 0)
        return 0;
    size_t count = found.gl_pathc - 1; /* One of them was for the listing. */
    globfree(&found);
    return count;
}

struct worker_room limits_descriptor_room(void)
{
    size_t limit = descriptor_limit_get();
    struct worker_room room = {
        .workers = left_of(limit, idle_descriptors + SPARE_DESCRIPTORS) / DESCRIPTORS_EACH,
        .remedy = "Each worker takes 3. Raise the hard limit (`ulimit -Hn`, or systemd's "
                  "LimitNOFILE)" OR_PACK};

    (void)snprintf(room.limit, sizeof room.limit, "the limit of %zu open files", limit);
    return room;
}

/* RLIMIT_NPROC counts threads. A process's task folder has a link for each, and two more. */
static size_t count_users_threads(void)
{
    size_t count = 0;
    glob_t found;

    if (glob("/proc/[0-9]*/task", GLOB_NOSORT, NULL, &found) != 0)
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat tasks;
        if (stat(found.gl_pathv[i], &tasks) == 0 && tasks.st_uid == getuid())
            count += left_of(tasks.st_nlink, 2);
    }
    globfree(&found);
    return count;
}

/* Counting is slow, so it is left out where the machine's threads and `wanted` workers all fit. */
static struct worker_room users_process_room(size_t wanted)
{
    struct worker_room room = {.workers = SIZE_MAX,
                               .remedy = "Each worker takes 2. Raise `ulimit -u`" OR_PACK};
    struct sysinfo machine;
    struct rlimit limit;

    if (getuid() == 0 || getrlimit(RLIMIT_NPROC, &limit) != 0 || sysinfo(&machine) != 0 ||
        left_of(limit.rlim_cur, machine.procs) / PROCESSES_EACH >= wanted)
        return room;
    room.workers = left_of(limit.rlim_cur, count_users_threads()) / PROCESSES_EACH;
    (void)snprintf(room.limit, sizeof room.limit, "this user's limit of %zu processes",
                   (size_t)limit.rlim_cur);
    return room;
}

static size_t processes_left_in(const char *folder, bool v2)
{
    long long most, current;
    (void)v2;

    cgroup_read_numbers(folder, "pids.max", &most, 1);
    cgroup_read_numbers(folder, "pids.current", &current, 1);
    return most > 0 ? left_of((size_t)most, (size_t)current) : SIZE_MAX;
}

static struct worker_room process_room(size_t wanted)
{
    static const struct cgroup_controller pids = {"pids", processes_left_in};
    size_t left = cgroup_quota(&pids, CGROUP_MEMBERSHIP, CGROUP_MOUNTS);
    struct worker_room user = users_process_room(wanted);
    struct worker_room group = {
        .workers = left / PROCESSES_EACH,
        .limit = "the cgroup's limit on processes (pids.max)",
        .remedy = "Each worker takes 2. Raise systemd's TasksMax or the container's "
                  "--pids-limit" OR_PACK};

    return left < SIZE_MAX && group.workers < user.workers ? group : user;
}

void limits_measure(size_t capacity)
{
    idle_descriptors = count_descriptors();
    measured_processes = process_room(capacity);
}

struct worker_room limits_room(void)
{
    struct worker_room descriptors = limits_descriptor_room();
    return descriptors.workers <= measured_processes.workers ? descriptors : measured_processes;
}

/* The workers that failed have freed their processes, so the limit is taken to be the one that was
 * found too low at the start. */
static struct worker_room process_limit_reached(void)
{
    static const struct worker_room any = {
        .limit = "a limit on processes",
        .remedy = "Each worker takes 2. Raise `ulimit -u`, the cgroup's pids.max or "
                  "kernel.pid_max" OR_PACK};
    const size_t far_off = 4096;

    return measured_processes.workers < far_off ? measured_processes : any;
}

bool limits_explain(struct buffer *out, int cause)
{
    static const struct worker_room machine = {.limit = "the machine's limit on open files",
                                               .remedy = "Raise fs.file-max" OR_PACK};
    struct worker_room room = machine;

    if (cause == EMFILE || cause == ETOOMANYREFS)
        room = limits_descriptor_room();
    else if (cause == EAGAIN)
        room = process_limit_reached();
    else if (cause != ENFILE)
        return false;
    buffer_printf(out, " (the farm has reached %s. %s)", room.limit, room.remedy);
    return true;
}
