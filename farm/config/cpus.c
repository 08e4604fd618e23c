#include "farm/config/cpus.h"

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "farm/config/cgroup.h"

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

static size_t quota_in(const char *folder, bool v2)
{
    enum { QUOTA, PERIOD };
    long long times[2];

    if (v2) {
        cgroup_read_numbers(folder, "cpu.max", times, 2);
    } else {
        cgroup_read_numbers(folder, "cpu.cfs_quota_us", &times[QUOTA], 1);
        cgroup_read_numbers(folder, "cpu.cfs_period_us", &times[PERIOD], 1);
    }
    if (times[QUOTA] <= 0 || times[PERIOD] <= 0)
        return SIZE_MAX;
    return (size_t)((times[QUOTA] - 1) / times[PERIOD] + 1);
}

size_t cpus_quota(const char *membership, const char *mounts)
{
    static const struct cgroup_controller cpu = {"cpu", quota_in};
    return cgroup_quota(&cpu, membership, mounts);
}

size_t cpus_available(void)
{
    return least(affinity(), cpus_quota(CGROUP_MEMBERSHIP, CGROUP_MOUNTS));
}
