#include "worker/ports.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "worker/worker.h"

/* Above the farms' own ports, and below those that Linux hands to outgoing connections. */
#define FIRST_PORT 21008
#define BLOCK_COUNT ((32768 - FIRST_PORT) / WORKER_PORT_COUNT)

/* Returns a socket bound to `address`, or -1. */
static int bound_socket(const struct sockaddr *address, socklen_t size)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, address, size) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* An abstract socket's name is the lock. It has the ports' own scope, the network namespace, and it
 * goes with its process however that ends. */
static int lock_block(unsigned first)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    (void)snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "envfarm-ports-%u", first);
    return bound_socket((struct sockaddr *)&name, sizeof name);
}

static bool block_is_unused(unsigned first)
{
    for (unsigned port = first; port < first + WORKER_PORT_COUNT; port++) {
        struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
        int fd = bound_socket((struct sockaddr *)&any, sizeof any);
        if (fd < 0)
            return false;
        close(fd);
    }
    return true;
}

enum farm_status ports_claim(struct port_claim *claim, size_t hint, struct farm_error *err)
{
    if (!confine_allows_network())
        return farm_fail(err, FARM_ESYSTEM,
                         "cannot claim ports: the worker is confined, without --allow-network");
    for (size_t i = 0; i < BLOCK_COUNT && !claim->first; i++) {
        unsigned first = FIRST_PORT + (unsigned)((hint + i) % BLOCK_COUNT) * WORKER_PORT_COUNT;
        int fd = lock_block(first);
        if (fd < 0 && errno != EADDRINUSE)
            return farm_fail(err, FARM_ESYSTEM, "cannot claim ports: %s", error_text(errno));
        if (fd >= 0 && block_is_unused(first))
            *claim = (struct port_claim){(uint16_t)first, fd};
        else if (fd >= 0)
            close(fd);
    }
    if (!claim->first)
        return farm_fail(err, FARM_ELIMIT, "all %d blocks of %d ports from %d up are in use",
                         BLOCK_COUNT, WORKER_PORT_COUNT, FIRST_PORT);
    return FARM_OK;
}

void ports_give_back(struct port_claim *claim)
{
    if (claim->first)
        close(claim->fd);
    *claim = (struct port_claim){0};
}
