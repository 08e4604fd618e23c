/* What all parts of a running farm share. One libevent loop turns sockets, signals and the clock
 * into events for the lease core, and carries out the core's effects. Every callback ends with
 * server_settle(). Nothing is written or freed before that, so no part is ever re-entered. */
#ifndef FARM_LOOP_CONTEXT_H
#define FARM_LOOP_CONTEXT_H

#include <event2/event.h>

#include "farm/config/config.h"
#include "farm/core/pool.h"
#include "farm/telemetry/telemetry.h"

#define SERVER_SIGNAL_COUNT 5

struct server {
    struct config *config; /* Only env_sources_add_on_demand() changes it. */
    int argc;              /* The words that made `config`, to read it again. */
    char *const *argv;
    struct id boot;
    struct event_base *base;
    struct event *tick;
    struct event *signals[SERVER_SIGNAL_COUNT];
    struct event *lifeline; /* Only a private farm has one. */

    /* What the lower layers need from those above them. server_init() sets these. */
    void (*settle)(struct server *server);
    /* A source has loaded, or `failure` says why it cannot. */
    void (*source_loaded)(struct server *server, const struct farm_error *failure);
    const struct method_entry *admin_methods; /* They end at a NULL name. */

    struct pool *pool;
    struct keyring *keyring;
    struct listener *listener;
    struct connections *connections;
    struct supervisor *supervisor;
    struct confinement *confinement; /* NULL without --confine. */
    struct env_source *sources;      /* One for each source in `config`, in its order. */
    struct list reservations;
    struct list shared_data;
    struct list projects, ship_requests, fetches;
    struct telemetry telemetry;
    struct http *metrics;

    bool takes_no_projects; /* It has nowhere to keep them. */
    bool serving;
    bool stopping;
    mono_ms stop_at;      /* After SIGTERM: when it stops, even with leases left. */
    mono_ms kill_at;      /* While stopping: when the workers that remain are killed. */
    mono_ms kill_busy_at; /* From then on, a stopping private farm kills workers that run a call. */
    mono_ms last_tick, last_sweep, grace_until;
    struct farm_error failure; /* Why it could not start. */
};

/* Shares out slots, writes what has been queued, and frees what has ended. */
static inline void server_settle(struct server *server)
{
    server->settle(server);
}

/* A persistent event that has not been added yet. */
struct event *loop_event_new(struct server *server, int fd, short what, event_callback_fn callback,
                             void *context);
/* Adds the event to the loop or deletes it, unless it is in that state already. Accepts NULL. */
void loop_event_watch(struct event *event, bool wanted);
/* Frees `*event`, which may be NULL, and sets it to NULL. */
void loop_event_free(struct event **event);
/* The same, and closes its descriptor. */
void loop_event_close(struct event **event);

#endif
