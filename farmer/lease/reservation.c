#include "farmer/lease/reservation.h"

#include "common/msgpack/writer.h"
#include "farmer/net/context.h"

#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 1000
/* Whatever refused may be restarted, or make way for another farm. */
#define REFUSAL_RETRY_MS 2000
#define LONGEST_WATCH_MS 10000

static void judge(struct reservation *reservation, enum remote_farm_verdict verdict)
{
    if (!reservation->judged || verdict == REMOTE_FARM_SERVED)
        remote_farm_judge(reservation->farm, verdict);
    reservation->judged = true;
}

void reservation_refuse(struct reservation *reservation, enum farm_status status, const char *why)
{
    reservation->state = RESERVATION_REFUSED;
    reservation->status = status;
    reservation->granted = reservation->request = 0;
    reservation->deadline = NEVER;
    buffer_assign(&reservation->said, span_of_text(why));
}

static bool may_pass(enum farm_status status)
{
    return status == FARM_EUNREACHABLE || status == FARM_ELOST || status == FARM_ELIMIT ||
           status == FARM_ESYSTEM || status == FARM_EPROTOCOL;
}

enum reservation_state reservation_verdict(const struct reservation *reservation)
{
    if (reservation->state != RESERVATION_ASKING || !reservation->failures)
        return reservation->state;
    return may_pass(reservation->status) ? RESERVATION_DOWN : RESERVATION_REFUSED;
}

static void undo_commit(struct reservation *reservation)
{
    if (reservation->state == RESERVATION_COMMITTING || reservation->state == RESERVATION_COMMITTED)
        remote_farm_cancel(reservation->farm, reservation->epoch, reservation->share,
                           &reservation->token);
}

static void fail(struct reservation *reservation, const struct farm_error *err, mono_ms now)
{
    undo_commit(reservation);
    connection_close(&reservation->connection);
    /* A link that lay idle may have been closed long ago, which says nothing about the farm. */
    if (err->status == FARM_ELOST && !reservation->redialled) {
        reservation->redialled = true;
        connection_close_idle(reservation->farm);
        reservation_ask(reservation, now);
        return;
    }
    if (!reservation->failures)
        farmer_log(reservation->farm->farmer, FARMER_LOG_DEBUG, "%s: %s", reservation->farm->name,
                   err->message);
    if (err->status != FARM_ENOENV) /* It may be the best farm for another env. */
        judge(reservation, REMOTE_FARM_FAILED);
    reservation_refuse(reservation, err->status, err->message);
    reservation->failures++;
    reservation->deadline = now + REFUSAL_RETRY_MS;
    if (may_pass(err->status)) {
        reservation->state = RESERVATION_DOWN;
        reservation->deadline =
            now + clock_min(FIRST_RETRY_MS * (mono_ms)reservation->failures, LONGEST_RETRY_MS);
    }
}

void reservation_ask(struct reservation *reservation, mono_ms now)
{
    reservation->connection = connection_take(reservation->farm);
    reservation->state = RESERVATION_ASKING;
    reservation->granted = reservation->request = 0;
    reservation->asked_at = now;
    if (!reservation->connection)
        reservation_refuse(reservation, FARM_ENOMEM, "out of memory");
}

void reservation_watch(struct reservation *reservation, struct poll_set *watch)
{
    if (reservation->connection)
        connection_watch(reservation->connection, watch);
    if (reservation->request || reservation->state >= RESERVATION_DOWN)
        watch_until(watch, reservation->deadline);
}

static enum farm_status take_grant(struct reservation *reservation, struct span answer,
                                   struct farm_error *err)
{
    if (!wire_uint(wire_get(answer, "capacity"), 0))
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a reserve makes no sense");
    reservation->state = RESERVATION_ANSWERED;
    reservation->failures = 0;
    reservation->redialled = false;
    reservation->granted = size_min(wire_uint(wire_get(answer, "granted"), 0), reservation->want);
    reservation->unleased = size_min(wire_uint(wire_get(answer, "unleased"), 0), UINT32_MAX);
    reservation->most = size_min(wire_uint(wire_get(answer, "most"), 0), UINT32_MAX);
    reservation->cpus = size_min(wire_uint(wire_get(answer, "cpus"), 1), UINT32_MAX);
    reservation->draining = wire_is_true(wire_get(answer, "draining"));
    reservation->held = wire_uint(wire_get(answer, "held"), 0);
    reservation->capacity = wire_uint(wire_get(answer, "capacity"), 0);
    if (reservation->want && !reservation->unleased)
        judge(reservation, REMOTE_FARM_FULL);
    return FARM_OK;
}

