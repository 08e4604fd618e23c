#include "farm/rpc/connections.h"

#include "common/base/log.h"
#include "farm/process/template_exec.h"
#include "farm/rpc/keyring.h"

#define MAX_STRANGERS 256
#define GREETING_MS 5000 /* From connecting to a successful hello. */
#define PARTING_MS 1000
#define SLOWEST_MESSAGE_MS 300000
#define STUCK_MS 30000 /* With bytes buffered, and none moving. */
#define LEAST_BACKLOG_LIMIT ((size_t)64 << 20)
#define SMALL_BACKLOG ((size_t)16 << 10) /* Any peer may have this much, whatever the total. */
#define COMPLAINTS_A_SECOND 10

struct peers *peers_new(struct server *server)
{
    struct peers *peers = must_allocate(1, sizeof *peers);
    size_t descriptors = launch_descriptor_limit();

    peers->server = server;
    list_init(&peers->strangers);
    list_init(&peers->known);
    list_init(&peers->dirty);
    /* Peers never get more than five eighths of the descriptors: workers need the rest. */
    peers->max_strangers = size_min(MAX_STRANGERS, descriptors / 8);
    peers->max_known = size_min(server->config->max_connections, descriptors / 2);
    peers->max_backlog = 4 * server->config->max_message + LEAST_BACKLOG_LIMIT;
    return peers;
}

void peers_free(struct peers *peers)
{
    INVARIANT(!peers || (list_is_empty(&peers->strangers) && list_is_empty(&peers->known)));
    free(peers);
}

void peers_complain(struct peers *peers, const char *peer, const char *misdeed)
{
    mono_ms now = clock_now();
    if (now >= peers->complaints_since + 1000) {
        peers->complaints_since = now;
        peers->complaints = 0;
    }
    if (++peers->complaints <= COMPLAINTS_A_SECOND)
        log_warning("turned away %s: %s", peer, misdeed);
}

static void drop(struct peers *peers, struct connection *connection, const char *why)
{
    if (connection->state < CONNECTION_PARTING)
        peers_complain(peers, connection->peer, why);
    connection_end(connection, CONNECTION_DEAD);
}

static size_t count_living(const struct list *connections)
{
    size_t count = 0;
    list_each (node, connections)
        count += list_item(node, struct connection, link)->state != CONNECTION_DEAD;
    return count;
}

/* One that has at least begun to speak is more likely to be a farmer in mid-handshake. */
static struct connection *least_promising_stranger(const struct peers *peers)
{
    struct connection *oldest = NULL;
    size_t seen = 0;

    list_each (node, &peers->strangers) {
        struct connection *stranger = list_item(node, struct connection, link);
        if (stranger->state == CONNECTION_DEAD)
            continue;
        if (stranger->state != CONNECTION_STRANGER && seen < peers->max_strangers / 2)
            return stranger;
        oldest = seen++ ? oldest : stranger;
    }
    return oldest;
}

struct connection *peers_admit(struct peers *peers, int fd, const char *name, bool unwelcome)
{
    struct connection *connection = connection_new(peers->server, fd, name);
    struct connection *crowded_out = count_living(&peers->strangers) < peers->max_strangers
                                         ? NULL
                                         : least_promising_stranger(peers);
    if (crowded_out)
        drop(peers, crowded_out, "too many connections have not said hello");
    connection->unwelcome = unwelcome;
    list_append(&peers->strangers, &connection->link);
    return connection;
}

static struct account *account_of(const struct peers *peers, const struct connection *connection)
{
    const struct tls *tls = connection->stream.tls;
    return keyring_account(peers->server->keyring, tls ? tls_proven_key(tls) : NULL);
}

enum farm_status peers_welcome(struct peers *peers, struct connection *connection,
                               const struct id *token, struct farm_error *err)
{
    struct account *account = account_of(peers, connection);

    if (!account)
        return farm_fail(err, FARM_EDENIED,
                         "this farm needs a key, and none was given: pass its file as key_file, "
                         "--key-file or ENVFARM_KEY_FILE");
    if (connection->unwelcome)
        return farm_fail(err, FARM_ELIMIT, "the farm is out of file descriptors");
    if (count_living(&peers->known) >= peers->max_known)
        return farm_fail(err, FARM_ELIMIT, "the farm has its limit of %zu connections",
                         peers->max_known);

    connection->state = CONNECTION_KNOWN;
    connection->holder = holder_connect(peers->server->pool, token, account, clock_now());
    connection->stream.max_message = peers->server->config->max_message;
    list_remove(&connection->link);
    list_append(&peers->known, &connection->link);
    return FARM_OK;
}

