#include "farmer/net/heartbeat.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "common/base/thread.h"
#include "farmer/base/descriptor.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"

#define LONGEST_BEAT_MS 5000
#define GOODBYE_PATIENCE_MS 2000
/* With nothing but releases at stake, the pauses double: 0.5, 1, 2, 4 and 8 s. */
#define RELEASE_TRIES 6
#define FIRST_RELEASE_PAUSE_MS 500

struct heartbeat {
    struct farmer *farmer;
    pthread_t thread;
    bool running;
    int wake_fd;
    struct poll_set watch;
};

/* A site, as it was at one moment. */
struct holdings {
    unsigned epoch;
    size_t held;
    bool releasing;
    bool listed;
    mono_ms ttl;
};

static struct holdings holdings_at(struct remote_farm *farm)
{
    farmer_lock(farm->farmer);
    struct holdings holdings = {farm->epoch, farm->held, farm->releases.size || farm->cancels.size,
                                farm->listed, farm->facts.ttl};
    farmer_unlock(farm->farmer);
    return holdings;
}

static void start_afresh(struct heartbeat_state *heartbeat_state, unsigned epoch)
{
    connection_close(&heartbeat_state->connection);
    *heartbeat_state = (struct heartbeat_state){
        .epoch = epoch, .silent_since = NEVER, .said_goodbye = heartbeat_state->said_goodbye};
}

static mono_ms beat_of(const struct holdings *holdings)
{
    return clock_min(holdings->ttl / 4, LONGEST_BEAT_MS);
}

static void note_failure(struct remote_farm *farm, const struct holdings *holdings,
                         const char *cause, mono_ms now)
{
    struct heartbeat_state *heartbeat_state = &farm->heartbeat_state;

    farmer_log(farm->farmer, FARMER_LOG_DEBUG, "%s: control link: %s", farm->name, cause);
    connection_close(&heartbeat_state->connection);
    heartbeat_state->request = 0;
    heartbeat_state->failures++;
    heartbeat_state->said_goodbye = farm->farmer->closed && heartbeat_state->failures > 1;
    if (holdings->held)
        heartbeat_state->next_at =
            heartbeat_state->failures == 1 ? now : now + beat_of(holdings) / 4;
    else if (heartbeat_state->failures < RELEASE_TRIES)
        heartbeat_state->next_at =
            now + ((mono_ms)FIRST_RELEASE_PAUSE_MS << (heartbeat_state->failures - 1));
    else
        remote_farm_lose(farm, heartbeat_state->epoch, "it takes no releases");
}

static enum farm_status take_replies(struct remote_farm *farm, const struct holdings *holdings,
                                     mono_ms now, struct farm_error *err)
{
    struct heartbeat_state *heartbeat_state = &farm->heartbeat_state;
    struct rpc_message reply;
    enum farm_status status;

    while ((status = connection_next_reply(heartbeat_state->connection, &reply, err)) == FARM_OK &&
           reply.id) {
        if (reply.id != heartbeat_state->request)
            continue;
        if (!wire_is_nil(reply.error))
            return rpc_read_error(reply.error, err);
        remote_farm_releases_done(farm, heartbeat_state->epoch, heartbeat_state->ids_sent,
                                  heartbeat_state->tokens_sent);
        heartbeat_state->request = 0;
        heartbeat_state->failures = 0;
        heartbeat_state->silent_since = NEVER;
        heartbeat_state->next_at = holdings->ttl < NEVER ? now + beat_of(holdings) : NEVER;
        heartbeat_state->said_goodbye = heartbeat_state->saying_goodbye;
    }
    return status;
}

static enum farm_status speak(struct remote_farm *farm, mono_ms now, struct farm_error *err)
{
    struct heartbeat_state *heartbeat_state = &farm->heartbeat_state;

    heartbeat_state->ids_sent = heartbeat_state->tokens_sent = 0;
    heartbeat_state->saying_goodbye = farm->farmer->closed;
    if (heartbeat_state->saying_goodbye)
        heartbeat_state->request = connection_request(heartbeat_state->connection, "goodbye", 0);
    else
        heartbeat_state->request = connection_request_releases(
            heartbeat_state->connection, &heartbeat_state->ids_sent, &heartbeat_state->tokens_sent);
    if (!heartbeat_state->request && now >= heartbeat_state->next_at)
        heartbeat_state->request = connection_request(heartbeat_state->connection, "heartbeat", 0);
    if (!heartbeat_state->request)
        return FARM_OK;
    heartbeat_state->attempt_began = now;
    heartbeat_state->silent_since = clock_min(heartbeat_state->silent_since, now);
    return connection_send(heartbeat_state->connection, err);
}

/* One connection can go dead while the farm lives, so another is tried well within a lease life. */
static mono_ms attempt_deadline(const struct heartbeat_state *heartbeat_state,
                                const struct holdings *holdings)
{
    bool waiting =
        heartbeat_state->request || heartbeat_state->connection->state != CONNECTION_READY;
    return waiting && holdings->ttl < NEVER ? heartbeat_state->attempt_began + holdings->ttl / 3
                                            : NEVER;
}

static enum farm_status work_connection(struct heartbeat *heartbeat, struct remote_farm *farm,
                                        const struct holdings *holdings, mono_ms now,
                                        struct farm_error *err)
{
    struct heartbeat_state *heartbeat_state = &farm->heartbeat_state;
    enum farm_status status =
        connection_advance(heartbeat_state->connection, &heartbeat->watch, now, err);

