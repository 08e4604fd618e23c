#include "farm/rpc/methods.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/random.h"
#include "common/config/suggest.h"
#include "common/msgpack/writer.h"
#include "farm/rpc/connections.h"
#include "farm/rpc/drain.h"
#include "farm/rpc/fetch.h"
#include "farm/rpc/reservation.h"
#include "farm/rpc/run.h"
#include "farm/rpc/ship.h"

#define MAX_TOKENS_RELEASED 256
#define MAX_METHODS 64

enum farm_status methods_read_token(struct span packed, struct id *token, struct farm_error *err)
{
    struct span text = wire_text(packed);

    if (wire_is_nil(packed))
        random_id(token);
    else if (text.size && text.size <= ID_LENGTH && !memchr(text.data, 0, text.size))
        span_copy_text(text, token->text, sizeof token->text);
    else
        return farm_fail(err, FARM_EINVAL, "a token is text of 1 to %d characters", ID_LENGTH);
    return FARM_OK;
}

static void label_holder(struct connection *connection, struct span greeting)
{
    char name[48];
    char user[32];
    char host[48];

    span_copy_text(wire_text(wire_get(greeting, "name")), name, sizeof name);
    span_copy_text(wire_text(wire_get(greeting, "user")), user, sizeof user);
    span_copy_text(wire_text(wire_get(greeting, "host")), host, sizeof host);
    (void)snprintf(connection->holder->label, sizeof connection->holder->label,
                   "%s%s%s%s%.47s, pid %" PRIu64, name, name[0] ? " of " : "", user,
                   user[0] ? "@" : "", host[0] ? host : connection->peer,
                   wire_uint(wire_get(greeting, "pid"), 0));
}

static enum farm_status accept_hello(struct connection *connection, struct span greeting,
                                     struct farm_error *err)
{
    uint64_t version = wire_uint(wire_get(greeting, "version"), 0);
    struct span holder = wire_get(greeting, "holder");
    struct id token;

    if (version != PROTOCOL_VERSION)
        return farm_fail(err, FARM_EVERSION,
                         "this farm speaks protocol %d, not %" PRIu64
                         "; hello takes {\"version\": %d}",
                         PROTOCOL_VERSION, version, PROTOCOL_VERSION);
    enum farm_status status = methods_read_token(holder, &token, err);
    if (status == FARM_OK)
        status = connections_establish(connection->server->connections, connection, &token, err);
    if (status != FARM_OK)
        return status;
    connection->anonymous = wire_is_nil(holder);
    connection->takes_notices = wire_is_true(wire_get(greeting, "notices"));
    connection->may_compress = wire_is_true(wire_get(greeting, "lz4")) && !connection->is_local;
    label_holder(connection, greeting);
    telemetry_note_holder(connection->holder, greeting, connection->peer);
    return FARM_OK;
}

static void pack_length_of_time(struct buffer *out, const char *key, mono_ms length)
{
    pack_text(out, key);
    if (length >= NEVER)
        pack_nil(out);
    else
        pack_real(out, clock_to_seconds(length));
}

static enum farm_status hello(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    const struct server *server = connection->server;
    const struct config *config = server->config;

    if (connection->holder)
        return farm_fail(err, FARM_EINVAL, "this connection has said hello already");
    if (accept_hello(connection, wire_at(request->params, 0), err) != FARM_OK) {
        connection_refuse_and_close(connection, request->id, err);
        return FARM_OK;
    }
    struct buffer *out = connection_reply(connection, request->id);
    size_t map = pack_map_open(out);
    pack_field_uint(out, "version", PROTOCOL_VERSION);
    pack_field_bool(out, "draining", server->pool->draining);
    pack_field_text(out, "release", FARMER_VERSION);
    pack_field_text(out, "boot", server->boot.text);
    pack_field_uint(out, "max_message", config->max_message);
    pack_field_bool(out, "shared_data", true);
    pack_field_bool(out, "projects", !server->takes_no_projects);
    pack_field_bool(out, "clones", !config->confine);
    pack_length_of_time(out, "lease_ttl", server->pool->settings.ttl);
    pack_length_of_time(out, "construct_timeout", config->construct_timeout);
    pack_length_of_time(out, "reset_timeout", config->reset_timeout);
    pack_length_of_time(out, "step_timeout", config->step_timeout);
    pack_map_close(out, map);
    return FARM_OK;
}

static enum farm_status heartbeat(const struct request *request, struct farm_error *err)
{
    (void)err;
    pack_nil(connection_reply(request->connection, request->id));
    return FARM_OK;
}

static enum farm_status goodbye(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    (void)err;
    pack_nil(connection_reply(connection, request->id));
    holder_end(connection->server->pool, connection->holder, request->now);
    return FARM_OK;
}

static enum farm_status describe(const struct request *request, struct farm_error *err)
{
    const struct server *server = request->connection->server;
    const struct config *config = server->config;
    struct pool_counts counts = pool_count(server->pool);
    struct buffer *out = connection_reply(request->connection, request->id);
    (void)err;

