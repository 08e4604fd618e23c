#include "farmer/base/resolver.h"

#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "common/base/thread.h"

struct lookup {
    atomic_int owners; /* The caller, and the thread while it runs. */
    atomic_bool done;
    struct address address;
    int failure;
    struct endpoints endpoints;
};

static int resolve(struct lookup *lookup, int flags)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    struct endpoints *endpoints = &lookup->endpoints;
    struct addrinfo *all;
    char port[8];

    (void)snprintf(port, sizeof port, "%u", lookup->address.port);
    int failure = getaddrinfo(lookup->address.host, port, &hints, &all);
    if (failure)
        return failure;
    for (struct addrinfo *info = all; info && endpoints->count < MAX_ENDPOINTS;
         info = info->ai_next) {
        memcpy(&endpoints->items[endpoints->count].address, info->ai_addr, info->ai_addrlen);
        endpoints->items[endpoints->count++].size = info->ai_addrlen;
    }
    freeaddrinfo(all);
    return 0;
}

static void *run(void *context)
{
    struct lookup *lookup = context;
    lookup->failure = resolve(lookup, 0);
    lookup->done = true;
    lookup_free(lookup);
    return NULL;
}

struct lookup *lookup_start(const struct address *address)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    pthread_t thread;

    if (!lookup)
        return NULL;
    lookup->address = *address;
    lookup->done = resolve(lookup, AI_NUMERICHOST) == 0;
    lookup->owners = lookup->done ? 1 : 2;
    if (lookup->done)
        return lookup;
    if (thread_start(&thread, "farmer-lookup", run, lookup, NULL) != FARM_OK) {
        free(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}

enum farm_status lookup_result(const struct lookup *lookup, struct endpoints *out,
                               struct farm_error *err)
{
    if (!lookup->done)
        return FARM_EBUSY;
    if (lookup->failure)
        return farm_fail(err, FARM_EUNREACHABLE, "cannot look up its name (%s)",
                         gai_strerror(lookup->failure));
    *out = lookup->endpoints;
    return FARM_OK;
}

void lookup_free(struct lookup *lookup)
{
    if (lookup && --lookup->owners == 0)
        free(lookup);
}

static int compare_hosts(const void *a, const void *b)
{
    return strverscmp(((const struct address *)a)->host, ((const struct address *)b)->host);
}

enum farm_status lookup_every(const struct address *name, size_t most, struct buffer *out,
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
