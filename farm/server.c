#include "farm/server.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/net/http.h"
#include "common/protocol/private_farm.h"
#include "farm/admin/methods.h"
#include "farm/admin/metrics.h"
#include "farm/config/settings.h"
#include "farm/listener.h"
#include "farm/process/confinement.h"
#include "farm/process/env_source.h"
#include "farm/process/shared_data.h"
#include "farm/process/supervisor.h"
#include "farm/project/project.h"
#include "farm/rpc/connections.h"
#include "farm/rpc/drain.h"
#include "farm/rpc/fetch.h"
#include "farm/rpc/keyring.h"
#include "farm/rpc/reservation.h"
#include "farm/rpc/run.h"
#include "farm/rpc/ship.h"

#define TICK_MS 25
#define SWEEP_MS 250 /* How often the less urgent deadlines are checked. */
/* If the farm itself was stalled for this long, it reads its sockets before it enforces any
 * deadline, so that nobody is blamed for its own delay. */
#define STALL_MS 500
/* What envs get to close in when the trainer of a private farm has died. */
#define ORPHAN_GRACE_MS 500
/* What a call gets to finish in when the trainer of a private farm closes it after Ctrl-C. */
#define ABANDONED_CALL_GRACE_MS 1000

static bool has_workers(const struct pool *pool)
{
    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        if (!list_is_empty(&pool->workers[state]))
            return true;
    }
    return false;
}

static void settle(struct server *server)
{
    struct pool *pool = server->pool;
    bool busy;

    do {
        if ((pool->claims_stale || pool->queue_stale) && pool_settle(pool, clock_now()))
            reservations_serve(server, clock_now());
        busy = supervisor_flush(server->supervisor);
        busy |= connections_flush(server->connections);
    } while (busy || pool->claims_stale || pool->queue_stale);

    if (server->telemetry.trace.settled < server->telemetry.trace.count)
        trace_settle(&server->telemetry.trace);
    if (server->stopping && !has_workers(pool))
        event_base_loopbreak(server->base);
}

/* Workers get `grace` to close their envs, within their own deadlines. */
static void stop(struct server *server, mono_ms grace)
{
    mono_ms now = clock_now();

    server->kill_at = clock_min(server->kill_at, now + grace);
    if (server->stopping)
        return;
    server->stopping = true;
    listener_close(server->listener);
    list_each (node, &server->pool->holders)
        holder_end(server->pool, list_item(node, struct holder, link), now);
    connections_drop_all(server->connections);
}

static void on_source_loaded(struct server *server, const struct farm_error *failure)
{
    if (server->serving || server->stopping)
        return;
    for (size_t i = 0; !failure && i < server->config->source_count; i++) {
        if (!server->sources[i].newest->ready)
            return;
    }
    if (failure)
        server->failure = *failure;
    server->serving = !failure && listener_start(server->listener, &server->failure) == FARM_OK;
    if (!server->serving)
        stop(server, 0);
}

static void kill_remaining_workers(struct server *server, mono_ms now)
{
    list_each (node, &server->pool->workers[WORKER_CLOSING])
        worker_kill(server->pool, list_item(node, struct worker, link), "", now);
    if (now > server->kill_at + server->config->close_timeout) {
        log_error("a killed worker has not ended; leaving it to its guardian");
        supervisor_abandon_all(server->supervisor);
    }
}

/* A worker that is closing its envs, or is about to, keeps its close deadline. */
static void kill_busy_workers(struct server *server, mono_ms now)
{
    struct pool *pool = server->pool;

    list_each (node, &pool->workers[WORKER_CLOSING]) {
        struct worker *worker = list_item(node, struct worker, link);
        struct activity activity = pool->effects.activity(pool->effects.context, worker);
        if (!activity.idle && activity.op != OP_CLOSE)
            worker_kill(pool, worker, "", now);
    }
}

