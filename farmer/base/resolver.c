#include "farmer/base/resolver.h"

#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "common/base/thread.h"

struct resolver {
    atomic_int owners; /* The caller, and the thread while it runs. */
    atomic_bool done;
    struct address address;
    int failure;
    struct endpoints endpoints;
};

static int resolve(struct resolver *resolver, int flags)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    struct endpoints *endpoints = &resolver->endpoints;
    struct addrinfo *all;
    char port[8];

    (void)snprintf(port, sizeof port, "%u", resolver->address.port);
    int failure = getaddrinfo(resolver->address.host, port, &hints, &all);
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
    struct resolver *resolver = context;
    resolver->failure = resolve(resolver, 0);
    resolver->done = true;
    resolver_free(resolver);
    return NULL;
}

struct resolver *resolver_start(const struct address *address)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);
    pthread_t thread;

    if (!resolver)
        return NULL;
    resolver->address = *address;
    resolver->done = resolve(resolver, AI_NUMERICHOST) == 0;
    resolver->owners = resolver->done ? 1 : 2;
    if (resolver->done)
        return resolver;
    if (thread_start(&thread, "farmer-lookup", run, resolver, NULL) != FARM_OK) {
        free(resolver);
        return NULL;
    }
    pthread_detach(thread);
    return resolver;
}

enum farm_status resolver_result(const struct resolver *resolver, struct endpoints *out,
                                 struct farm_error *err)
{
    if (!resolver->done)
        return FARM_EBUSY;
    if (resolver->failure)
        return farm_fail(err, FARM_EUNREACHABLE, "cannot look up its name (%s)",
                         gai_strerror(resolver->failure));
    *out = resolver->endpoints;
    return FARM_OK;
}

void resolver_free(struct resolver *resolver)
{
    if (resolver && --resolver->owners == 0)
        free(resolver);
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
