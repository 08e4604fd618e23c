#include "farmer/net/resolver.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

struct lookup {
    struct job job;
    struct address address;
    int failure;
    struct endpoints endpoints;
};

static int resolve(const struct address *address, int flags, struct endpoints *out)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    struct addrinfo *all;
    char port[8];

    out->count = 0;
    (void)snprintf(port, sizeof port, "%u", address->port);
    int failure = getaddrinfo(address->host, port, &hints, &all);
    if (failure)
        return failure;
    for (struct addrinfo *info = all; info && out->count < MAX_ENDPOINTS; info = info->ai_next) {
        memcpy(&out->items[out->count].address, info->ai_addr, info->ai_addrlen);
        out->items[out->count++].size = info->ai_addrlen;
    }
    freeaddrinfo(all);
    return 0;
}

bool resolver_parse(const struct address *address, struct endpoints *out)
{
    return resolve(address, AI_NUMERICHOST, out) == 0;
}

static void look_up(struct job *job)
{
    struct lookup *lookup = (struct lookup *)job;
    lookup->failure = resolve(&lookup->address, 0, &lookup->endpoints);
}

static void free_lookup(struct job *job)
{
    free(job);
}

struct job *resolver_start(const struct address *address, struct notice *done)
{
    static const struct job_type type = {"farmer-lookup", look_up, free_lookup};
    struct lookup *lookup = calloc(1, sizeof *lookup);

    if (!lookup)
        return NULL;
    lookup->address = *address;
    return job_start(&lookup->job, &type, done, NULL) == FARM_OK ? &lookup->job : NULL;
}

enum farm_status resolver_result(struct job *job, struct endpoints *out, struct farm_error *err)
{
    const struct lookup *lookup = (const struct lookup *)job;

    if (!job_is_done(job))
        return FARM_EBUSY;
    if (lookup->failure)
        return farm_fail(err, FARM_EUNREACHABLE, "cannot look up its name (%s)",
                         gai_strerror(lookup->failure));
    *out = lookup->endpoints;
    return FARM_OK;
}

static int compare_hosts(const void *a, const void *b)
{
    return strverscmp(((const struct address *)a)->host, ((const struct address *)b)->host);
}

enum farm_status resolver_every(const struct address *name, size_t most, struct buffer *out,
                                struct farm_error *err)
{
    struct addrinfo *all = NULL;
    int failure =
        getaddrinfo(name->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);

    if (failure && failure != EAI_NONAME && failure != EAI_NODATA)
        return farm_fail(err, FARM_EUNREACHABLE, "cannot look it up (%s)", gai_strerror(failure));
    buffer_clear(out);
    if (failure)
        return FARM_OK;
    for (const struct addrinfo *info = all; info; info = info->ai_next) {
        struct address found = {.port = name->port};
        if (getnameinfo(info->ai_addr, info->ai_addrlen, found.host, sizeof found.host, NULL, 0,
                        NI_NUMERICHOST) == 0)
            buffer_append(out, &found, sizeof found);
    }
    freeaddrinfo(all);
    if (out->size)
        qsort(out->data, out->size / sizeof *name, sizeof *name, compare_hosts);
    out->size = size_min(out->size, most * sizeof *name);
    return out->failed ? farm_out_of_memory(err) : FARM_OK;
}
