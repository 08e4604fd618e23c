#include "farm/rpc/connection.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "farm/rpc/connections.h"
#include "farm/rpc/fetch.h"
#include "farm/rpc/keyring.h"
#include "farm/rpc/methods.h"
#include "farm/rpc/reservation.h"
#include "farm/rpc/run.h"
#include "farm/rpc/ship.h"

#define HIGH_WATER ((size_t)1 << 20)
/* One connection's requests are served for this long before the others get a turn. */
#define TURN_MS 10

void connection_mark_dirty(struct connection *connection)
{
    if (list_is_empty(&connection->dirty_link))
        list_append(&connection->server->connections->dirty, &connection->dirty_link);
}

void connection_end(struct connection *connection, enum connection_state state)
{
    if (connection->state < state) {
        connection->state = state;
        connection->state_since = clock_now();
    }
    connection_mark_dirty(connection);
}

bool connection_is_congested(const struct connection *connection)
{
    return stream_unsent(&connection->stream) > HIGH_WATER;
}

struct buffer *connection_reply(struct connection *connection, uint32_t id)
{
    rpc_pack_success(&connection->stream.out, id);
    connection_mark_dirty(connection);
    return &connection->stream.out;
}

void connection_refuse(struct connection *connection, uint32_t id, const struct farm_error *err)
{
    struct buffer error = {0};
    rpc_pack_error(&error, err->status, err->message, (struct span){NULL, 0});
    rpc_pack_failure(&connection->stream.out, id, buffer_span(&error));
    buffer_free(&error);
    connection_mark_dirty(connection);
}

void connection_refuse_and_close(struct connection *connection, uint32_t id,
                                 const struct farm_error *err)
{
    connections_log_rejection(connection->server->connections, connection->peer, err->message);
    connection_refuse(connection, id, err);
    connection_end(connection, CONNECTION_CLOSING);
}

static void take_message(struct connection *connection, struct span message, mono_ms now)
{
    struct rpc_message rpc;
    struct farm_error err;

    connection->backlog_since = now;
    if (!rpc_read(message, &rpc)) {
        error_set(&err, FARM_EPROTOCOL, "a request is [0, id, method, params]");
        connection_refuse_and_close(connection, 0, &err);
    } else if (rpc.kind == RPC_REQUEST) { /* Some stock clients send notifications unasked. */
        if (connection->holder)
            holder_renew(connection->holder, now);
        methods_dispatch(&(struct request){connection, rpc.id, rpc.params, now}, rpc.method);
    }
}

static bool has_turn(const struct connection *connection)
{
    return clock_now() <= connection->turn_ends;
}

static void take_messages(struct connection *connection)
{
    mono_ms now = clock_now();
    struct farm_error err;
    struct span message;

    connection_mark_dirty(connection);
    while (connection->state < CONNECTION_CLOSING) {
        connection->stalled = connection_is_congested(connection) ||
                              !list_is_empty(&connection->finished) || !has_turn(connection);
        if (connection->stalled)
            return;
        enum farm_status status = stream_next(&connection->stream, &message, &err);
        if (status == FARM_ELOST)
            connection_end(connection, CONNECTION_DEAD);
        else if (status != FARM_OK)
            connection_refuse_and_close(connection, 0, &err);
        else if (message.size)
            take_message(connection, message, now);
        else
            return;
        run_queue_replies(connection);
    }
}

/* A peer without TLS is still read, so that its hello can be told what it lacks. */
static void look_at_first_byte(struct connection *connection)
{
    struct keyring *keyring = connection->server->keyring;
    struct stream *stream = &connection->stream;
    uint8_t first = 0;

    if (keyring_is_keyed(keyring) && recv(stream->fd, &first, 1, MSG_PEEK) < 0 && errno == EAGAIN)
        return;
    connection->state = CONNECTION_HANDSHAKING;
    if (first == TLS_FIRST_BYTE)
        stream->tls = tls_server(stream->fd, keyring_key_at, keyring);
}

