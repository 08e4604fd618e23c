/* All the connections, and the limits that keep any of them from harming the rest. */
#ifndef FARM_RPC_CONNECTIONS_H
#define FARM_RPC_CONNECTIONS_H

#include "farm/rpc/connection.h"

struct connections {
    struct server *server;
    struct list handshaking; /* Those that have not said hello, oldest first. */
    struct list established;
    struct list dirty;
    size_t max_handshaking, max_established;
    size_t backlog, max_backlog; /* Bytes buffered for all of them together. */
    mono_ms rejections_since;
    size_t rejections;
};

struct connections *connections_new(struct server *server);
void connections_free(struct connections *connections);

/* Takes over the descriptor. With `no_room`, the peer is only told that the farm is out of
 * descriptors. */
struct connection *connections_add(struct connections *connections, int fd, const char *name,
                                   bool no_room);
/* Makes a handshaking connection ESTABLISHED, as one of the holder with this token. */
FARM_MUST_CHECK enum farm_status connections_establish(struct connections *connections,
                                                       struct connection *connection,
                                                       const struct id *token,
                                                       struct farm_error *err);
/* Flushes every dirty connection, and frees the dead ones. True if there was any. */
bool connections_flush(struct connections *connections);
void connections_sweep(struct connections *connections, mono_ms now);

void connections_forget_holder(struct connections *connections, const struct holder *holder);
/* Drops the connections of keys that were replaced, and the holders of those that were revoked. */
void connections_check_keys(struct connections *connections);
void connections_drop_all(struct connections *connections);
/* Logs why a peer was turned away, at a bounded rate. */
void connections_log_rejection(struct connections *connections, const char *peer,
                               const char *reason);

#endif