static bool holds_ids(struct span workers, size_t count)
{
    struct reader reader = reader_of(workers);
    size_t found = 0;

    for (size_t left = read_array(&reader); left && !reader.failed; left--) {
        for (size_t ids = read_array(&reader); ids && !reader.failed; ids--, found++) {
            struct span id = read_text(&reader);
            reader.failed |= id.size != ID_LENGTH || memchr(id.data, 0, id.size);
        }
    }
    return !reader.failed && found == count;
}

static enum farm_status take_reply(struct reservation *reservation, const struct rpc_message *reply,
                                   struct farm_error *err)
{
    enum farm_status status =
        wire_is_nil(reply->error) ? FARM_OK : rpc_read_error(reply->error, err);

    reservation->request = 0;
    if (reservation->state != RESERVATION_COMMITTING)
        return status == FARM_OK ? take_grant(reservation, reply->result, err) : status;
    if (status == FARM_EFULL) { /* An older ticket took the slots in between. */
        undo_commit(reservation);
        reservation->state = RESERVATION_ASKING;
        return FARM_OK;
    }
    if (status != FARM_OK)
        return status;
    buffer_assign(&reservation->said, reply->result);
    if (!holds_ids(buffer_span(&reservation->said), reservation->share))
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a commit makes no sense");
    reservation->state = RESERVATION_COMMITTED;
    judge(reservation, REMOTE_FARM_SERVED);
    connection_give_back(&reservation->connection);
    return FARM_OK;
}

static enum farm_status work_connection(struct reservation *reservation,
                                        const struct poll_set *watch, mono_ms now,
                                        struct farm_error *err)
{
    mono_ms patience = reservation->farm->farmer->connect_timeout;
    enum farm_status status = connection_advance(reservation->connection, watch, now, err);
    struct rpc_message reply;

    if (status == FARM_OK && reservation->state == RESERVATION_COMMITTING &&
        reservation->moved != reservation->connection->stream.moved) {
        reservation->moved =
            reservation->connection->stream.moved; /* Shipping code can take a while. */
        reservation->deadline = now + patience;
    }
    while (status == FARM_OK && reservation->connection &&
           reservation->connection->state == CONNECTION_READY &&
           (status = connection_next_reply(reservation->connection, &reply, err)) == FARM_OK &&
           reply.id) {
        if (reply.id == reservation->request)
            status = take_reply(reservation, &reply, err);
    }
    if (status == FARM_OK && reservation->request && now >= reservation->deadline)
        return farm_fail(err, FARM_EUNREACHABLE, "no answer within %g s",
                         clock_to_seconds(patience));
    return status;
}

void reservation_advance(struct reservation *reservation, const struct poll_set *watch, mono_ms now)
{
    struct farm_error err;

    if (reservation->state >= RESERVATION_DOWN && now >= reservation->deadline)
        reservation_ask(reservation, now);
    if (reservation->connection && work_connection(reservation, watch, now, &err) != FARM_OK)
        fail(reservation, &err, now);
}

static void send_request(struct reservation *reservation, mono_ms wait, mono_ms now)
{
    struct farm_error err;

    reservation->deadline = now + wait + reservation->farm->farmer->connect_timeout;
    if (connection_send(reservation->connection, &err) != FARM_OK)
        fail(reservation, &err, now);
}

