#include "farm/rpc/drain.h"

#include "common/base/log.h"
#include "common/msgpack/writer.h"
#include "farm/rpc/connections.h"

void drain_set(struct server *server, bool draining)
{
    if (server->pool->draining == draining)
        return;
    pool_set_draining(server->pool, draining);
    list_each (node, &server->connections->established) {
        struct connection *connection = list_item(node, struct connection, link);
        if (!connection->takes_notices || connection_is_congested(connection))
            continue;
        rpc_pack_notification(&connection->stream.out, "draining", 1);
        pack_bool(&connection->stream.out, draining);
        connection_mark_dirty(connection);
    }
}

enum farm_status drain_request(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    struct server *server = connection->server;
    struct span draining = wire_at(request->params, 0);

    if (!connection->holder->account->admin)
        return farm_fail(err, FARM_EDENIED, "draining needs a key with the right to administer");
    if (wire_type_of(draining) != WIRE_BOOL)
        return farm_fail(err, FARM_EINVAL, "drain takes true or false");
    if (!wire_is_true(draining) && server->stop_at < NEVER)
        return farm_fail(err, FARM_EINVAL, "the farm has had SIGTERM, and is about to stop");

    log_info("%s has %s draining", connection->holder->label,
             wire_is_true(draining) ? "begun" : "ended");
    drain_set(server, wire_is_true(draining));
    struct buffer *out = connection_reply(connection, request->id);
    pack_map(out, 1);
    pack_field_uint(out, "leased", server->pool->leased);
    return FARM_OK;
}
