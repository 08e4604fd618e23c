#include "farm/config/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/buffer.h"

void cgroup_read_numbers(const char *folder, const char *name, long long *numbers, size_t count)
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

/* The tightest quota of the group and its ancestors. Walking up also finds a container's own group,
 * which is mounted at the top whatever its name. */
static size_t quota_upwards(const struct cgroup_controller *controller, const char *mounts, bool v2,
                            char *group)
{
    size_t quota = SIZE_MAX;

    for (;;) {
        char folder[PATH_MAX];
        int size = snprintf(folder, sizeof folder, "%s%s%s%s", mounts, v2 ? "" : "/",
                            v2 ? "" : controller->name, group);
        char *slash = strrchr(group, '/');

        if (size < (int)sizeof folder)
            quota = size_min(quota, controller->quota_in(folder, v2));
        if (!slash)
            return quota;
        *slash = '\0';
    }
}

static bool is_listed(const char *name, char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), name) == 0)
            return true;
    return false;
}

/* A line is ID:CONTROLLERS:GROUP, and v2 names no controllers. */
static size_t quota_of_line(const struct cgroup_controller *controller, char *line,
                            const char *mounts)
{
    line[strcspn(line, "\n")] = '\0';
    (void)strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line)
        return SIZE_MAX;

    bool v2 = *controllers == '\0';
    return v2 || is_listed(controller->name, controllers)
               ? quota_upwards(controller, mounts, v2, line)
               : SIZE_MAX;
}

size_t cgroup_quota(const struct cgroup_controller *controller, const char *membership,
                    const char *mounts)
{
    FILE *file = fopen(membership, "re");
    char line[PATH_MAX];
    size_t quota = SIZE_MAX;

    if (!file)
        return quota;
    while (fgets(line, sizeof line, file))
        quota = size_min(quota, quota_of_line(controller, line, mounts));
    (void)fclose(file);
    return quota;
}
