/* Turning a name into addresses. getaddrinfo() can hang, so it runs as a job. */
#ifndef FARMER_NET_RESOLVER_H
#define FARMER_NET_RESOLVER_H

#include <sys/socket.h>

#include "common/base/buffer.h"
#include "common/config/address.h"
#include "farmer/loop/job.h"

#define MAX_ENDPOINTS 8

struct endpoints {
    size_t count;
    struct {
        struct sockaddr_storage address;
        socklen_t size;
    } items[MAX_ENDPOINTS];
};

/* False, with `*out` empty, unless the address is a number, which needs no looking up. */
bool resolver_parse(const struct address *address, struct endpoints *out);
/* NULL when out of memory or threads. */
struct job *resolver_start(const struct address *address, struct notice *done);
/* FARM_EBUSY until the job is done. FARM_EUNREACHABLE leaves `*out` as it was. */
FARM_MUST_CHECK enum farm_status resolver_result(struct job *job, struct endpoints *out,
                                                 struct farm_error *err);

/* Blocks. Replaces `*out` with the name's addresses, as sorted `struct address`, or with none if
 * the resolver knows of none. If the resolver fails, `*out` stays as it was. */
FARM_MUST_CHECK enum farm_status resolver_every(const struct address *name, size_t most,
                                                struct buffer *out, struct farm_error *err);

#endif
