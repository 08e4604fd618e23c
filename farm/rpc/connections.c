#include "farm/rpc/connections.h"

#include "common/base/log.h"
#include "farm/process/template_exec.h"
#include "farm/rpc/keyring.h"

#define MAX_HANDSHAKING 256
#define HANDSHAKE_MS 5000 /* From connecting to a successful hello. */
#define CLOSING_MS 1000
#define SLOWEST_MESSAGE_MS 300000
#define STUCK_MS 30000 /* With bytes buffered, and none moving. */
#define LEAST_BACKLOG_LIMIT ((size_t)64 << 20)
#define SMALL_BACKLOG ((size_t)16 << 10) /* Any peer may have this much, whatever the total. */
#define REJECTIONS_LOGGED_A_SECOND 10

struct connections *connections_new(struct server *server)
{
    struct connections *connections = must_allocate(1, sizeof *connections);
    size_t descriptors = descriptor_limit_get();

    connections->server = server;
    list_init(&connections->handshaking);
    list_init(&connections->established);
    list_init(&connections->dirty);
    /* Peers never get more than five eighths of the descriptors: workers need the rest. */
    connections->max_handshaking = size_min(MAX_HANDSHAKING, descriptors / 8);
    connections->max_established = size_min(server->config->max_connections, descriptors / 2);
    connections->max_backlog = 4 * server->config->max_message + LEAST_BACKLOG_LIMIT;
    return connections;
}

void connections_free(struct connections *connections)
{
    INVARIANT(!connections || (list_is_empty(&connections->handshaking) &&
                               list_is_empty(&connections->established)));
    free(connections);
}

void connections_log_rejection(struct connections *connections, const char *peer,
                               const char *reason)
{
    mono_ms now = clock_now();
    if (now >= connections->rejections_since + 1000) {
        connections->rejections_since = now;
        connections->rejections = 0;
    }
    if (++connections->rejections <= REJECTIONS_LOGGED_A_SECOND)
        log_warning("turned away %s: %s", peer, reason);
}

static void drop(struct connections *connections, struct connection *connection, const char *why)
{
    if (connection->state < CONNECTION_CLOSING)
        connections_log_rejection(connections, connection->peer, why);
    connection_end(connection, CONNECTION_DEAD);
}

static size_t count_open(const struct list *list)
{
    size_t count = 0;
    list_each (node, list)
        count += list_item(node, struct connection, link)->state != CONNECTION_DEAD;
    return count;
}

/* Prefers an old connection that is silent or closing, since one that has begun to speak is more
 * likely to be a real client. */
static struct connection *choose_handshake_to_drop(const struct connections *connections)
{
    struct connection *oldest = NULL;
    size_t seen = 0;

    list_each (node, &connections->handshaking) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->state == CONNECTION_DEAD)
            continue;
        if (connection->state != CONNECTION_HANDSHAKING && seen < connections->max_handshaking / 2)
            return connection;
        oldest = seen++ ? oldest : connection;
    }
    return oldest;
}

struct connection *connections_add(struct connections *connections, int fd, const char *name,
                                   bool no_room)
{
    struct connection *connection = connection_new(connections->server, fd, name);
    struct connection *evicted =
        count_open(&connections->handshaking) < connections->max_handshaking
            ? NULL
            : choose_handshake_to_drop(connections);
    if (evicted)
        drop(connections, evicted, "too many connections have not said hello");
    connection->no_room = no_room;
    list_append(&connections->handshaking, &connection->link);
    return connection;
}

static struct account *account_of(const struct connections *connections,
                                  const struct connection *connection)
{
    const struct tls *tls = connection->stream.tls;
    return keyring_account(connections->server->keyring, tls ? tls_proven_key(tls) : NULL);
}

enum farm_status connections_establish(struct connections *connections,
                                       struct connection *connection, const struct id *token,
                                       struct farm_error *err)
{
    struct account *account = account_of(connections, connection);

    if (!account)
        return farm_fail(err, FARM_EDENIED,
                         "this farm needs a key, and none was given: pass its file as key_file, "
                         "--key-file or ENVFARM_KEY_FILE");
    if (connection->no_room)
        return farm_fail(err, FARM_ELIMIT, "the farm is out of file descriptors");
    if (count_open(&connections->established) >= connections->max_established)
        return farm_fail(err, FARM_ELIMIT, "the farm has its limit of %zu connections",
                         connections->max_established);

