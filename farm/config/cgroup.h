/* The limits that this process's cgroups set, under v1 or v2. */
#ifndef FARM_CONFIG_CGROUP_H
#define FARM_CONFIG_CGROUP_H

#include <stdbool.h>
#include <stddef.h>

#define CGROUP_MEMBERSHIP "/proc/self/cgroup"
#define CGROUP_MOUNTS "/sys/fs/cgroup"

struct cgroup_controller {
    const char *name;
    /* What the group in `folder` allows, or SIZE_MAX. */
    size_t (*quota_in)(const char *folder, bool v2);
};

/* The tightest quota of its cgroups and their ancestors, or SIZE_MAX. `membership` is a file like
 * CGROUP_MEMBERSHIP, and `mounts` a folder like CGROUP_MOUNTS. */
size_t cgroup_quota(const struct cgroup_controller *controller, const char *membership,
                    const char *mounts);
/* Reads the numbers that a file starts with. Those that are not there, as with "max", are 0. */
void cgroup_read_numbers(const char *folder, const char *name, long long *numbers, size_t count);

#endif
