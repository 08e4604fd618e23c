#include "farmer/net/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "common/msgpack/writer.h"
#include "farmer/base/descriptor.h"
#include "farmer/net/context.h"
#include "farmer/net/key_file.h"
#include "farmer/net/private_farm.h"

/* What one of several addresses gets before the next is tried. */
#define ADDRESS_PATIENCE_MS 2000
/* A reply may pass the farm's limit by the headers of its items. */
#define REPLY_OVERHEAD ((size_t)MAX_ITEMS_IN_FLIGHT * ITEM_OVERHEAD)
#define LARGEST_MESSAGE_LIMIT ((size_t)2 << 30)
#define SHORTEST_TTL_MS 10

struct connection *connection_open(struct remote_farm *farm, struct task *task, mono_ms now)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->farm = farm;
    connection->task = task;
    connection->epoch = remote_farm_token(farm, &connection->token);
    connection->only_refused = true;
    connection->began = now;
    stream_init(&connection->stream, -1, MAX_GREETING);
    notice_subscribe(&farm->farmer->job_done, &connection->job_done, task);
    return connection;
}

static void close_socket(struct connection *connection)
{
    task_unwatch(connection->task);
    descriptor_close(&connection->stream.fd);
}

void connection_close(struct connection **connection)
{
    if (!*connection)
        return;
    notice_unsubscribe(&(*connection)->job_done);
    close_socket(*connection);
    stream_free(&(*connection)->stream);
    key_wipe(&(*connection)->key);
    free((*connection)->endpoints);
    free(*connection);
    *connection = NULL;
}

uint32_t connection_request(struct connection *connection, const char *method, size_t params)
{
    connection->last_id = connection->last_id == UINT32_MAX ? 1 : connection->last_id + 1;
    rpc_pack_request(&connection->stream.out, connection->last_id, method, params);
    return connection->last_id;
}

uint32_t connection_request_releases(struct connection *connection, size_t *ids, size_t *tokens)
{
    struct buffer *out = &connection->stream.out;
    size_t mark = out->size;
    uint32_t id = connection_request(connection, "release_batch", 2);

    if (remote_farm_pack_releases(connection->farm, out, ids, tokens))
        return id;
    out->size = mark;
    return 0;
}

enum farm_status connection_send(struct connection *connection, struct farm_error *err)
{
    struct stream *stream = &connection->stream;
    enum farm_status status = stream_flush(stream, err);

    if (status == FARM_OK && !task_watch(connection->task, stream->fd,
                                         stream_wants_write(stream) ? EPOLLIN | EPOLLOUT : EPOLLIN))
        return farm_fail(err, FARM_ESYSTEM, "cannot watch a socket (%s)", error_text(errno));
    return status;
}

