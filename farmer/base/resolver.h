/* Turning a name into addresses without blocking: getaddrinfo() runs on a thread of its own. */
#ifndef FARMER_BASE_RESOLVER_H
#define FARMER_BASE_RESOLVER_H

#include <sys/socket.h>

#include "common/base/buffer.h"
#include "common/config/address.h"

#define MAX_ENDPOINTS 8

struct endpoints {
    size_t count;
    struct {
        struct sockaddr_storage address;
        socklen_t size;
    } items[MAX_ENDPOINTS];
};

struct resolver;

/* NULL when out of memory or threads. A numeric address is done at once. */
struct resolver *resolver_start(const struct address *address);
/* FARM_EBUSY until it is done. FARM_EUNREACHABLE leaves `*out` as it was. */
FARM_MUST_CHECK enum farm_status resolver_result(const struct resolver *resolver,
                                                 struct endpoints *out, struct farm_error *err);
/* At any time. Accepts NULL. */
void resolver_free(struct resolver *resolver);

/* Blocks. Replaces `*out` with the name's addresses, as sorted `struct address`, or with none if
 * the resolver knows of none. If the resolver fails, `*out` stays as it was. */
FARM_MUST_CHECK enum farm_status resolver_every(const struct address *name, size_t most,
                                                struct buffer *out, struct farm_error *err);

#endif
