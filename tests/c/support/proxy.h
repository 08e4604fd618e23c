/* A TCP proxy on loopback, on a thread of its own, that counts what passes and breaks it on
 * request. It lasts until the test ends. Connections are numbered from 0 as they arrive. */
#ifndef TESTS_SUPPORT_PROXY_H
#define TESTS_SUPPORT_PROXY_H

#include "tests/c/support/support.h"

enum proxy_direction { PROXY_REQUESTS, PROXY_REPLIES };

/* What it does to all connections, old and new. */
enum proxy_mode {
    PROXY_PASS,
    PROXY_SWALLOW, /* Keeps them open, and passes nothing on. They stay dead in any later mode. */
    PROXY_HANG_UP
};

struct proxy;

struct proxy *proxy_start(uint16_t farm_port);
const char *proxy_address(const struct proxy *proxy);
void proxy_set_mode(struct proxy *proxy, enum proxy_mode mode);
/* From now on, one direction of one connection passes nothing on. */
void proxy_swallow(struct proxy *proxy, size_t connection, enum proxy_direction direction);
/* Closes all connections but one. */
void proxy_hang_up_except(struct proxy *proxy, size_t spared);
/* Passes this many more bytes of connections other than `spared`, then breaks the one that carried
 * the last: with a reset if the number is odd. */
void proxy_arm_cut(struct proxy *proxy, enum proxy_direction direction, size_t bytes,
                   size_t spared);
/* True if the cut had been made. */
bool proxy_disarm_cut(struct proxy *proxy);

/* Accepted so far. */
size_t proxy_connections(struct proxy *proxy);
/* Seen so far on plain connections: of one method, or of all if that is NULL. */
size_t proxy_requests(struct proxy *proxy, const char *method);

#endif