/* The peer that has been slow for longest goes. It can come back for its stored results. */
static void shed_backlog(struct peers *peers)
{
    struct connection *slowest = NULL;

    list_each (node, &peers->known) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->state == CONNECTION_DEAD)
            return; /* Its share is about to be freed. */
        if (connection->backlog > SMALL_BACKLOG &&
            (!slowest || connection->backlog_since < slowest->backlog_since))
            slowest = connection;
    }
    if (slowest)
        drop(peers, slowest, "the farm's buffers are full, and this peer is the slowest");
}

static void count_backlog(struct peers *peers, struct connection *connection, size_t backlog)
{
    if (backlog && !connection->backlog)
        connection->backlog_since = connection->moved_at = clock_now();
    peers->backlog = peers->backlog - connection->backlog + backlog;
    connection->backlog = backlog;
    if (backlog && peers->backlog > peers->max_backlog)
        shed_backlog(peers);
}

bool peers_flush(struct peers *peers)
{
    bool busy = !list_is_empty(&peers->dirty);

    for (struct list *node; (node = list_shift(&peers->dirty));) {
        struct connection *connection = list_item(node, struct connection, dirty_link);
        const struct stream *stream = &connection->stream;
        if (connection_flush(connection)) {
            count_backlog(peers, connection, stream_unread(stream) + stream_unsent(stream));
        } else {
            count_backlog(peers, connection, 0);
            connection_free(connection);
        }
    }
    return busy;
}

static void sweep_one(struct peers *peers, struct connection *connection, mono_ms now)
{
    if (connection->moved != connection->stream.moved) {
        connection->moved = connection->stream.moved;
        connection->moved_at = now;
    }
    stream_trim(&connection->stream);

    if (connection->state == CONNECTION_PARTING && now > connection->state_since + PARTING_MS)
        connection_end(connection, CONNECTION_DEAD);
    else if (connection->state < CONNECTION_KNOWN && now > connection->state_since + GREETING_MS)
        drop(peers, connection, "it did not say hello within 5 s");
    else if (connection->backlog && now > connection->moved_at + STUCK_MS)
        drop(peers, connection, "it has stopped in the middle of a message for 30 s");
    else if (connection->backlog && now > connection->backlog_since + SLOWEST_MESSAGE_MS)
        drop(peers, connection, "one message has taken it 5 minutes");
    else if (connection->holder && connection->anonymous &&
             connection->calls + connection->reservations)
        holder_renew(connection->holder,
                     now); /* A simple client waits for each reply in silence. */
}

void peers_sweep(struct peers *peers, mono_ms now)
{
    list_each (node, &peers->strangers)
        sweep_one(peers, list_item(node, struct connection, link), now);
    list_each (node, &peers->known)
        sweep_one(peers, list_item(node, struct connection, link), now);
}

void peers_forget_holder(struct peers *peers, const struct holder *holder)
{
    list_each (node, &peers->known) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->holder == holder) {
            connection->holder = NULL;
            connection_end(connection, CONNECTION_PARTING);
        }
    }
}

void peers_check_keys(struct peers *peers)
{
    struct pool *pool = peers->server->pool;

    list_each (node, &pool->holders) {
        struct holder *holder = list_item(node, struct holder, link);
        if (keyring_is_revoked(peers->server->keyring, holder->account))
            holder_end(pool, holder, clock_now());
    }
    list_each (node, &peers->known) {
        struct connection *connection = list_item(node, struct connection, link);
        if (connection->holder && account_of(peers, connection) != connection->holder->account)
            drop(peers, connection, "its key has been replaced");
    }
    pool_quotas_changed(pool);
}

void peers_drop_all(struct peers *peers)
{
    list_each (node, &peers->strangers)
        connection_end(list_item(node, struct connection, link), CONNECTION_DEAD);
    list_each (node, &peers->known)
        connection_end(list_item(node, struct connection, link), CONNECTION_DEAD);
}
