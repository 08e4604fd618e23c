#include "farmer/net/heartbeat.h"

#include "common/base/thread.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"

#define LONGEST_BEAT_MS 5000
#define GOODBYE_PATIENCE_MS 2000
/* With nothing but releases at stake, the pauses double: 0.5, 1, 2, 4 and 8 s. */
#define RELEASE_TRIES 6
#define FIRST_RELEASE_PAUSE_MS 500
#define ABANDONED_PAUSE_MS 1000
#define OUT_OF_MEMORY_PAUSE_MS 100

struct heartbeat {
    struct farmer *farmer;
    pthread_t thread;
    bool running;

    struct loop loop;
    struct task starter, list_follower;
    struct subscription holdings_changed, list_changed;
    struct remote_farm *unstarted; /* It came when memory had run out. */
    struct list farms;
    size_t idle_count;
    bool closing;
};

/* The talk with one farm in one of its epochs. */
struct session {
    unsigned epoch;
    struct connection *connection;
    uint32_t request; /* The one that is unanswered, or 0. */
    size_t ids_sent, tokens_sent;
    mono_ms attempt_began, next_at, silent_since;
    unsigned failures;
    bool saying_goodbye, said_goodbye;
    bool is_abandoned; /* It speaks under an abandoned token, and only to say goodbye. */
};

struct farm_heartbeat {
    struct list link;
    struct task task;
    struct heartbeat *heartbeat;
    struct remote_farm *farm;
    bool is_idle; /* Nothing is held there, but warm envs live by these heartbeats. */
    struct session session;
};

/* What the farmer has at a farm, as it was at one moment. */
struct holdings {
    unsigned epoch;
    size_t held;
    bool releasing;
    bool listed;
    mono_ms ttl;
    struct id abandoned; /* The oldest such token, or empty. */
};

static struct holdings holdings_at(struct remote_farm *farm)
{
    farmer_lock(farm->farmer);
    struct holdings holdings = {
        farm->epoch,  farm->held,      farm->releases.size || farm->cancels.size,
        farm->listed, farm->facts.ttl, {""}};
    if (farm->abandoned.size)
        memcpy(&holdings.abandoned, farm->abandoned.data, sizeof holdings.abandoned);
    farmer_unlock(farm->farmer);
    return holdings;
}

static void begin_session(struct session *session, unsigned epoch)
{
    connection_close(&session->connection);
    *session = (struct session){.epoch = epoch, .silent_since = NEVER};
}

static void set_idle(struct farm_heartbeat *beat, bool idle)
{
    beat->heartbeat->idle_count += (size_t)idle - (size_t)beat->is_idle;
    beat->is_idle = idle;
}

static void end_beat(struct farm_heartbeat *beat)
{
    set_idle(beat, false);
    connection_close(&beat->session.connection);
    task_stop(&beat->task);
    list_remove(&beat->link);
    beat->farm->heartbeat = NULL;
    remote_farm_drop(beat->farm);
    free(beat);
}

static mono_ms interval_of(const struct holdings *holdings)
{
    return clock_min(holdings->ttl / 4, LONGEST_BEAT_MS);
}

static void note_failure(struct farm_heartbeat *beat, const struct holdings *holdings,
                         const char *cause, mono_ms now)
{
    struct session *session = &beat->session;

    farmer_log(beat->farm->farmer, FARMER_LOG_DEBUG, "%s: heartbeat connection: %s",
               beat->farm->name, cause);
    connection_close(&session->connection);
    session->request = 0;
    session->failures++;
    session->said_goodbye = beat->heartbeat->closing && session->failures > 1;
    if (holdings->held)
        session->next_at = session->failures == 1 ? now : now + interval_of(holdings) / 4;
    else if (session->failures < RELEASE_TRIES)
        session->next_at = now + ((mono_ms)FIRST_RELEASE_PAUSE_MS << (session->failures - 1));
    else
        remote_farm_lose(beat->farm, session->epoch, "it takes no releases");
}

/* A farm that is frozen or cut off may come back at any time. One that refuses has no such holder.
 */
static void note_abandoned_failure(struct farm_heartbeat *beat, const struct holdings *holdings,
                                   enum farm_status status, mono_ms now)
{
    struct session *session = &beat->session;
    bool refused = session->connection && session->connection->was_refused;

    if (refused || !holdings->listed || beat->heartbeat->closing ||
        (status != FARM_EUNREACHABLE && status != FARM_ELOST))
        remote_farm_forget_abandoned(beat->farm);
    begin_session(session, session->epoch);
    session->next_at = now + ABANDONED_PAUSE_MS;
}

