/* How many CPUs this process can keep busy. */
#ifndef FARM_CONFIG_CPUS_H
#define FARM_CONFIG_CPUS_H

#include <stddef.h>

/* The lesser of its affinity and its cgroup quota. At least 1. */
size_t cpus_available(void);
/* The tightest quota of its cgroups (v1 or v2) and their ancestors, rounded up, or SIZE_MAX.
 * `membership` is a file like /proc/self/cgroup, and `mounts` a folder like /sys/fs/cgroup. */
size_t cpus_quota(const char *membership, const char *mounts);

#endif
