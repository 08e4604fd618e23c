#include "farm/config/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CPUS 16384 /* More than any kernel is built for. */

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t affinity(void)
{
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
    long count = sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets)
                                                              : sysconf(_SC_NPROCESSORS_ONLN);

    return count > 0 ? (size_t)count : 1;
}

/* Reads the numbers that a file starts with. Those that are not there, as with "max", are 0. */
static void read_numbers(const char *folder, const char *name, long long *numbers, size_t count)
{
    char path[PATH_MAX];
    char line[64] = "";
    int size = snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = size < (int)sizeof path ? fopen(path, "re") : NULL;

    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        (void)fclose(file);
    }
    char *at = line;
    for (size_t i = 0; i < count; i++)
        numbers[i] = strtoll(at, &at, 10);
}

static size_t quota_in(const char *folder, bool v2)
{
    enum { QUOTA, PERIOD };
    long long times[2];

    if (v2) {
        read_numbers(folder, "cpu.max", times, 2);
    } else {
        read_numbers(folder, "cpu.cfs_quota_us", &times[QUOTA], 1);
        read_numbers(folder, "cpu.cfs_period_us", &times[PERIOD], 1);
    }
    if (times[QUOTA] <= 0 || times[PERIOD] <= 0)
        return SIZE_MAX;
    return (size_t)((times[QUOTA] - 1) / times[PERIOD] + 1);
}

/* The tightest quota of the group and its ancestors. Walking up also finds a container's own group,
 * which is mounted at the top whatever its name. */
static size_t quota_upwards(const char *mounts, bool v2, char *group)
{
    size_t quota = SIZE_MAX;

    for (;;) {
        char folder[PATH_MAX];
        int size = snprintf(folder, sizeof folder, "%s%s%s", mounts, v2 ? "" : "/cpu", group);
        char *slash = strrchr(group, '/');

        if (size < (int)sizeof folder)
            quota = least(quota, quota_in(folder, v2));
        if (!slash)
            return quota;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

/* A line is ID:CONTROLLERS:GROUP, and v2 names no controllers. */
static size_t quota_of_line(char *line, const char *mounts)
{
    line[strcspn(line, "\n")] = '\0';
    (void)strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line)
        return SIZE_MAX;

    bool v2 = *controllers == '\0';
    return v2 || lists_cpu(controllers) ? quota_upwards(mounts, v2, line) : SIZE_MAX;
}

size_t cpus_quota(const char *membership, const char *mounts)
{
    FILE *file = fopen(membership, "re");
    char line[PATH_MAX];
    size_t quota = SIZE_MAX;

    if (!file)
        return quota;
    while (fgets(line, sizeof line, file))
        quota = least(quota, quota_of_line(line, mounts));
    (void)fclose(file);
    return quota;
}

size_t cpus_available(void)
{
    return least(affinity(), cpus_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