/* Closing with input unread would reset the connection, and the peer could lose our last reply. */
static void discard_input(struct connection *connection)
{
    char ignored[16384];
    ssize_t got = recv(connection->stream.fd, ignored, sizeof ignored, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        connection_end(connection, CONNECTION_DEAD);
}

static void receive(struct connection *connection)
{
    struct farm_error err;
    enum farm_status status = stream_fill(&connection->stream, &err);

    if (status == FARM_OK) {
        take_messages(connection);
    } else if (status == FARM_ELOST) {
        connection_end(connection, CONNECTION_DEAD);
    } else {
        connections_log_rejection(connection->server->connections, connection->peer, err.message);
        connection->shut = true;
        connection_end(connection, CONNECTION_CLOSING);
    }
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;
    (void)fd;

    connection->turn_ends = clock_now() + TURN_MS;
    if (connection->state == CONNECTION_NEW)
        look_at_first_byte(connection);
    if (what & (EV_WRITE | EV_TIMEOUT))
        connection_mark_dirty(connection);
    else if (connection->state == CONNECTION_CLOSING)
        discard_input(connection);
    else if (connection->state != CONNECTION_NEW)
        receive(connection);
    server_settle(connection->server);
}

struct connection *connection_new(struct server *server, int fd, const char *peer)
{
    struct connection *connection = must_allocate(1, sizeof *connection);

    connection->server = server;
    connection->state_since = connection->backlog_since = connection->moved_at = clock_now();
    (void)snprintf(connection->peer, sizeof connection->peer, "%.63s", peer);
    list_init(&connection->link);
    list_init(&connection->dirty_link);
    list_init(&connection->running);
    list_init(&connection->finished);
    stream_init(&connection->stream, fd, MAX_GREETING);
    connection->readable = loop_event_new(server, fd, EV_READ, on_ready, connection);
    connection->writable = loop_event_new(server, fd, EV_WRITE, on_ready, connection);
    connection->next_turn = loop_event_new(server, -1, 0, on_ready, connection);
    loop_event_watch(connection->readable, true);
    return connection;
}

/* Items that are running go on, and their outcomes are stored for the holder's next connection. */
static void leave_holder(struct connection *connection)
{
    struct holder *holder = connection->holder;

    reservations_drop(connection);
    run_drop_calls(connection);
    ship_drop_requests(connection);
    fetch_drop_requests(connection);
    connection->holder = NULL;
    if (holder && connection->anonymous)
        holder_end(connection->server->pool, holder, clock_now());
    else if (holder)
        holder_disconnect(connection->server->pool, holder, clock_now());
}

bool connection_flush(struct connection *connection)
{
    struct stream *stream = &connection->stream;

    run_queue_replies(connection);
    if (connection->state >= CONNECTION_CLOSING)
        leave_holder(connection);
    if (connection->state == CONNECTION_DEAD)
        return false;
    if (!connection->shut && stream_flush(stream, NULL) != FARM_OK) {
        connection_end(connection, CONNECTION_DEAD);
        return true;
    }

    if (connection->state == CONNECTION_CLOSING) {
        connection->stalled = false;
        connection->shut |= !stream_wants_write(stream);
        if (connection->shut)
            shutdown(stream->fd, SHUT_WR);
    } else if (!connection_is_congested(connection)) {
        if (!list_is_empty(&connection->finished))
            connection_mark_dirty(connection);
        else if (connection->stalled && has_turn(connection))
            take_messages(connection);
        else if (connection->stalled)
            event_add(connection->next_turn, &(struct timeval){0});
    }
    loop_event_watch(connection->readable, !connection->stalled);
    loop_event_watch(connection->writable, !connection->shut && stream_wants_write(stream));
    return true;
}

void connection_free(struct connection *connection)
{
    INVARIANT(!connection->holder);
    list_remove(&connection->link);
    list_remove(&connection->dirty_link);
    loop_event_free(&connection->readable);
    loop_event_free(&connection->writable);
    loop_event_free(&connection->next_turn);
    close(connection->stream.fd);
    stream_free(&connection->stream);
    free(connection);
}