    connection->state = CONNECTION_ESTABLISHED;
    connection->holder = holder_connect(connections->server->pool, token, account, clock_now());
    connection->stream.max_message = connections->server->config->max_message;
    list_remove(&connection->link);
    list_append(&connections->established, &connection->link);
    return FARM_OK;
}

/* Drops the peer that has been slow for longest. It can reconnect and fetch its stored results. */
static void shed_backlog(struct connections *connections)
{
    struct connection *slowest = NULL;

    list_each (node, &connections->established) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->state == CONNECTION_DEAD)
            return; /* This one's buffers are about to be freed, which may be enough. */
        if (connection->backlog > SMALL_BACKLOG &&
            (!slowest || connection->backlog_since < slowest->backlog_since))
            slowest = connection;
    }
    if (slowest)
        drop(connections, slowest, "the farm's buffers are full, and this peer is the slowest");
}

static void count_backlog(struct connections *connections, struct connection *connection,
                          size_t backlog)
{
    if (backlog && !connection->backlog)
        connection->backlog_since = connection->moved_at = clock_now();
    connections->backlog = connections->backlog - connection->backlog + backlog;
    connection->backlog = backlog;
    if (backlog && connections->backlog > connections->max_backlog)
        shed_backlog(connections);
}

bool connections_flush(struct connections *connections)
{
    bool busy = !list_is_empty(&connections->dirty);

    for (struct list *node; (node = list_shift(&connections->dirty));) {
        struct connection *connection = list_item(node, struct connection, dirty_link);
        const struct stream *stream = &connection->stream;
        if (connection_flush(connection)) {
            count_backlog(connections, connection, stream_unread(stream) + stream_unsent(stream));
        } else {
            count_backlog(connections, connection, 0);
            connection_free(connection);
        }
    }
    return busy;
}

static void sweep_one(struct connections *connections, struct connection *connection, mono_ms now)
{
    if (connection->moved != connection->stream.moved) {
        connection->moved = connection->stream.moved;
        connection->moved_at = now;
    }
    stream_trim(&connection->stream);

    if (connection->state == CONNECTION_CLOSING && now > connection->state_since + CLOSING_MS)
        connection_end(connection, CONNECTION_DEAD);
    else if (connection->state < CONNECTION_ESTABLISHED &&
             now > connection->state_since + HANDSHAKE_MS)
        drop(connections, connection, "it did not say hello within 5 s");
    else if (connection->backlog && now > connection->moved_at + STUCK_MS)
        drop(connections, connection, "it has stopped in the middle of a message for 30 s");
    else if (connection->backlog && now > connection->backlog_since + SLOWEST_MESSAGE_MS)
        drop(connections, connection, "one message has taken it 5 minutes");
    else if (connection->holder && connection->anonymous &&
             connection->calls + connection->reservations)
        holder_renew(connection->holder,
                     now); /* A simple client waits for each reply in silence. */
}

void connections_sweep(struct connections *connections, mono_ms now)
{
    list_each (node, &connections->handshaking)
        sweep_one(connections, list_item(node, struct connection, link), now);
    list_each (node, &connections->established)
        sweep_one(connections, list_item(node, struct connection, link), now);
}

void connections_forget_holder(struct connections *connections, const struct holder *holder)
{
    list_each (node, &connections->established) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->holder == holder) {
            connection->holder = NULL;
            connection_end(connection, CONNECTION_CLOSING);
        }
    }
}

void connections_check_keys(struct connections *connections)
{
    struct pool *pool = connections->server->pool;

    list_each (node, &pool->holders) {
        struct holder *holder = list_item(node, struct holder, link);
        if (keyring_is_revoked(connections->server->keyring, holder->account))
            holder_end(pool, holder, clock_now());
    }
    list_each (node, &connections->established) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->holder &&
            account_of(connections, connection) != connection->holder->account)
            drop(connections, connection, "its key has been replaced");
    }
    pool_quotas_changed(pool);
}

void connections_drop_all(struct connections *connections)
{
    list_each (node, &connections->handshaking)
        connection_end(list_item(node, struct connection, link), CONNECTION_DEAD);
    list_each (node, &connections->established)
        connection_end(list_item(node, struct connection, link), CONNECTION_DEAD);
}