void reservation_keep_open(struct reservation *reservation, const struct terms *terms, size_t want,
                           mono_ms now)
{
    if (!reservation->connection || reservation->connection->state != CONNECTION_READY ||
        (reservation->request && want == reservation->want))
        return;
    struct buffer *out = &reservation->connection->stream.out;
    bool watching = reservation->state == RESERVATION_ANSWERED && want == reservation->want;
    mono_ms wait =
        watching ? clock_min(connection_patience(reservation->connection) / 3, LONGEST_WATCH_MS)
                 : 0;
    size_t ids;
    size_t tokens;

    /* The keeper sends these too. Here they make sure that a slot just released is seen as free. */
    connection_request_releases(reservation->connection, &ids, &tokens);
    reservation->state = watching ? RESERVATION_ANSWERED : RESERVATION_ASKING;
    reservation->want = want;
    reservation->granted = size_min(reservation->granted, want);
    reservation->request = connection_request(reservation->connection, "reserve", 1);
    pack_map(out, 5 + (size_t)watching);
    pack_field_text(out, "env", terms->env);
    pack_field_text(out, "token", terms->token.text);
    pack_field_uint(out, "ticket", terms->ticket);
    pack_field_uint(out, "want", want);
    pack_field_real(out, "wait", clock_to_seconds(wait));
    if (watching)
        pack_field_uint(out, "seen", reservation->granted);
    send_request(reservation, wait, now);
}

void reservation_send_commit(struct reservation *reservation, const struct terms *terms,
                             struct span options, const struct span *codes, mono_ms now)
{
    struct buffer *out = &reservation->connection->stream.out;
    size_t mark = out->size;
    struct farm_error err;

    reservation->epoch = reservation->connection->epoch;
    reservation->token = terms->token;
    if (!remote_farm_hold(reservation->farm, reservation->epoch, reservation->share))
        return;
    reservation->state = RESERVATION_COMMITTING;
    reservation->request = connection_request(reservation->connection, "commit", codes ? 4 : 3);
    pack_text(out, terms->token.text);
    pack_uint(out, reservation->share);
    pack_raw(out, options);
    if (codes)
        pack_array(out, reservation->share);
    for (size_t i = 0; codes && i < reservation->share; i++)
        pack_bin(out, codes[i].data, codes[i].size);

    if (out->size - mark <= reservation->connection->facts.max_message) {
        send_request(reservation, 0, now);
        return;
    }
    error_set(&err, FARM_EINVAL, "the env's arguments and code, %zu bytes, pass its --max-message",
              out->size - mark);
    fail(reservation, &err, now);
}

void reservation_withdraw(struct reservation *reservation, const struct terms *terms)
{
    undo_commit(reservation);
    if (reservation->connection && reservation->connection->state == CONNECTION_READY) {
        connection_request(reservation->connection, "release_batch", 2);
        pack_array(&reservation->connection->stream.out, 0);
        pack_array(&reservation->connection->stream.out, 1);
        pack_text(&reservation->connection->stream.out, terms->token.text);
        if (connection_send(reservation->connection, NULL) != FARM_OK)
            connection_close(&reservation->connection);
    }
    connection_give_back(&reservation->connection);
    if (reservation->state < RESERVATION_DOWN)
        reservation->state = RESERVATION_UNASKED;
    reservation->granted = reservation->request = 0;
}

static void explain_room(const struct reservation *reservation, struct buffer *out)
{
    size_t open = size_min(reservation->unleased, reservation->allowance);

    if (open)
        buffer_printf(out, "room for only %zu", open);
    else
        buffer_printf(out, reservation->draining ? "draining" : "full");
    buffer_printf(out, ", and you hold %zu of its %zu", reservation->held, reservation->capacity);
    if (reservation->most < reservation->capacity)
        buffer_printf(out, "; your key's quota is %zu", reservation->most);
    if (reservation->allowance < reservation->unleased)
        buffer_printf(out, "; the capacity in your list allows %zu more", reservation->allowance);
    if (reservation->granted < size_min(open, reservation->want))
        buffer_printf(out, "; %zu are promised to earlier requests",
                      size_min(open, reservation->want) - reservation->granted);
}

void reservation_explain(const struct reservation *reservation, struct buffer *out, mono_ms now)
{
    buffer_printf(out, "%s: ", reservation->farm->name);
    if (reservation->state >= RESERVATION_DOWN || reservation->failures)
        buffer_append(out, reservation->said.data, reservation->said.size);
    else if (reservation->capacity)
        explain_room(reservation, out);
    else
        buffer_printf(out, "no answer within %.1f s",
                      clock_to_seconds(now - reservation->asked_at));
}