static enum farm_status take_replies(struct farm_heartbeat *beat, const struct holdings *holdings,
                                     mono_ms now, struct farm_error *err)
{
    struct session *session = &beat->session;
    struct rpc_message reply;
    enum farm_status status;

    while ((status = connection_next_reply(session->connection, &reply, err)) == FARM_OK &&
           reply.id) {
        if (reply.id != session->request)
            continue;
        if (!wire_is_nil(reply.error))
            return rpc_read_error(reply.error, err);
        remote_farm_releases_done(beat->farm, session->epoch, session->ids_sent,
                                  session->tokens_sent);
        session->request = 0;
        session->failures = 0;
        session->silent_since = NEVER;
        session->next_at = holdings->ttl < NEVER ? now + interval_of(holdings) : NEVER;
        session->said_goodbye = session->saying_goodbye;
    }
    return status;
}

static enum farm_status send_request(struct farm_heartbeat *beat, mono_ms now,
                                     struct farm_error *err)
{
    struct session *session = &beat->session;
    struct connection *connection = session->connection;

    session->ids_sent = session->tokens_sent = 0;
    session->saying_goodbye = beat->heartbeat->closing || session->is_abandoned;
    if (session->saying_goodbye)
        session->request = connection_request(connection, "goodbye", 0);
    else
        session->request =
            connection_request_releases(connection, &session->ids_sent, &session->tokens_sent);
    if (!session->request && now >= session->next_at)
        session->request = connection_request(connection, "heartbeat", 0);
    if (!session->request)
        return FARM_OK;
    session->attempt_began = now;
    session->silent_since = clock_min(session->silent_since, now);
    return connection_send(connection, err);
}

static bool is_free_to_send(const struct session *session)
{
    return connection_is_ready(session->connection) && !session->request;
}

/* One connection can go dead while the farm lives, so another is tried well within a lease life. */
static mono_ms attempt_deadline(const struct session *session, const struct holdings *holdings)
{
    bool waiting = session->connection && !is_free_to_send(session);
    return waiting && holdings->ttl < NEVER ? session->attempt_began + holdings->ttl / 3 : NEVER;
}

static enum farm_status talk(struct farm_heartbeat *beat, const struct holdings *holdings,
                             mono_ms now, struct farm_error *err)
{
    struct session *session = &beat->session;

    if (!session->connection) {
        session->attempt_began = now;
        session->silent_since = clock_min(session->silent_since, now);
        session->connection = connection_open(beat->farm, &beat->task, now);
        if (!session->connection)
            return farm_out_of_memory(err);
        session->connection->takes_notices = true;
        session->is_abandoned = holdings->abandoned.text[0] != '\0';
        if (session->is_abandoned)
            session->connection->token = holdings->abandoned;
    }
    enum farm_status status = connection_advance(session->connection, now, err);
    if (status == FARM_OK && connection_is_ready(session->connection))
        status = take_replies(beat, holdings, now, err);
    if (status == FARM_OK && is_free_to_send(session) && !session->said_goodbye)
        status = send_request(beat, now, err);
    if (status == FARM_OK && now > attempt_deadline(session, holdings))
        return farm_fail(err, FARM_EUNREACHABLE, "no answer");
    return status;
}

static void take_turn(struct farm_heartbeat *beat, const struct holdings *holdings, mono_ms now)
{
    struct session *session = &beat->session;
    struct farm_error err;
    enum farm_status status = talk(beat, holdings, now, &err);

    if (session->is_abandoned && session->said_goodbye) {
        remote_farm_forget_abandoned(beat->farm);
        begin_session(session, session->epoch);
    } else if (status != FARM_OK && session->is_abandoned) {
        note_abandoned_failure(beat, holdings, status, now);
    } else if (status != FARM_OK) {
        note_failure(beat, holdings, err.message, now);
    }
}

static bool is_needed(struct farm_heartbeat *beat, const struct holdings *holdings)
{
    const struct session *session = &beat->session;

    set_idle(beat, !holdings->held && !holdings->releasing && !holdings->abandoned.text[0]);
    if (!beat->is_idle)
        return true;
    return holdings->listed && session->connection && !session->failures &&
           beat->heartbeat->idle_count <= beat->farm->farmer->most_idle;
}

static void set_timer(struct farm_heartbeat *beat, const struct holdings *holdings)
{
    const struct session *session = &beat->session;

    if (!session->connection || is_free_to_send(session))
        task_wake_at(&beat->task, beat->heartbeat->closing ? 0 : session->next_at);
    task_wake_at(&beat->task, attempt_deadline(session, holdings) + 1);
    task_wake_at(&beat->task, session->silent_since + holdings->ttl + 1);
}