    if (status == FARM_OK && heartbeat_state->connection->state == CONNECTION_READY)
        status = take_replies(farm, holdings, now, err);
    if (status == FARM_OK && heartbeat_state->connection->state == CONNECTION_READY &&
        !heartbeat_state->request && !heartbeat_state->said_goodbye)
        status = speak(farm, now, err);
    if (status == FARM_OK && now > attempt_deadline(heartbeat_state, holdings))
        return farm_fail(err, FARM_EUNREACHABLE, "no answer");
    return status;
}

static void attend(struct heartbeat *heartbeat, struct remote_farm *farm, mono_ms now)
{
    struct heartbeat_state *heartbeat_state = &farm->heartbeat_state;
    struct holdings holdings = holdings_at(farm);
    struct farm_error err;

    /* A link that works is kept even with nothing at stake: warm envs live by its heartbeats. */
    heartbeat_state->needed = holdings.held || holdings.releasing;
    bool idle = !heartbeat_state->needed &&
                !(holdings.listed && heartbeat_state->connection && !heartbeat_state->failures);
    if (heartbeat_state->epoch != holdings.epoch || idle || heartbeat_state->said_goodbye)
        start_afresh(heartbeat_state, holdings.epoch);
    if (idle && !holdings.listed)
        connection_close_idle(farm);
    if (idle || heartbeat_state->said_goodbye)
        return;

    if (!heartbeat_state->connection && (now >= heartbeat_state->next_at || farm->farmer->closed)) {
        heartbeat_state->connection = connection_open(farm);
        if (heartbeat_state->connection)
            heartbeat_state->connection->takes_notices = true;
        heartbeat_state->attempt_began = now;
        heartbeat_state->silent_since = clock_min(heartbeat_state->silent_since, now);
    }
    if (heartbeat_state->connection &&
        work_connection(heartbeat, farm, &holdings, now, &err) != FARM_OK)
        note_failure(farm, &holdings, err.message, now);
    if (now > heartbeat_state->silent_since + holdings.ttl) {
        error_set(&err, FARM_ELOST, "it has been silent for %g s", clock_to_seconds(holdings.ttl));
        remote_farm_lose(farm, heartbeat_state->epoch, err.message);
    }
}

/* False if there is nothing to wait for at this site. */
static bool watch_remote(struct heartbeat *heartbeat, struct remote_farm *farm)
{
    struct heartbeat_state *heartbeat_state = &farm->heartbeat_state;
    struct holdings holdings = holdings_at(farm);

    if (heartbeat_state->said_goodbye || (!heartbeat_state->connection && !heartbeat_state->needed))
        return false;
    if (heartbeat_state->connection) {
        connection_watch(heartbeat_state->connection, &heartbeat->watch);
        watch_until(&heartbeat->watch, attempt_deadline(heartbeat_state, &holdings) + 1);
    }
    if (!heartbeat_state->connection ||
        (heartbeat_state->connection->state == CONNECTION_READY && !heartbeat_state->request))
        watch_until(&heartbeat->watch, farm->farmer->closed ? 0 : heartbeat_state->next_at);
    watch_until(&heartbeat->watch, heartbeat_state->epoch != holdings.epoch
                                       ? 0
                                       : heartbeat_state->silent_since + holdings.ttl + 1);
    return true;
}

static void *keep(void *context)
{
    struct heartbeat *heartbeat = context;
    struct farmer *farmer = heartbeat->farmer;
    mono_ms give_up_at = NEVER;
    struct remote_farm *farm;
    eventfd_t ignored;

    for (bool busy = true; busy && clock_now() < give_up_at;) {
        eventfd_read(heartbeat->wake_fd, &ignored);
        mono_ms now = clock_now();
        busy = !farmer->closed;
        if (!busy)
            give_up_at = clock_min(give_up_at, now + GOODBYE_PATIENCE_MS);
        for (size_t i = 0; (farm = farmer_farm_at(farmer, i)); i++)
            attend(heartbeat, farm, now);

        watch_begin(&heartbeat->watch, give_up_at);
        watch_add(&heartbeat->watch, heartbeat->wake_fd, POLLIN);
        for (size_t i = 0; (farm = farmer_farm_at(farmer, i)); i++)
            busy |= watch_remote(heartbeat, farm);
        if (busy)
            watch_wait(&heartbeat->watch);
    }
    for (size_t i = 0; (farm = farmer_farm_at(farmer, i)); i++)
        connection_close(&farm->heartbeat_state.connection);
    return NULL;
}

enum farm_status heartbeat_start(struct farmer *farmer, struct farm_error *err)
{
    struct heartbeat *heartbeat = calloc(1, sizeof *heartbeat);

    if (!heartbeat)
        return farm_out_of_memory(err);
    farmer->heartbeat = heartbeat;
    heartbeat->farmer = farmer;
    heartbeat->wake_fd = descriptor_eventfd();
    if (heartbeat->wake_fd < 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot make a descriptor: %s", error_text(errno));
    enum farm_status status =
        thread_start(&heartbeat->thread, "farmer-keeper", keep, heartbeat, err);
    heartbeat->running = status == FARM_OK;
    return status;
}

void heartbeat_wake(struct heartbeat *heartbeat)
{
    farmer_lock(heartbeat->farmer); /* Another thread may be closing the farmer. */
    if (heartbeat->wake_fd >= 0)
        eventfd_write(heartbeat->wake_fd, 1);
    farmer_unlock(heartbeat->farmer);
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
    if (!heartbeat)
        return;
    heartbeat_wake(heartbeat);
    if (heartbeat->running)
        pthread_join(heartbeat->thread, NULL);
    farmer_lock(heartbeat->farmer);
    descriptor_close(&heartbeat->wake_fd);
    farmer_unlock(heartbeat->farmer);
}

void heartbeat_free(struct heartbeat *heartbeat)
{
    if (heartbeat)
        watch_free(&heartbeat->watch);
    free(heartbeat);
}
