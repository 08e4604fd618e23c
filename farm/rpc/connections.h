/* All the connections, and the limits that keep any of them from harming the rest. */
#ifndef FARM_RPC_CONNECTIONS_H
#define FARM_RPC_CONNECTIONS_H

#include "farm/rpc/connection.h"

struct peers {
    struct server *server;
    struct list strangers; /* No hello yet. Oldest first. */
    struct list known;
    struct list dirty;
    size_t max_strangers, max_known;
    size_t backlog, max_backlog; /* Bytes buffered for all of them together. */
    mono_ms complaints_since;
    size_t complaints;
};

struct peers *peers_new(struct server *server);
void peers_free(struct peers *peers);

/* Takes over the descriptor. An unwelcome peer is only told that the farm has no room for it. */
struct connection *peers_admit(struct peers *peers, int fd, const char *name, bool unwelcome);
/* Makes a stranger KNOWN, as a connection of the holder with this token. */
FARM_MUST_CHECK enum farm_status peers_welcome(struct peers *peers, struct connection *connection,
                                               const struct id *token, struct farm_error *err);
/* True if it did anything. */
bool peers_flush(struct peers *peers);
void peers_sweep(struct peers *peers, mono_ms now);

void peers_forget_holder(struct peers *peers, const struct holder *holder);
/* Drops the connections of keys that were replaced, and the holders of those that were revoked. */
void peers_check_keys(struct peers *peers);
void peers_drop_all(struct peers *peers);
/* Logs a peer's misdeed, at a bounded rate. */
void peers_complain(struct peers *peers, const char *peer, const char *misdeed);

#endif
