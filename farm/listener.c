#include "farm/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/protocol/private_farm.h"
#include "farm/own_address.h"
#include "farm/process/limits.h"
#include "farm/registrar.h"
#include "farm/rpc/connections.h"
#include "farm/watch_socket.h"

#define MAX_SOCKETS 8
#define ACCEPTS_AT_ONCE 16

struct listener {
    struct server *server;
    struct address address;
    struct event *events[MAX_SOCKETS];
    size_t count;
    int watch_socket; /* One of `events` has it. Or -1. */
    /* A descriptor that is closed when they run out, so that one more peer can be accepted and told
     * so. */
    int spare;
    bool paused;
    bool warned_of_peers;
    struct periodic_thread *registrar;
};

static in_port_t *port_of(struct sockaddr *address)
{
    return address->sa_family == AF_INET ? &((struct sockaddr_in *)address)->sin_port
                                         : &((struct sockaddr_in6 *)address)->sin6_port;
}

static bool is_our_trainer(struct listener *listener, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    /* The user id is then our own too, so anyone could be asking us to run code. */
    if (peer.pid == getpid() && !listener->warned_of_peers) {
        listener->warned_of_peers = true;
        log_error("a private farm cannot recognise its trainer here: the kernel does not say who "
                  "has connected (SO_PEERCRED), as in gVisor before November 2025. Update gVisor, "
                  "or start a farm with `farm serve` and name it in farms=");
    }
    return peer.pid == getppid();
}

static void admit(struct listener *listener, int fd, struct sockaddr *from, socklen_t size)
{
    struct address peer = {.host = "unknown"};
    char name[ADDRESS_TEXT_SIZE] = "the trainer";
    char port[8];

    if (from->sa_family != AF_UNIX) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (getnameinfo(from, size, peer.host, sizeof peer.host, port, sizeof port,
                        NI_NUMERICHOST | NI_NUMERICSERV) == 0)
            peer.port = (uint16_t)strtoul(port, NULL, 10);
        address_format(&peer, name);
    } else if (!is_our_trainer(listener, fd)) {
        close(fd);
        return;
    }
    struct connection *connection =
        connections_add(listener->server->connections, fd, name, listener->spare < 0);
    connection->is_local = from->sa_family == AF_UNIX || sockaddr_is_loopback(from);
}

static void admit_watcher(struct listener *listener, int fd)
{
    if (!watch_socket_admits(fd)) {
        close(fd);
        return;
    }
    struct connection *connection =
        connections_add(listener->server->connections, fd, "a watcher", listener->spare < 0);
    connection->is_local = connection->only_watches = true;
}

static void set_paused(struct listener *listener, bool paused)
{
    listener->paused = paused;
    for (size_t i = 0; i < listener->count; i++)
        loop_event_watch(listener->events[i], !paused);
}

static void on_acceptable(evutil_socket_t socket, short what, void *context)
{
    struct listener *listener = context;
    (void)what;

    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        struct sockaddr_storage from = {0};
        socklen_t size = sizeof from;
        int fd = accept4(socket, (struct sockaddr *)&from, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            if (socket == listener->watch_socket)
                admit_watcher(listener, fd);
            else
                admit(listener, fd, (struct sockaddr *)&from, size);
            continue;
        }
        if (errno == EAGAIN || errno == ECONNABORTED)
            break;
        /* The socket stays readable, so without a pause the loop would spin. */
        set_paused(listener, true);
        if (listener->spare < 0)
            break;
        close(listener->spare);
        listener->spare = -1;
    }
    server_settle(listener->server);
}

void listener_resume(struct listener *listener)
{
    if (!listener->paused)
        return;
    if (listener->spare < 0)
        listener->spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (listener->spare >= 0)
        set_paused(listener, false);
}

static void add_socket(struct listener *listener, int fd)
{
    listener->events[listener->count++] =
        loop_event_new(listener->server, fd, EV_READ, on_acceptable, listener);
}

/* Returns 0 or an errno. The first address settles a port of 0 for the others. */
static int bind_address(struct listener *listener, const struct addrinfo *info)
{
    int fd = socket(info->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    socklen_t size = info->ai_addrlen;

    if (fd < 0)
        return errno;
    *port_of(info->ai_addr) = htons(listener->address.port);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, info->ai_addr, size) != 0 || getsockname(fd, info->ai_addr, &size) != 0) {
        int cause = errno;
        close(fd);
        return cause;
    }
    listener->address.port = ntohs(*port_of(info->ai_addr));
    add_socket(listener, fd);
    return 0;
}

