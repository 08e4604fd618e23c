#include "farmer/net/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "common/msgpack/writer.h"
#include "farmer/base/descriptor.h"
#include "farmer/net/context.h"
#include "farmer/net/private_farm.h"

#define MOST_IDLE_LINKS 256
#define LOOKUP_POLL_MS 2
/* What one of several addresses gets before the next is tried. */
#define ADDRESS_PATIENCE_MS 2000
/* A reply may pass the farm's limit by the headers of its items. */
#define REPLY_OVERHEAD ((size_t)MAX_ITEMS_IN_FLIGHT * 64)
#define LARGEST_MESSAGE_LIMIT ((size_t)2 << 30)
#define SHORTEST_TTL_MS 10

struct link *link_new(struct site *site)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->site = site;
    link->epoch = site_token(site, &link->token);
    link->place = NOT_WATCHED;
    link->only_refused = true;
    link->began = link->next_step_at = clock_now();
    list_init(&link->idle_link);
    stream_init(&link->stream, -1, MAX_GREETING);
    return link;
}

static struct link *take_idle(struct site *site)
{
    farmer_lock(site->farmer);
    struct list *node = list_shift(&site->idle_links);
    site->idle_count -= node != NULL;
    farmer_unlock(site->farmer);
    return node ? list_item(node, struct link, idle_link) : NULL;
}

struct link *link_take(struct site *site)
{
    struct link *link = take_idle(site);
    return link ? link : link_new(site);
}

void link_close(struct link **link)
{
    if (!*link)
        return;
    descriptor_close(&(*link)->stream.fd);
    stream_free(&(*link)->stream);
    free((*link)->endpoints);
    free(*link);
    *link = NULL;
}

void link_give_back(struct link **link)
{
    struct link *idle = *link;

    if (idle && idle->state == LINK_READY && !stream_unsent(&idle->stream)) {
        struct site *site = idle->site;
        idle->place = NOT_WATCHED;
        farmer_lock(site->farmer);
        if (idle->epoch == site->epoch && site->idle_count < MOST_IDLE_LINKS &&
            !site->farmer->closed) {
            list_append(site->idle_links.next, &idle->idle_link); /* The warmest is taken first. */
            site->idle_count++;
            *link = NULL;
        }
        farmer_unlock(site->farmer);
    }
    link_close(link);
}

void link_close_idle(struct site *site)
{
    for (struct link *link; (link = take_idle(site));)
        link_close(&link);
}

uint32_t link_request(struct link *link, const char *method, size_t params)
{
    link->last_id = link->last_id == UINT32_MAX ? 1 : link->last_id + 1;
    rpc_pack_request(&link->stream.out, link->last_id, method, params);
    return link->last_id;
}

uint32_t link_request_releases(struct link *link, size_t *ids, size_t *tokens)
{
    struct buffer *out = &link->stream.out;
    size_t mark = out->size;
    uint32_t id = link_request(link, "release_batch", 2);

    if (site_pack_releases(link->site, out, ids, tokens))
        return id;
    out->size = mark;
    return 0;
}

enum farm_status link_flush(struct link *link, struct farm_error *err)
{
    return stream_flush(&link->stream, err);
}