    size_t map = pack_map_open(out);
    pack_field_uint(out, "capacity", server->pool->settings.capacity);
    pack_field_uint(out, "free", counts.free);
    pack_field_uint(out, "leased", counts.leased);
    pack_field_uint(out, "recovering", counts.recovering);
    pack_field_uint(out, "held", request->connection->holder->leased);
    pack_field_uint(out, "waiting", pool_count_waiting(server->pool));
    pack_field_uint(out, "cpus", config->cpus);
    pack_text(out, "envs");
    pack_array(out, config->source_count);
    for (size_t i = 0; i < config->source_count; i++)
        pack_text(out, config->sources[i].name);
    pack_map_close(out, map);
    return FARM_OK;
}

static bool release_one(const struct request *request, struct span id)
{
    struct pool *pool = request->connection->server->pool;
    struct lease *lease = lease_find(pool, request->connection->holder, id);
    if (lease)
        lease_release(pool, lease, request->now);
    return lease != NULL;
}

static enum farm_status release(const struct request *request, struct farm_error *err)
{
    struct span id = wire_text(wire_at(request->params, 0));
    if (!id.size)
        return farm_fail(err, FARM_EINVAL, "release takes a lease's id");
    bool released = release_one(request, id);
    pack_bool(connection_reply(request->connection, request->id), released);
    return FARM_OK;
}

static enum farm_status release_batch(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    struct reader ids = reader_of(wire_at(request->params, 0));
    struct reader tokens = reader_of(wire_at(request->params, 1));
    size_t id_count = read_array(&ids);
    size_t token_count = read_array(&tokens);
    size_t released = 0;

    if (ids.failed)
        return farm_fail(err, FARM_EINVAL, "release_batch takes an array of ids");
    if (id_count > MAX_ITEMS_IN_FLIGHT || token_count > MAX_TOKENS_RELEASED)
        return farm_fail(err, FARM_ELIMIT, "release_batch takes at most %d ids and %d tokens",
                         MAX_ITEMS_IN_FLIGHT, MAX_TOKENS_RELEASED);
    while (id_count--)
        released += release_one(request, wire_text(read_value(&ids)));
    while (token_count--) {
        struct span token = wire_text(read_value(&tokens));
        reservations_cancel(connection->server, connection->holder, token);
        lease_release_acquired(connection->server->pool, connection->holder, token, request->now);
    }
    pack_uint(connection_reply(connection, request->id), released);
    return FARM_OK;
}

static const struct method_entry lease_methods[] = {
    {"run", run_items}, /* First, since it is nearly all of the traffic. */
    {"step", run_step},
    {"reset", run_reset},
    {"inspect", run_inspect},
    {"heartbeat", heartbeat},
    {"hello", hello},
    {"goodbye", goodbye},
    {"describe", describe},
    {"spaces", reservation_spaces},
    {"acquire", reservation_acquire},
    {"acquire_batch", reservation_acquire_batch},
    {"reserve", reservation_reserve},
    {"commit", reservation_commit},
    {"ship", ship_request},
    {"fetch", fetch_request},
    {"drain", drain_request},
    {"release", release},
    {"release_batch", release_batch},
    {NULL, NULL},
};

static method *find_method(const struct method_entry *entry, struct span name)
{
    while (entry->name && !span_is(name, entry->name))
        entry++;
    return entry->run;
}

static size_t add_names(const struct method_entry *entry, const char **names, size_t count)
{
    for (; entry->name && count < MAX_METHODS; entry++)
        names[count++] = entry->name;
    return count;
}

static enum farm_status unknown_method(const struct server *server, struct span name,
                                       struct farm_error *err)
{
    const char *names[MAX_METHODS];
    size_t count = add_names(server->admin_methods, names, add_names(lease_methods, names, 0));
    char typed[64];

    span_copy_text(name, typed, sizeof typed);
    return suggest_unknown(typed, "method", names, count, NULL, err);
}

static enum farm_status check_watcher(struct span name, struct farm_error *err)
{
    static const char *const allowed[] = {"hello",  "heartbeat", "describe", "status",
                                          "leases", "logs",      "errors"};

    for (size_t i = 0; i < sizeof allowed / sizeof *allowed; i++) {
        if (span_is(name, allowed[i]))
            return FARM_OK;
    }
    return farm_fail(err, FARM_EDENIED,
                     "a private farm can be watched, but only its trainer may use or change it");
}

static enum farm_status run_method(const struct request *request, struct span name,
                                   struct farm_error *err)
{
    if (!request->connection->holder && !span_is(name, "hello"))
        return farm_fail(err, FARM_EPROTOCOL, "the first request must be hello({\"version\": %d})",
                         PROTOCOL_VERSION);

    if (request->connection->only_watches && check_watcher(name, err) != FARM_OK)
        return err->status;

    const struct server *server = request->connection->server;
    method *run = find_method(lease_methods, name);
    if (!run)
        run = find_method(server->admin_methods, name);
    return run ? run(request, err) : unknown_method(server, name, err);
}

void methods_dispatch(const struct request *request, struct span name)
{
    struct farm_error err;

    if (run_method(request, name, &err) == FARM_OK)
        return;
    if (request->connection->holder)
        connection_refuse(request->connection, request->id, &err);
    else
        connection_refuse_and_close(request->connection, request->id, &err);
}