static enum farm_status cannot_listen(const struct listener *listener, const char *cause,
                                      struct farm_error *err)
{
    char text[ADDRESS_TEXT_SIZE];
    address_format(&listener->address, text);
    return farm_fail(err, FARM_ECONFIG, "cannot listen on %s: %s", text, cause);
}

static bool is_repeated(const struct addrinfo *all, const struct addrinfo *info)
{
    for (; all != info; all = all->ai_next) {
        *port_of(all->ai_addr) = *port_of(info->ai_addr);
        if (all->ai_addrlen == info->ai_addrlen &&
            memcmp(all->ai_addr, info->ai_addr, info->ai_addrlen) == 0)
            return true;
    }
    return false;
}

static enum farm_status bind_all(struct listener *listener, const struct addrinfo *all,
                                 struct farm_error *err)
{
    const struct config *config = listener->server->config;
    int cause = 0;

    for (const struct addrinfo *info = all; info; info = info->ai_next) {
        if (!sockaddr_is_loopback(info->ai_addr) && !config->key_count && !config->insecure)
            return cannot_listen(listener,
                                 "beyond loopback, anyone on the network could use this farm.\n"
                                 "Make a key, and give it to the farm and to each trainer:\n"
                                 "    farm keygen farm.key\n"
                                 "    farm serve --key-file farm.key ...\n"
                                 "On a network that you trust, --insecure does without.",
                                 err);
    }
    /* A name may have an address that this host lacks, such as ::1 without IPv6. */
    for (const struct addrinfo *info = all; info && listener->count < MAX_SOCKETS;
         info = info->ai_next) {
        cause = is_repeated(all, info) ? 0 : bind_address(listener, info);
        if (cause && cause != EADDRNOTAVAIL && cause != EAFNOSUPPORT)
            return cannot_listen(listener, error_text(cause), err);
    }
    return listener->count ? FARM_OK : cannot_listen(listener, error_text(cause), err);
}

enum farm_status listener_open(struct server *server, struct listener **out, struct farm_error *err)
{
    struct listener *listener = must_allocate(1, sizeof *listener);
    struct addrinfo *all;

    *out = listener;
    listener->server = server;
    listener->address = server->config->listen;
    listener->spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
    listener->watch_socket = -1;
    if (server->config->private_farm) {
        add_socket(listener, PRIVATE_LISTENER_FD);
        return FARM_OK;
    }

    int failure = getaddrinfo(listener->address.host, NULL,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (failure)
        return cannot_listen(listener, gai_strerror(failure), err);
    enum farm_status status = bind_all(listener, all, err);
    freeaddrinfo(all);
    return status == FARM_OK ? registrar_prepare(server->config, err) : status;
}

static void warn_of_limits(const struct config *config)
{
    struct worker_room room = limits_room();

    if (room.workers < config->capacity)
        log_warning("this farm can start workers for only %zu of its %zu slots, under %s. %s",
                    room.workers, config->capacity, room.limit, room.remedy);
}

enum farm_status listener_start(struct listener *listener, struct farm_error *err)
{
    const struct config *config = listener->server->config;
    char text[ADDRESS_TEXT_SIZE];

    listener->watch_socket = watch_socket_open(config);
    if (listener->watch_socket >= 0)
        add_socket(listener, listener->watch_socket);
    limits_measure(config->capacity);
    for (size_t i = 0; i < listener->count; i++) {
        if (listen(event_get_fd(listener->events[i]), SOMAXCONN) != 0)
            return cannot_listen(listener, error_text(errno), err);
    }
    set_paused(listener, false);
    if (config->private_farm)
        return FARM_OK;

    enum farm_status status =
        registrar_start(config, event_get_fd(listener->events[0]), &listener->registrar, err);
    if (status != FARM_OK)
        return status;
    address_format(&listener->address, text);
    log_info("farm %s serves %zu slots on %s, %s", FARMER_VERSION, config->capacity, text,
             config->key_count ? "with TLS" : "without a key");
    warn_of_limits(config);
    printf("listening on %s\n", text);
    (void)fflush(stdout);
    return FARM_OK;
}

void listener_close(struct listener *listener)
{
    registrar_stop(listener->registrar);
    listener->registrar = NULL;
    while (listener->count)
        loop_event_close(&listener->events[--listener->count]);
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    listener_close(listener);
    if (listener->spare >= 0)
        close(listener->spare);
    free(listener);
}