/* An abstract name is free for anyone to take once our private farm has gone. */
static bool is_run_by_us(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static enum farm_status greet(struct link *link, struct farm_error *err)
{
    const struct farmer *farmer = link->site->farmer;
    struct buffer *out = &link->stream.out;
    struct key key;
    bool has_key;

    if (link->site->is_private && !is_run_by_us(link->stream.fd))
        return farm_fail(err, FARM_EDENIED, "its socket belongs to another user");
    enum farm_status status = site_find_key(link->site, &key, &has_key, err);
    if (status == FARM_OK && has_key && !(link->stream.tls = tls_client(link->stream.fd, &key)))
        status = farm_out_of_memory(err);
    key_wipe(&key);
    if (status != FARM_OK)
        return status;

    link->state = LINK_GREETING;
    link->next_step_at = NEVER;
    link_request(link, "hello", 1);
    pack_map(out, 8);
    pack_field_bool(out, "notices", link->takes_notices);
    pack_field_bool(out, "lz4", farmer->compression);
    pack_field_uint(out, "version", PROTOCOL_VERSION);
    pack_field_text(out, "holder", link->token.text);
    pack_field_text(out, "name", farmer->name);
    pack_field_text(out, "user", farmer->user);
    pack_field_text(out, "host", farmer->host);
    pack_field_uint(out, "pid", (uint64_t)getpid());
    return link_flush(link, err);
}

/* Returns 0 or an errno. */
static int start_connecting(struct link *link, mono_ms now)
{
    const struct sockaddr *address =
        (struct sockaddr *)&link->endpoints->items[link->tried].address;
    socklen_t size = link->endpoints->items[link->tried++].size;

    link->stream.fd = descriptor_socket(address->sa_family);
    if (link->stream.fd < 0)
        return errno;
    if (address->sa_family != AF_UNIX)
        setsockopt(link->stream.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->state = LINK_CONNECTING;
    link->next_step_at = link->tried < link->endpoints->count ? now + ADDRESS_PATIENCE_MS : NEVER;
    return connect(link->stream.fd, address, size) == 0 || errno == EINPROGRESS ? 0 : errno;
}

/* `cause` is why the address before failed, or 0 at first. */
static enum farm_status try_next_address(struct link *link, int cause, mono_ms now,
                                         struct farm_error *err)
{
    for (;;) {
        /* An address of a family that this host lacks says nothing about the farm. */
        link->only_refused &=
            !cause || cause == ECONNREFUSED || cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT;
        link->was_refused |= cause == ECONNREFUSED;
        descriptor_close(&link->stream.fd);
        if (link->tried == link->endpoints->count)
            break;
        cause = start_connecting(link, now);
        if (!cause)
            return FARM_OK;
    }
    if (cause == EMFILE || cause == ENFILE)
        return farm_fail(err, FARM_ESYSTEM, "cannot make a socket (%s)", error_text(cause));
    site_doubt_endpoints(link->site);
    if (!link->was_refused || !link->only_refused)
        return farm_fail(err, FARM_EUNREACHABLE, "cannot connect (%s)", error_text(cause));
    site_lose(link->site, link->epoch, "it refuses connections");
    return farm_fail(err, FARM_EUNREACHABLE, "refused the connection: no farm is listening there");
}

static enum farm_status look_up(struct link *link, mono_ms now, struct farm_error *err)
{
    if (!link->endpoints && !(link->endpoints = malloc(sizeof *link->endpoints)))
        return farm_out_of_memory(err);
    enum farm_status status = site_find_endpoints(link->site, link->endpoints, err);
    if (status != FARM_EBUSY)
        return status == FARM_OK ? try_next_address(link, 0, now, err) : status;
    link->next_step_at = now + LOOKUP_POLL_MS + (now - link->began) / 16;
    return FARM_OK;
}

static enum farm_status finish_connecting(struct link *link, short events, mono_ms now,
                                          struct farm_error *err)
{
    int cause = ETIMEDOUT;
    socklen_t size = sizeof cause;

    if (events)
        getsockopt(link->stream.fd, SOL_SOCKET, SO_ERROR, &cause, &size);
    else if (now < link->next_step_at)
        return FARM_OK;
    return cause ? try_next_address(link, cause, now, err) : greet(link, err);
}

enum farm_status link_next_reply(struct link *link, struct rpc_message *reply,
                                 struct farm_error *err)
{
    struct span message;
    enum farm_status status;

    while ((status = stream_next(&link->stream, &message, err)) == FARM_OK && message.size) {
        if (!rpc_read(message, reply))
            return farm_fail(err, FARM_EPROTOCOL, "it sent what is not MessagePack-RPC");
        if (reply->kind == RPC_NOTIFICATION && span_is(reply->method, "draining"))
            site_set_draining(link->site, wire_is_true(wire_at(reply->params, 0)));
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

static enum farm_status read_greeting(struct link *link, struct span greeting,
                                      struct farm_error *err)
{
    struct farm_facts *facts = &link->facts;
    uint64_t version = wire_uint(wire_get(greeting, "version"), 0);

    span_copy_text(wire_text(wire_get(greeting, "boot")), facts->boot.text,
                   sizeof facts->boot.text);
    facts->ttl = read_length_of_time(greeting, "lease_ttl");
    facts->max_message = wire_uint(wire_get(greeting, "max_message"), 0);
    facts->longest_item = clock_min(NEVER, read_length_of_time(greeting, "construct_timeout") +
                                               read_length_of_time(greeting, "reset_timeout") +
                                               read_length_of_time(greeting, "step_timeout"));
    if (version && version != PROTOCOL_VERSION)
        return farm_fail(err, FARM_EVERSION, "it speaks protocol %" PRIu64 ", not %d", version,
                         PROTOCOL_VERSION);
    if (!version || !facts->boot.text[0] || facts->max_message < MAX_GREETING ||
        facts->max_message > LARGEST_MESSAGE_LIMIT)
        return farm_fail(err, FARM_EPROTOCOL, "its answer to hello is not a farm's");

    facts->ttl = facts->ttl < SHORTEST_TTL_MS ? SHORTEST_TTL_MS : facts->ttl;
    link->stream.max_message = facts->max_message + REPLY_OVERHEAD;
    link->state = LINK_READY;
    free(link->endpoints);
    link->endpoints = NULL;
    site_greeted(link->site, facts, &link->epoch);
    if (link->takes_notices)
        site_set_draining(link->site, wire_is_true(wire_get(greeting, "draining")));
    return FARM_OK;
}

static enum farm_status finish_greeting(struct link *link, struct farm_error *err)
{
    struct rpc_message reply;
    enum farm_status status = link_next_reply(link, &reply, err);

    if (status != FARM_OK || !reply.id)
        return status;
    return wire_is_nil(reply.error) ? read_greeting(link, reply.result, err)
                                    : rpc_read_error(reply.error, err);
}

static enum farm_status exchange_bytes(struct link *link, short events, struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    if (events & ~POLLOUT)
        status = stream_fill(&link->stream, err);
    if (status == FARM_OK && events && link->state == LINK_GREETING)
        status = finish_greeting(link, err);
    return status == FARM_OK && events ? link_flush(link, err) : status;
}

/* A private farm answers only when it has loaded its sources, and its death closes the socket. */
static mono_ms greeting_deadline(const struct link *link)
{
    return link->site->is_private ? NEVER : link->began + link->site->farmer->connect_timeout;
}

void link_watch(struct link *link, struct watch *watch)
{
    bool writing = link->state == LINK_CONNECTING || stream_wants_write(&link->stream);

    link->place = link->stream.fd < 0
                      ? NOT_WATCHED
                      : watch_add(watch, link->stream.fd, writing ? POLLIN | POLLOUT : POLLIN);
    if (link->state != LINK_READY)
        watch_until(watch, clock_min(link->next_step_at, greeting_deadline(link)));
}

static enum farm_status advance(struct link *link, short events, mono_ms now,
                                struct farm_error *err)
{
    if (link->state == LINK_LOOKING_UP)
        return look_up(link, now, err);
    if (link->state == LINK_CONNECTING)
        return finish_connecting(link, events, now, err);
    return exchange_bytes(link, events, err);
}

enum farm_status link_advance(struct link *link, const struct watch *watch, mono_ms now,
                              struct farm_error *err)
{
    bool was_ready = link->state == LINK_READY;
    short events = watch_events(watch, link->place);

    link->place = NOT_WATCHED;
    enum farm_status status = advance(link, events, now, err);
    if (status == FARM_OK && link->epoch != link->site->epoch)
        status = farm_fail(err, FARM_ELOST, "the farm was lost");
    if (status == FARM_OK && link->state != LINK_READY && now >= greeting_deadline(link)) {
        site_doubt_endpoints(link->site);
        status = farm_fail(err, FARM_EUNREACHABLE, "no answer within %g s",
                           clock_to_seconds(link->site->farmer->connect_timeout));
    }
    if (status == FARM_OK || was_ready)
        return status;

    if (link->site->is_private && (status == FARM_ELOST || link->was_refused))
        status = private_farm_explain(link->site->farmer->private_farm, status, err);
    if (status == FARM_EDENIED || status == FARM_EVERSION)
        site_lose(link->site, link->epoch, err->message);
    return status;
}
