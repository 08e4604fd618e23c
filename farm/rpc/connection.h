/* One peer's connection: its requests in, its replies out. */
#ifndef FARM_RPC_CONNECTION_H
#define FARM_RPC_CONNECTION_H

#include "common/net/stream.h"
#include "farm/loop/context.h"
#include "farm/rpc/compression_policy.h"

/* A connection is NEW until its first byte, HANDSHAKING until its hello, and then ESTABLISHED. From
 * any state it can go to CLOSING, which sends what is queued, and to DEAD. */
enum connection_state {
    CONNECTION_NEW,
    CONNECTION_HANDSHAKING,
    CONNECTION_ESTABLISHED,
    CONNECTION_CLOSING,
    CONNECTION_DEAD
};

struct connection {
    struct list link;       /* In the list of handshaking or of established connections. */
    struct list dirty_link; /* It has something to do in server_settle(). */
    struct server *server;
    enum connection_state state;
    mono_ms state_since;
    char peer[64];
    bool no_room; /* It took the farm's last descriptor. */
    bool shut;    /* It is CLOSING, and has sent everything. */
    bool stalled; /* It has requests that wait for its replies to be read, or for its turn. */
    mono_ms turn_ends;

    struct stream stream;
    struct event *readable, *writable, *next_turn;
    bool is_local;     /* On loopback or a Unix socket. */
    bool only_watches; /* It came to a private farm from another process than the trainer. */
    bool takes_notices;
    bool may_compress;
    struct compression_policy compression;
    size_t backlog;        /* Bytes buffered, as last added to the total of all connections. */
    mono_ms backlog_since; /* When it last finished a request, or had no backlog. */
    uint64_t moved;        /* The stream's count of bytes moved, as it was at `moved_at`. */
    mono_ms moved_at;

    struct holder *holder; /* Set while it is ESTABLISHED. */
    bool anonymous;        /* It named no holder, so it has no other connection for heartbeats. */
    struct list running;   /* Calls with items that are still running. */
    struct list finished;  /* Calls whose replies wait for room. */
    size_t calls, items, reservations;
};

struct request {
    struct connection *connection;
    uint32_t id;
    struct span params;
    mono_ms now;
};

struct connection *connection_new(struct server *server, int fd, const char *peer);
/* Queues finished replies, writes, and takes up requests that had to wait. Returns false if the
 * connection is DEAD, and must be freed. */
bool connection_flush(struct connection *connection);
void connection_free(struct connection *connection);

/* Starts a reply. The caller appends the result. */
struct buffer *connection_reply(struct connection *connection, uint32_t id);
void connection_refuse(struct connection *connection, uint32_t id, const struct farm_error *err);
/* Sends the error in a reply numbered `id`, and then closes the connection. */
void connection_refuse_and_close(struct connection *connection, uint32_t id,
                                 const struct farm_error *err);
/* Moves to CLOSING or DEAD. The connection keeps its holder until connection_flush(). */
void connection_end(struct connection *connection, enum connection_state state);
void connection_mark_dirty(struct connection *connection);
/* True if so much output is queued that no more requests should be served. */
bool connection_is_congested(const struct connection *connection);

#endif
