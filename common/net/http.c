#include "common/net/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netdb.h>
#include <stdio.h>

#include "common/base/clock.h"

#define BACKLOG 16

/* evhttp tells of no connection before its request is whole, so we keep a reference to each one's
 * bufferevent. The descriptor is closed when that is dropped. */
struct client {
    struct bufferevent *socket;
    mono_ms deadline;
};

struct http {
    struct evhttp *server;
    struct evconnlistener *listener; /* `server` owns it. */
    struct event *timer;
    http_handler *handler;
    void *context;
    struct client clients[HTTP_MAX_CONNECTIONS];
};

/* Freeing a bufferevent clears its callbacks. */
static bool has_left(const struct client *client)
{
    bufferevent_event_cb on_event = NULL;
    if (client->socket)
        bufferevent_getcb(client->socket, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void disconnect(struct client *client)
{
    if (!has_left(client))
        bufferevent_trigger_event(client->socket, BEV_EVENT_READING | BEV_EVENT_EOF, 0);
    if (client->socket)
        bufferevent_decref(client->socket);
    client->socket = NULL;
}

static struct bufferevent *admit(struct event_base *base, void *context)
{
    struct http *http = context;
    struct client *place = http->clients;

    for (size_t i = 1; i < HTTP_MAX_CONNECTIONS && !has_left(place); i++) {
        if (has_left(&http->clients[i]) || http->clients[i].deadline < place->deadline)
            place = &http->clients[i];
    }
    disconnect(place);
    place->socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    INVARIANT(place->socket);
    place->deadline = clock_now() + HTTP_TIMEOUT_MS;
    bufferevent_incref(place->socket);
    bufferevent_setwatermark(place->socket, EV_READ, 0, 2 * HTTP_MAX_HEADERS);
    return place->socket;
}

/* Out of descriptors, the socket stays readable, and the loop would spin. The timer resumes it. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)context;
    evconnlistener_disable(listener);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct http *http = context;
    mono_ms now = clock_now();
    (void)fd, (void)what;

    for (size_t i = 0; i < HTTP_MAX_CONNECTIONS; i++) {
        if (has_left(&http->clients[i]) || now > http->clients[i].deadline)
            disconnect(&http->clients[i]);
    }
    evconnlistener_enable(http->listener);
}

static void on_request(struct evhttp_request *request, void *context)
{
    const struct http *http = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));

    http->handler(request, path ? path : "", http->context);
}

/* Returns NULL, or why it cannot. */
static const char *listen_on(struct http *http, struct event_base *base, struct address *address)
{
    const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    struct addrinfo *all;
    char port[8];

    (void)snprintf(port, sizeof port, "%u", address->port);
    int failure =
        getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (failure)
        return gai_strerror(failure);
    for (const struct addrinfo *info = all; info && !http->listener; info = info->ai_next) {
        http->listener = evconnlistener_new_bind(base, NULL, NULL, flags, BACKLOG, info->ai_addr,
                                                 (int)info->ai_addrlen);
        failure = errno;
    }
    freeaddrinfo(all);
    if (!http->listener)
        return error_text(failure);

    INVARIANT(evhttp_bind_listener(http->server, http->listener));
    evconnlistener_set_error_cb(http->listener, on_accept_error);
    if (getsockname(evconnlistener_get_fd(http->listener), (struct sockaddr *)&bound, &size) == 0 &&
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV) ==
            0)
        address->port = (uint16_t)strtoul(port, NULL, 10);
    return NULL;
}

enum farm_status http_open(struct event_base *base, struct address *address, http_handler *handler,
                           void *context, struct http **out, struct farm_error *err)
{
    struct http *http = must_allocate(1, sizeof *http);
    char text[ADDRESS_TEXT_SIZE];

    http->handler = handler;
    http->context = context;
    http->server = evhttp_new(base);
    http->timer = event_new(base, -1, EV_PERSIST, on_timer, http);
    INVARIANT(http->server && http->timer);
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http->server, HTTP_MAX_HEADERS);
    evhttp_set_max_body_size(http->server, 0);
    evhttp_set_timeout(http->server, HTTP_TIMEOUT_MS / 1000);
    evhttp_set_bevcb(http->server, admit, http);
    evhttp_set_gencb(http->server, on_request, http);

    const char *cause = listen_on(http, base, address);
    *out = cause ? NULL : http;
    if (cause) {
        http_free(http);
        address_format(address, text);
        return farm_fail(err, FARM_ECONFIG, "cannot listen on %s: %s", text, cause);
    }
    event_add(http->timer, &(struct timeval){.tv_sec = 1});
    return FARM_OK;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    evhttp_free(http->server);
    for (size_t i = 0; i < HTTP_MAX_CONNECTIONS; i++)
        disconnect(&http->clients[i]);
    event_free(http->timer);
    free(http);
}

void http_reply(struct evhttp_request *request, int code, const char *content_type,
                struct span body)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    evhttp_add_header(headers, "Content-Type", content_type);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "Connection", "close");
    if (body.size && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body.data, body.size);
    evhttp_send_reply(request, code, NULL, NULL);
}

void http_reply_text(struct evhttp_request *request, int code, const char *text)
{
    http_reply(request, code, "text/plain; charset=utf-8", span_of_text(text));
}