static void sweep(struct server *server, mono_ms now)
{
    server->last_sweep = now;
    connections_sweep(server->connections, now);
    supervisor_sweep(server->supervisor);
    shared_data_sweep(server, now);
    confinement_sweep(server->confinement);
    trace_sweep(&server->telemetry.trace);
    for (size_t i = 0; i < server->config->source_count; i++)
        env_source_sweep(&server->sources[i], now);
    projects_sweep(server, now);
    ship_sweep(server, now);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct server *server = context;
    mono_ms now = clock_now();
    (void)fd, (void)what;

    if (now > server->last_tick + STALL_MS)
        server->grace_until = now + STALL_MS;
    server->last_tick = now;
    if (now >= server->grace_until) {
        if (now >= server->last_sweep + SWEEP_MS)
            sweep(server, now);
        pool_tick(server->pool, now);
        reservations_serve(server, now);
    }
    listener_resume(server->listener);
    if (server->stop_at < NEVER && (now >= server->stop_at || !server->pool->leased))
        stop(server, NEVER);
    if (now >= server->kill_busy_at)
        kill_busy_workers(server, now);
    if (now >= server->kill_at)
        kill_remaining_workers(server, now);
    server_settle(server);
}

static void reap_children(struct server *server)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct env_template *tmpl = env_sources_find_template(server, pid);
        if (tmpl)
            template_exited(tmpl, status);
    }
}

static void reload_keys(struct server *server)
{
    struct config *config;
    struct farm_error err;

    if (!keyring_is_keyed(server->keyring)) {
        log_info("SIGHUP: this farm has no keys to read again");
    } else if (config_load(server->argc, server->argv, &config, &err) != FARM_OK) {
        log_error("SIGHUP: the keys stay as they were: %s", err.message);
    } else {
        keyring_reload(server->keyring, config);
        confinement_hide_keys(server->confinement, config);
        config_free(config);
        connections_check_keys(server->connections);
        reservations_refit(server);
    }
}

static void begin_to_stop(struct server *server, int number)
{
    if (server->stopping || server->stop_at < NEVER || number == SIGQUIT) {
        log_info("stopping at once");
        stop(server, 0);
    } else if (number == SIGTERM && server->pool->leased && !server->config->private_farm) {
        log_info("draining %zu leases, then stopping; a second signal stops at once",
                 server->pool->leased);
        server->stop_at = clock_min(clock_now() + server->config->grace, NEVER - 1);
        drain_set(server, true);
    } else {
        log_info("stopping; a second signal stops at once");
        stop(server, NEVER);
    }
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct server *server = context;
    (void)what;

    if (number == SIGCHLD) {
        reap_children(server);
    } else if (number == SIGHUP) {
        reload_keys(server);
    } else {
        begin_to_stop(server, number);
    }
    server_settle(server);
}

static void on_lifeline(evutil_socket_t fd, short what, void *context)
{
    struct server *server = context;
    char byte;
    (void)what;

    bool asked = read(fd, &byte, 1) == 1;
    if (asked)
        (void)send(fd, &(char){PRIVATE_STOP_BYTE}, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (asked && byte == PRIVATE_INTERRUPT_BYTE)
        server->kill_busy_at =
            clock_min(server->kill_busy_at, clock_now() + ABANDONED_CALL_GRACE_MS);
    loop_event_watch(server->lifeline, asked);
    stop(server, asked ? NEVER : ORPHAN_GRACE_MS);
    server_settle(server);
}

static void on_holder_ended(void *context, struct holder *holder, bool expired)
{
    const struct server *server = context;
    if (expired && holder->leased)
        log_warning("%s has gone silent, and loses its %zu leases", holder->label, holder->leased);
    connections_forget_holder(server->connections, holder);
}

static struct pool *make_pool(struct server *server)
{
    const struct config *config = server->config;
    struct pool_settings settings = {.capacity = config->capacity,
                                     .ttl = config->private_farm ? NEVER : config->lease_ttl,
                                     .max_starts = config->max_starts,
                                     .max_message = config->max_message};
    struct pool_effects effects = {
        .context = server, .deliver = run_deliver, .holder_ended = on_holder_ended};

    supervisor_provide(&effects, config->private_farm);
    return pool_new(&settings, &effects);
}

static void watch_events(struct server *server)
{
    static const int numbers[SERVER_SIGNAL_COUNT] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGQUIT};

    for (int i = 0; i < SERVER_SIGNAL_COUNT; i++) {
        server->signals[i] = loop_event_new(server, numbers[i], EV_SIGNAL, on_signal, server);
        loop_event_watch(server->signals[i], true);
    }
    server->tick = loop_event_new(server, -1, 0, on_tick, server);
    event_add(server->tick, &(struct timeval){.tv_usec = (long)TICK_MS * 1000});
    if (server->config->private_farm) {
        server->lifeline =
            loop_event_new(server, PRIVATE_LIFELINE_FD, EV_READ, on_lifeline, server);
        loop_event_watch(server->lifeline, true);
    }
}