static void run_beat(struct task *task, mono_ms now)
{
    struct farm_heartbeat *beat = list_item(task, struct farm_heartbeat, task);
    struct session *session = &beat->session;
    struct holdings holdings = holdings_at(beat->farm);
    bool closing = beat->heartbeat->closing;
    struct farm_error err;

    if (session->epoch != holdings.epoch)
        begin_session(session, holdings.epoch);
    bool needed = is_needed(beat, &holdings);
    if (needed && (session->connection || now >= session->next_at || closing))
        take_turn(beat, &holdings, now);
    if (needed && now > session->silent_since + holdings.ttl) {
        error_set(&err, FARM_ELOST, "it has been silent for %g s", clock_to_seconds(holdings.ttl));
        remote_farm_lose(beat->farm, session->epoch, err.message);
        session->silent_since = NEVER;
    }
    holdings = holdings_at(beat->farm); /* The last release may have just been answered. */
    if (session->said_goodbye || !is_needed(beat, &holdings))
        end_beat(beat);
    else if (session->epoch != holdings.epoch)
        task_wake(task);
    else
        set_timer(beat, &holdings);
}

static bool wake_beat(struct heartbeat *heartbeat, struct remote_farm *farm)
{
    struct farm_heartbeat *beat = farm->heartbeat;

    if (!beat && (beat = calloc(1, sizeof *beat))) {
        beat->heartbeat = heartbeat;
        beat->farm = remote_farm_retain(farm);
        task_init(&beat->task, &heartbeat->loop, run_beat);
        begin_session(&beat->session, farm->epoch);
        list_append(&heartbeat->farms, &beat->link);
        farm->heartbeat = beat;
    }
    if (beat)
        task_wake(&beat->task);
    return beat != NULL;
}

static void take_changed_farms(struct task *task, mono_ms now)
{
    struct heartbeat *heartbeat = list_item(task, struct heartbeat, starter);

    while (!heartbeat->closing &&
           (heartbeat->unstarted ||
            (heartbeat->unstarted = remote_farm_next_changed(heartbeat->farmer)))) {
        if (!wake_beat(heartbeat, heartbeat->unstarted)) {
            task_wake_at(task, now + OUT_OF_MEMORY_PAUSE_MS);
            return;
        }
        remote_farm_drop(heartbeat->unstarted);
        heartbeat->unstarted = NULL;
    }
}

static void wake_every_beat(struct task *task, mono_ms now)
{
    (void)now;
    list_each (node, &list_item(task, struct heartbeat, list_follower)->farms)
        task_wake(&list_item(node, struct farm_heartbeat, link)->task);
}

static void say_goodbye(struct heartbeat *heartbeat)
{
    mono_ms deadline = clock_now() + GOODBYE_PATIENCE_MS;

    take_changed_farms(&heartbeat->starter, loop_now(&heartbeat->loop));
    heartbeat->closing = true;
    task_wake(&heartbeat->list_follower);
    while (!list_is_empty(&heartbeat->farms) && clock_now() < deadline)
        loop_poll(&heartbeat->loop, deadline);
    list_each (node, &heartbeat->farms)
        end_beat(list_item(node, struct farm_heartbeat, link));
}

static void *run_thread(void *context)
{
    struct heartbeat *heartbeat = context;

    loop_lock(&heartbeat->loop);
    while (!heartbeat->farmer->closed)
        loop_poll(&heartbeat->loop, NEVER);
    say_goodbye(heartbeat);
    loop_unlock(&heartbeat->loop);
    return NULL;
}

enum farm_status heartbeat_start(struct farmer *farmer, struct farm_error *err)
{
    struct heartbeat *heartbeat = farmer->heartbeat = calloc(1, sizeof *heartbeat);

    if (!heartbeat)
        return farm_out_of_memory(err);
    heartbeat->farmer = farmer;
    list_init(&heartbeat->farms);
    enum farm_status status = loop_open(&heartbeat->loop, err);
    if (status != FARM_OK)
        return status;
    task_init(&heartbeat->starter, &heartbeat->loop, take_changed_farms);
    task_init(&heartbeat->list_follower, &heartbeat->loop, wake_every_beat);
    notice_subscribe(&farmer->holdings_changed, &heartbeat->holdings_changed, &heartbeat->starter);
    notice_subscribe(&farmer->list_changed, &heartbeat->list_changed, &heartbeat->list_follower);
    status = thread_start(&heartbeat->thread, "farmer-beat", run_thread, heartbeat, err);
    heartbeat->running = status == FARM_OK;
    return status;
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
    if (!heartbeat)
        return;
    loop_ring(&heartbeat->loop);
    if (heartbeat->running)
        pthread_join(heartbeat->thread, NULL);
    notice_unsubscribe(&heartbeat->holdings_changed);
    notice_unsubscribe(&heartbeat->list_changed);
    loop_free(&heartbeat->loop);
    free(heartbeat);
}