/* An abstract name is free for anyone to take once our private farm has gone. */
static bool is_run_by_us(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static enum farm_status greet(struct connection *connection, struct farm_error *err)
{
    const struct farmer *farmer = connection->farm->farmer;
    struct buffer *out = &connection->stream.out;

    if (connection->endpoints->items[0].address.ss_family == AF_UNIX &&
        !is_run_by_us(connection->stream.fd))
        return farm_fail(err, FARM_EDENIED, "its socket belongs to another user");
    if (connection->has_key)
        connection->stream.tls = tls_client(connection->stream.fd, &connection->key);
    key_wipe(&connection->key);
    if (connection->has_key && !connection->stream.tls)
        return farm_out_of_memory(err);

    connection->state = CONNECTION_GREETING;
    connection_request(connection, "hello", 1);
    pack_map(out, 8);
    pack_field_bool(out, "notices", connection->takes_notices);
    pack_field_bool(out, "lz4", farmer->compression);
    pack_field_uint(out, "version", PROTOCOL_VERSION);
    pack_field_text(out, "holder", connection->token.text);
    pack_field_text(out, "name", farmer->name);
    pack_field_text(out, "user", farmer->user);
    pack_field_text(out, "host", farmer->host);
    pack_field_uint(out, "pid", (uint64_t)getpid());
    return connection_send(connection, err);
}

/* Returns 0 or an errno. */
static int start_connecting(struct connection *connection, mono_ms now)
{
    const struct sockaddr *address =
        (struct sockaddr *)&connection->endpoints->items[connection->tried].address;
    socklen_t size = connection->endpoints->items[connection->tried++].size;

    connection->stream.fd = descriptor_socket(address->sa_family, SOCK_STREAM);
    if (connection->stream.fd < 0)
        return errno;
    if (address->sa_family != AF_UNIX)
        setsockopt(connection->stream.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    connection->state = CONNECTION_CONNECTING;
    connection->next_address_at =
        connection->tried < connection->endpoints->count ? now + ADDRESS_PATIENCE_MS : NEVER;
    if (connect(connection->stream.fd, address, size) != 0 && errno != EINPROGRESS)
        return errno;
    return task_watch(connection->task, connection->stream.fd, EPOLLOUT) ? 0 : errno;
}

/* `cause` is why the address before failed, or 0 at first. */
static enum farm_status try_next_address(struct connection *connection, int cause, mono_ms now,
                                         struct farm_error *err)
{
    for (;;) {
        /* An address of a family that this host lacks says nothing about the farm. */
        connection->only_refused &=
            !cause || cause == ECONNREFUSED || cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT;
        connection->was_refused |= cause == ECONNREFUSED;
        close_socket(connection);
        if (connection->tried == connection->endpoints->count)
            break;
        cause = start_connecting(connection, now);
        if (!cause)
            return FARM_OK;
    }
    if (cause == EMFILE || cause == ENFILE)
        return farm_fail(err, FARM_ESYSTEM, "cannot make a socket (%s); raise `ulimit -n`",
                         error_text(cause));
    remote_farm_doubt_endpoints(connection->farm);
    if (!connection->was_refused || !connection->only_refused)
        return farm_fail(err, FARM_EUNREACHABLE, "cannot connect (%s)", error_text(cause));
    remote_farm_lose(connection->farm, connection->epoch, "it refuses connections");
    return farm_fail(err, FARM_EUNREACHABLE, "refused the connection: no farm is listening there");
}

static enum farm_status look_up(struct connection *connection, mono_ms now, struct farm_error *err)
{
    if (!connection->endpoints && !(connection->endpoints = malloc(sizeof *connection->endpoints)))
        return farm_out_of_memory(err);
    enum farm_status status =
        remote_farm_find_endpoints(connection->farm, connection->endpoints, err);
    if (status != FARM_OK)
        return status == FARM_EBUSY ? FARM_OK : status;
    notice_unsubscribe(&connection->job_done);
    return try_next_address(connection, 0, now, err);
}

static enum farm_status read_key(struct connection *connection, mono_ms now, struct farm_error *err)
{
    enum farm_status status = remote_farm_find_key(connection->farm, &connection->key_read,
                                                   &connection->key, &connection->has_key, err);
    if (status == FARM_EBUSY)
        task_wake_at(connection->task, now + KEY_FILE_PATIENCE_MS);
    if (status != FARM_OK)
        return status == FARM_EBUSY ? FARM_OK : status;
    connection->state = CONNECTION_LOOKING_UP;
    return look_up(connection, now, err);
}

static enum farm_status finish_connecting(struct connection *connection, uint32_t events,
                                          mono_ms now, struct farm_error *err)
{
    int cause = ETIMEDOUT;
    socklen_t size = sizeof cause;

    if (events)
        getsockopt(connection->stream.fd, SOL_SOCKET, SO_ERROR, &cause, &size);
    else if (now < connection->next_address_at)
        return FARM_OK;
    return cause ? try_next_address(connection, cause, now, err) : greet(connection, err);
}

enum farm_status connection_next_reply(struct connection *connection, struct rpc_message *reply,
                                       struct farm_error *err)
{
    struct span message;
    enum farm_status status;

    while ((status = stream_next(&connection->stream, &message, err)) == FARM_OK && message.size) {
        if (!rpc_read(message, reply))
            return farm_fail(err, FARM_EPROTOCOL, "it sent what is not MessagePack-RPC");
        if (reply->kind == RPC_NOTIFICATION && span_is(reply->method, "draining"))
            remote_farm_set_draining(connection->farm, wire_is_true(wire_at(reply->params, 0)));
        if (reply->kind == RPC_RESPONSE) /* A farm's parting words answer no request. */
            return reply->id ? FARM_OK : rpc_read_error(reply->error, err);
    }
    reply->id = 0;
    if (status != FARM_ELIMIT && status != FARM_EPROTOCOL)
        return status;
    error_prefix(err, "its answer makes no sense");
    return farm_fail(err, FARM_EPROTOCOL, "%s", err->message);
}

static mono_ms read_length_of_time(struct span greeting, const char *key)
{
    return clock_from_seconds(wire_real(wire_get(greeting, key), -1));
}

static enum farm_status read_greeting(struct connection *connection, struct span greeting,
                                      struct farm_error *err)
{
    struct farm_facts *facts = &connection->facts;
    uint64_t version = wire_uint(wire_get(greeting, "version"), 0);

    span_copy_text(wire_text(wire_get(greeting, "boot")), facts->boot.text,
                   sizeof facts->boot.text);
    facts->ttl = read_length_of_time(greeting, "lease_ttl");
    facts->max_message = wire_uint(wire_get(greeting, "max_message"), 0);
    facts->takes_shared_data = wire_is_true(wire_get(greeting, "shared_data"));
    facts->knows_projects = wire_get(greeting, "projects").size > 0;
    facts->takes_projects = wire_is_true(wire_get(greeting, "projects"));
    facts->knows_clones = wire_get(greeting, "clones").size > 0;
    facts->makes_clones = wire_is_true(wire_get(greeting, "clones"));
    facts->deadlines = (struct deadlines){read_length_of_time(greeting, "construct_timeout"),
                                          read_length_of_time(greeting, "reset_timeout"),
                                          read_length_of_time(greeting, "step_timeout")};
    if (version && version != PROTOCOL_VERSION)
        return farm_fail(err, FARM_EVERSION, "it speaks protocol %" PRIu64 ", not %d", version,
                         PROTOCOL_VERSION);
    if (!version || !facts->boot.text[0] || facts->max_message < MAX_GREETING ||
        facts->max_message > LARGEST_MESSAGE_LIMIT)
        return farm_fail(err, FARM_EPROTOCOL, "its answer to hello is not a farm's");

    facts->ttl = facts->ttl < SHORTEST_TTL_MS ? SHORTEST_TTL_MS : facts->ttl;
    connection->stream.max_message = facts->max_message + REPLY_OVERHEAD;
    connection->state = CONNECTION_READY;
    free(connection->endpoints);
    connection->endpoints = NULL;
    remote_farm_greeted(connection->farm, facts, &connection->epoch);
    if (connection->takes_notices)
        remote_farm_set_draining(connection->farm, wire_is_true(wire_get(greeting, "draining")));
    return FARM_OK;
}

static enum farm_status finish_greeting(struct connection *connection, struct farm_error *err)
{
    struct rpc_message reply;
    enum farm_status status = connection_next_reply(connection, &reply, err);

    if (status != FARM_OK || !reply.id)
        return status;
    return wire_is_nil(reply.error) ? read_greeting(connection, reply.result, err)
                                    : rpc_read_error(reply.error, err);
}

static enum farm_status exchange_bytes(struct connection *connection, uint32_t events,
                                       struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    if (events & ~(uint32_t)EPOLLOUT)
        status = stream_fill(&connection->stream, err);
    if (status == FARM_OK && events && connection->state == CONNECTION_GREETING)
        status = finish_greeting(connection, err);
    return status == FARM_OK && events ? connection_send(connection, err) : status;
}

/* The death of a private farm that is starting closes the socket, so it needs no deadline. */
static mono_ms greeting_deadline(const struct connection *connection)
{
    return remote_farm_is_starting(connection->farm)
               ? NEVER
               : connection->began + connection->farm->farmer->connect_timeout;
}

static enum farm_status advance(struct connection *connection, mono_ms now, struct farm_error *err)
{
    uint32_t events = task_take_events(connection->task);

    if (connection->state == CONNECTION_READING_KEY)
        return read_key(connection, now, err);
    if (connection->state == CONNECTION_LOOKING_UP)
        return look_up(connection, now, err);
    if (connection->state == CONNECTION_CONNECTING)
        return finish_connecting(connection, events, now, err);
    return exchange_bytes(connection, events, err);
}

static enum farm_status check_deadline(struct connection *connection, mono_ms now,
                                       struct farm_error *err)
{
    double seconds = clock_to_seconds(connection->farm->farmer->connect_timeout);

    if (connection->state == CONNECTION_CONNECTING)
        task_wake_at(connection->task, connection->next_address_at);
    task_wake_at(connection->task, greeting_deadline(connection));
    if (now < greeting_deadline(connection))
        return FARM_OK;
    if (connection->state == CONNECTION_READING_KEY)
        return farm_fail(err, FARM_EUNREACHABLE,
                         "the file system of its key file has not answered within %g s", seconds);
    remote_farm_doubt_endpoints(connection->farm);
    return farm_fail(err, FARM_EUNREACHABLE, "no answer within %g s", seconds);
}

enum farm_status connection_advance(struct connection *connection, mono_ms now,
                                    struct farm_error *err)
{
    struct remote_farm *farm = connection->farm;
    bool was_ready = connection_is_ready(connection);
    enum farm_status status = advance(connection, now, err);

    if (status == FARM_OK && connection->epoch != farm->epoch)
        status = farm_fail(err, FARM_ELOST, "the farm was lost");
    if (status == FARM_OK && !connection_is_ready(connection))
        status = check_deadline(connection, now, err);
    if (status == FARM_OK || was_ready)
        return status;

    if (farm->is_private && (status == FARM_ELOST || connection->was_refused))
        status = private_farm_explain(farm->farmer->private_farm, status, err);
    if (status == FARM_EDENIED || status == FARM_EVERSION)
        remote_farm_lose(farm, connection->epoch, err->message);
    return status;
}
