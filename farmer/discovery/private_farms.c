#include "farmer/discovery/private_farms.h"

#include <errno.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/protocol/private_farm.h"
#include "farmer/net/farm_table.h"

#define SOCKET_TABLE "/proc/net/unix"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

/* `socket_name` is the abstract name, and `name` points at the farm's own name inside it. A socket
 * is in the table once more for each of its connections. False when out of memory. */
static bool add_farm(struct farmer *farmer, const char *socket_name, const char *name)
{
    struct sockaddr_un endpoint = {.sun_family = AF_UNIX};
    size_t length = strcspn(socket_name, "\n"), name_length = strspn(name, NAME_CHARACTERS);
    struct address address = {0};

    if (length >= sizeof endpoint.sun_path || name[name_length] != '/')
        return true;
    memcpy(endpoint.sun_path + 1, socket_name, length);
    memcpy(address.host, name, name_length);
    struct remote_farm *farm = farm_table_add(farmer, &address, &(size_t){0});
    if (!farm)
        return false;
    span_copy_text(span_of_text(address.host), farm->name, sizeof farm->name);
    memcpy(&farm->endpoints.items[0].address, &endpoint, sizeof endpoint);
    farm->endpoints.items[0].size =
        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    farm->endpoints.count = 1;
    farm->listed = true; /* Its capacity stays 0, since it leases only to its trainer. */
    farm->capacity = 0;
    return true;
}

enum farm_status private_farms_list(struct farmer *farmer, struct farm_error *err)
{
    FILE *table = fopen(SOCKET_TABLE, "re");
    char prefix[48], line[512];
    bool whole = true;

    if (!table)
        return farm_fail(err, FARM_ESYSTEM, "cannot read " SOCKET_TABLE ": %s", error_text(errno));
    (void)snprintf(prefix, sizeof prefix, " @" PRIVATE_WATCH_PREFIX, (unsigned)geteuid());
    farmer_lock(farmer);
    while (whole && fgets(line, sizeof line, table)) {
        const char *found = strstr(line, prefix);
        whole = !found || add_farm(farmer, found + strlen(" @"), found + strlen(prefix));
    }
    size_t count = farmer->farm_count;
    farmer_unlock(farmer);
    (void)fclose(table);
    if (!whole)
        return farm_out_of_memory(err);
    if (!count)
        return farm_fail(err, FARM_EUNREACHABLE,
                         "no trainer of yours has a private farm here; run this as the trainer's "
                         "user, on its machine and in its container, once its envs are made");
    return FARM_OK;
}