static enum farm_status start(struct server *server, struct farm_error *err)
{
    const struct config *config = server->config;

    server->base = event_base_new();
    if (!server->base)
        return farm_fail(err, FARM_ESYSTEM, "cannot make an event loop");
    server->pool = make_pool(server);
    server->supervisor = supervisor_new(server);
    server->connections = connections_new(server);
    server->sources =
        must_allocate(config->private_on_demand ? SETTING_MAX_ITEMS : config->source_count,
                      sizeof *server->sources);
    for (size_t i = 0; i < config->source_count; i++)
        env_source_init(&server->sources[i], server, &config->sources[i]);
    watch_events(server);
    projects_prepare(server);
    if (config->private_shared_data)
        shared_data_adopt(server, span_of_text(config->private_shared_data),
                          PRIVATE_SHARED_DATA_FD);

    enum farm_status status = confinement_open(config, &server->confinement, err);
    if (status == FARM_OK)
        status = keyring_open(config, &server->keyring, err);
    if (status == FARM_OK)
        status = listener_open(server, &server->listener, err);
    if (status == FARM_OK)
        status = metrics_open(server, err);
    for (size_t i = 0; i < config->source_count && status == FARM_OK; i++)
        status = template_launch(server->sources[i].newest, err);
    if (status == FARM_OK && !config->source_count) {
        status = listener_start(server->listener, err);
        server->serving = status == FARM_OK;
    }
    return status;
}

static void finish(struct server *server)
{
    server->stopping = true;
    http_free(server->metrics);
    fetch_free_all(server);
    projects_free(server);
    for (size_t i = 0; server->sources && i < server->config->source_count; i++)
        env_source_free(&server->sources[i]);
    free(server->sources);
    listener_free(server->listener);
    connections_free(server->connections);
    supervisor_free(server->supervisor);
    confinement_free(server->confinement);
    pool_free(server->pool);
    shared_data_sweep(server, NEVER);
    telemetry_free(&server->telemetry);
    keyring_free(server->keyring);
    for (int i = 0; i < SERVER_SIGNAL_COUNT; i++)
        loop_event_free(&server->signals[i]);
    loop_event_free(&server->tick);
    loop_event_free(&server->lifeline);
    if (server->base)
        event_base_free(server->base);
}

void server_init(struct server *server, struct config *config)
{
    *server = (struct server){.config = config,
                              .settle = settle,
                              .source_loaded = on_source_loaded,
                              .admin_methods = admin_methods,
                              .stop_at = NEVER,
                              .kill_at = NEVER,
                              .kill_busy_at = NEVER,
                              .last_tick = clock_now()};
    random_id(&server->boot);
    list_init(&server->reservations);
    list_init(&server->shared_data);
    list_init(&server->projects);
    list_init(&server->ship_requests);
    list_init(&server->fetches);
    telemetry_init(&server->telemetry);
}

enum farm_status server_run(struct config *config, int argc, char *const *argv,
                            struct farm_error *err)
{
    struct server server;

    server_init(&server, config);
    server.argc = argc;
    server.argv = argv;
    if (start(&server, &server.failure) == FARM_OK)
        event_base_dispatch(server.base);
    finish(&server);
    *err = server.failure;
    return server.failure.status;
}
