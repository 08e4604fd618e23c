#include "tests/c/support/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/msgpack/scanner.h"
#include "common/protocol/rpc.h"

enum { MAX_PROXIES = 8, MAX_OPEN = 64, CHUNK = 16384 };

struct pipeline {
    bool open;
    size_t number;
    int from[2]; /* By direction: the socket that it is read from. */
    bool swallowing[2];
    struct buffer requests; /* The start of one that is not yet whole. */
};

struct proxy {
    const char *address;
    uint16_t farm_port;
    int listener;

    pthread_mutex_t lock; /* Guards the rest. */
    enum proxy_mode mode;
    struct pipeline pipelines[MAX_OPEN];
    size_t connections;
    struct buffer methods; /* Of each request so far, with a NUL after it. */

    bool armed, cut, cut_resets;
    enum proxy_direction cut_direction;
    size_t bytes_to_cut, spared;
};

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void pipeline_close(struct pipeline *pipeline)
{
    close(pipeline->from[PROXY_REQUESTS]);
    close(pipeline->from[PROXY_REPLIES]);
    buffer_free(&pipeline->requests);
    pipeline->open = false;
}

static void accept_one(struct proxy *proxy)
{
    struct sockaddr_in address = loopback(proxy->farm_port);
    struct pipeline *pipeline = proxy->pipelines;
    int farmer = accept4(proxy->listener, NULL, NULL, SOCK_CLOEXEC);

    if (farmer < 0)
        return;
    while (pipeline->open)
        if (++pipeline == proxy->pipelines + MAX_OPEN)
            abort();
    int farm = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool dead = proxy->mode == PROXY_SWALLOW;
    *pipeline = (struct pipeline){true, proxy->connections++, {farmer, farm}, {dead, dead}, {0}};
    for (int i = 0; i < 2; i++)
        setsockopt(pipeline->from[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (proxy->mode == PROXY_HANG_UP || farm < 0 ||
        connect(farm, (struct sockaddr *)&address, sizeof address) != 0)
        pipeline_close(pipeline);
}

static void count_requests(struct proxy *proxy, struct buffer *seen)
{
    struct rpc_message request;
    struct farm_error err;
    size_t size;

    while (scanner_scan(&(struct scanner){0}, buffer_span(seen), DEFAULT_MAX_MESSAGE, &size,
                        &err) == FARM_OK &&
           size && rpc_read((struct span){seen->data, size}, &request)) {
        buffer_append(&proxy->methods, request.method.data, request.method.size);
        buffer_append(&proxy->methods, "", 1);
        buffer_drop_front(seen, size);
    }
}

static void relay(struct proxy *proxy, struct pipeline *pipeline, enum proxy_direction direction)
{
    char bytes[CHUNK];
    ssize_t got = recv(pipeline->from[direction], bytes, sizeof bytes, MSG_DONTWAIT);

    if (got <= 0 && pipeline->swallowing[direction] && direction == PROXY_REPLIES) {
        close(pipeline->from[direction]); /* On a dead link, not even the farm's close arrives. */
        pipeline->from[direction] = -1;
        pipeline->swallowing[PROXY_REQUESTS] = true;
    } else if (got <= 0) {
        pipeline_close(pipeline);
    }
    if (got <= 0 || pipeline->swallowing[direction])
        return;

    size_t size = (size_t)got;
    if (proxy->armed && direction == proxy->cut_direction && pipeline->number != proxy->spared) {
        size = size_min(size, proxy->bytes_to_cut);
        proxy->bytes_to_cut -= size;
        proxy->cut = !proxy->bytes_to_cut;
    }
    if (direction == PROXY_REQUESTS) {
        buffer_append(&pipeline->requests, bytes, size);
        count_requests(proxy, &pipeline->requests);
    }
    send(pipeline->from[!direction], bytes, size, MSG_NOSIGNAL);
    if (proxy->armed && proxy->cut) {
        setsockopt(pipeline->from[PROXY_REQUESTS], SOL_SOCKET, SO_LINGER,
                   &(struct linger){proxy->cut_resets, 0}, sizeof(struct linger));
        pipeline_close(pipeline);
        proxy->armed = false;
    }
}

/* Only this thread opens and closes sockets, so it may read them without the lock. */
static void *serve(void *context)
{
    struct proxy *proxy = context;
    struct pollfd watched[2 * MAX_OPEN + 1];

    for (;;) {
        for (size_t i = 0; i < 2 * MAX_OPEN; i++) {
            const struct pipeline *pipeline = &proxy->pipelines[i / 2];
            watched[i] = (struct pollfd){pipeline->open ? pipeline->from[i % 2] : -1, POLLIN, 0};
        }
        watched[2 * MAX_OPEN] = (struct pollfd){proxy->listener, POLLIN, 0};
        if (poll(watched, 2 * MAX_OPEN + 1, -1) < 0)
            continue;
        pthread_mutex_lock(&proxy->lock);
        for (size_t i = 0; i < 2 * MAX_OPEN; i++) {
            if (watched[i].revents && proxy->pipelines[i / 2].open)
                relay(proxy, &proxy->pipelines[i / 2], (enum proxy_direction)(i % 2));
        }
        if (watched[2 * MAX_OPEN].revents)
            accept_one(proxy);
        pthread_mutex_unlock(&proxy->lock);
    }
    return NULL;
}

struct proxy *proxy_start(uint16_t farm_port)
{
    static struct proxy proxies[MAX_PROXIES];
    static size_t count;
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    pthread_t thread;

    ck_assert_uint_lt(count, MAX_PROXIES);
    struct proxy *proxy = &proxies[count++];
    proxy->farm_port = farm_port;
    proxy->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    ck_assert(proxy->listener >= 0 &&
              bind(proxy->listener, (struct sockaddr *)&address, size) == 0 &&
              listen(proxy->listener, MAX_OPEN) == 0 &&
              getsockname(proxy->listener, (struct sockaddr *)&address, &size) == 0);
    proxy->address = test_format("127.0.0.1:%d", ntohs(address.sin_port));
    pthread_mutex_init(&proxy->lock, NULL);
    ck_assert(pthread_create(&thread, NULL, serve, proxy) == 0 && pthread_detach(thread) == 0);
    return proxy;
}

const char *proxy_address(const struct proxy *proxy)
{
    return proxy->address;
}

void proxy_hang_up_except(struct proxy *proxy, size_t spared)
{
    pthread_mutex_lock(&proxy->lock);
    for (struct pipeline *each = proxy->pipelines; each < proxy->pipelines + MAX_OPEN; each++) {
        if (each->open && each->number != spared)
            shutdown(each->from[PROXY_REQUESTS], SHUT_RDWR);
    }
    pthread_mutex_unlock(&proxy->lock);
}

void proxy_set_mode(struct proxy *proxy, enum proxy_mode mode)
{
    pthread_mutex_lock(&proxy->lock);
    proxy->mode = mode;
    for (size_t i = 0; i < 2 * MAX_OPEN && mode == PROXY_SWALLOW; i++)
        proxy->pipelines[i / 2].swallowing[i % 2] = true;
    pthread_mutex_unlock(&proxy->lock);
    if (mode == PROXY_HANG_UP)
        proxy_hang_up_except(proxy, SIZE_MAX);
}

void proxy_swallow(struct proxy *proxy, size_t connection, enum proxy_direction direction)
{
    pthread_mutex_lock(&proxy->lock);
    for (struct pipeline *each = proxy->pipelines; each < proxy->pipelines + MAX_OPEN; each++)
        each->swallowing[direction] |= each->number == connection;
    pthread_mutex_unlock(&proxy->lock);
}

void proxy_arm_cut(struct proxy *proxy, enum proxy_direction direction, size_t bytes, size_t spared)
{
    pthread_mutex_lock(&proxy->lock);
    proxy->armed = true;
    proxy->cut = false;
    proxy->cut_resets = bytes % 2;
    proxy->cut_direction = direction;
    proxy->bytes_to_cut = bytes;
    proxy->spared = spared;
    pthread_mutex_unlock(&proxy->lock);
}

bool proxy_disarm_cut(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    bool cut = proxy->cut;
    proxy->armed = false;
    pthread_mutex_unlock(&proxy->lock);
    return cut;
}

size_t proxy_connections(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    size_t count = proxy->connections;
    pthread_mutex_unlock(&proxy->lock);
    return count;
}

size_t proxy_requests(struct proxy *proxy, const char *method)
{
    size_t count = 0;

    pthread_mutex_lock(&proxy->lock);
    for (size_t at = 0; at < proxy->methods.size;) {
        const char *name = (const char *)proxy->methods.data + at;
        count += !method || strcmp(name, method) == 0;
        at += strlen(name) + 1;
    }
    pthread_mutex_unlock(&proxy->lock);
    return count;
}
