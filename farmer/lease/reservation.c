#include "farmer/lease/reservation.h"

#include "common/msgpack/writer.h"
#include "farmer/lease/mailboxes.h"
#include "farmer/lease/upload.h"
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

void reservation_refuse(struct reservation *reservation, const struct farm_error *why,
                        mono_ms until)
{
    reservation->state = RESERVATION_REFUSED;
    reservation->status = why->status;
    reservation->granted = reservation->request = 0;
    reservation->deadline = until;
    buffer_assign(&reservation->said, span_of_text(why->message));
    task_wake(reservation->terms->task);
}

static bool is_temporary(enum farm_status status)
{
    return status == FARM_EUNREACHABLE || status == FARM_ELOST || status == FARM_ELIMIT ||
           status == FARM_ESYSTEM || status == FARM_EPROTOCOL;
}

enum reservation_state reservation_verdict(const struct reservation *reservation)
{
    if (reservation->state != RESERVATION_ASKING || !reservation->failures)
        return reservation->state;
    return is_temporary(reservation->status) ? RESERVATION_DOWN : RESERVATION_REFUSED;
}

static void undo_commit(struct reservation *reservation)
{
    if (reservation->state == RESERVATION_COMMITTING || reservation->state == RESERVATION_COMMITTED)
        remote_farm_cancel(reservation->farm, reservation->epoch, reservation->share,
                           &reservation->token);
}

static void leave_channel(struct reservation *reservation)
{
    if (reservation->channel)
        channel_remove_reservation(reservation->channel, &reservation->user);
    reservation->channel = NULL;
}

/* Has the farm forget the token, on the connection that the reservation belongs to. */
static void send_withdrawal(struct reservation *reservation)
{
    struct connection *connection = reservation->channel ? reservation->channel->connection : NULL;

    if (!connection_is_ready(connection))
        return;
    connection_request(connection, "release_batch", 2);
    pack_array(&connection->stream.out, 0);
    pack_array(&connection->stream.out, 1);
    pack_text(&connection->stream.out, reservation->terms->token.text);
}

static void fail(struct reservation *reservation, const struct farm_error *err, mono_ms now)
{
    struct remote_farm *farm = reservation->farm;

    undo_commit(reservation);
    send_withdrawal(reservation);
    leave_channel(reservation);
    if (!reservation->failures)
        farmer_log(farm->farmer, FARMER_LOG_DEBUG, "%s: %s", farm->name, err->message);
    if (err->status != FARM_ENOENV) /* It may be the best farm for another env. */
        judge(reservation, REMOTE_FARM_FAILED);
    reservation_refuse(reservation, err, now + REFUSAL_RETRY_MS);
    reservation->failures++;
    if (is_temporary(err->status)) {
        reservation->state = RESERVATION_DOWN;
        reservation->deadline =
            now + clock_min(FIRST_RETRY_MS * (mono_ms)reservation->failures, LONGEST_RETRY_MS);
    }
}

void reservation_ask(struct reservation *reservation, mono_ms now)
{
    mailboxes_prepare(reservation->farm);
    if (!reservation->channel)
        reservation->channel = channel_add_reservation(reservation->farm, &reservation->user);
    reservation->state = RESERVATION_ASKING;
    reservation->granted = reservation->request = 0;
    reservation->asked_at = now;
    if (reservation->channel)
        channel_dial(reservation->channel);
    else
        reservation_refuse(reservation, &(struct farm_error){FARM_ENOMEM, "out of memory"}, NEVER);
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
    reservation->farm->cpus = reservation->cpus;
    reservation->draining = wire_is_true(wire_get(answer, "draining"));
    reservation->has_shared_data = wire_is_true(wire_get(answer, "has_shared_data"));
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

static enum farm_status take_commit(struct reservation *reservation, struct span answer,
                                    struct farm_error *err)
{
    buffer_assign(&reservation->said, answer);
    if (!holds_ids(buffer_span(&reservation->said), reservation->share))
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a commit makes no sense");
    reservation->state = RESERVATION_COMMITTED;
    judge(reservation, REMOTE_FARM_SERVED);
    if (reservation->terms->project)
        project_note_farm(reservation->terms->project, reservation->farm);
    return FARM_OK;
}

static enum farm_status upload(struct reservation *reservation, struct span answer, mono_ms now,
                               struct farm_error *err);

static enum farm_status take_answer(struct reservation *reservation,
                                    const struct rpc_message *reply, mono_ms now,
                                    struct farm_error *err)
{
    enum farm_status status =
        wire_is_nil(reply->error) ? FARM_OK : rpc_read_error(reply->error, err);

    if (reservation->state != RESERVATION_COMMITTING)
        return status == FARM_OK ? take_grant(reservation, reply->result, err) : status;
    if (reservation->uploading && status == FARM_OK)
        return upload(reservation, reply->result, now, err);
    if (reservation->uploading) {
        project_warn(reservation->terms->project, reservation->farm, span_of_text(err->message));
        return status;
    }
    if (status != FARM_EFULL)
        return status == FARM_OK ? take_commit(reservation, reply->result, err) : status;
    undo_commit(reservation); /* An older ticket took the slots in between. */
    reservation->state = RESERVATION_ASKING;
    return FARM_OK;
}

static enum farm_status take_reply(struct channel_user *user, const struct rpc_message *reply,
                                   mono_ms now, bool *taken, struct farm_error *err)
{
    struct reservation *reservation = list_item(user, struct reservation, user);

    *taken = reply->id == reservation->request;
    if (!*taken)
        return FARM_OK;
    reservation->request = 0;
    if (take_answer(reservation, reply, now, err) != FARM_OK)
        fail(reservation, err, now);
    task_wake(reservation->terms->task);
    return FARM_OK;
}

/* A connection may have been closed long ago, or refused before this reservation was made. That
 * says nothing about the farm now. */
static bool is_old_news(const struct reservation *reservation, const struct farm_error *why)
{
    const struct connection *connection = reservation->channel->connection;

    return why->status == FARM_ELOST ||
           (connection && connection->was_refused && connection->began < reservation->asked_at);
}

static void take_break(struct channel_user *user, const struct farm_error *why, mono_ms now)
{
    struct reservation *reservation = list_item(user, struct reservation, user);

    if (reservation->state == RESERVATION_COMMITTED)
        return;
    if (reservation->redialled || !is_old_news(reservation, why)) {
        fail(reservation, why, now);
        return;
    }
    undo_commit(reservation);
    reservation->redialled = true;
    reservation_ask(reservation, now);
    task_wake(reservation->terms->task);
}

static void take_ready(struct channel_user *user, mono_ms now)
{
    (void)now;
    task_wake(list_item(user, struct reservation, user)->terms->task);
}

struct reservation *reservation_make(struct remote_farm *farm,
                                     const struct reservation_terms *terms)
{
    static const struct channel_handlers handlers = {take_reply, take_break, take_ready, NULL};
    struct reservation *reservation = calloc(1, sizeof *reservation);

    if (!reservation)
        return NULL;
    reservation->farm = remote_farm_retain(farm);
    reservation->terms = terms;
    reservation->user.handlers = &handlers;
    reservation->backed_off = backoff_begin_round(&farm->backoff);
    return reservation;
}

void reservation_discard(struct reservation *reservation)
{
    reservation_withdraw(reservation);
    remote_farm_drop(reservation->farm);
    buffer_free(&reservation->said);
    free(reservation);
}

mono_ms reservation_due(const struct reservation *reservation)
{
    if (!reservation->request)
        return reservation->state >= RESERVATION_DOWN ? reservation->deadline : NEVER;
    /* Shipping code takes a while, and so does another batch's large message that is in the way. */
    mono_ms after_transfer =
        reservation->channel->transferring_at + reservation->farm->farmer->connect_timeout;
    return after_transfer > reservation->deadline ? after_transfer : reservation->deadline;
}

void reservation_advance(struct reservation *reservation, mono_ms now)
{
    struct farm_error err;

    if (now < reservation_due(reservation))
        return;
    if (!reservation->request) {
        reservation_ask(reservation, now);
        return;
    }
    channel_doubt(reservation->channel, "a request has had no answer");
    error_set(&err, FARM_EUNREACHABLE, "no answer within %g s",
              clock_to_seconds(reservation->farm->farmer->connect_timeout));
    fail(reservation, &err, now);
}

static void await_answer(struct reservation *reservation, mono_ms wait, mono_ms now)
{
    reservation->deadline = now + wait + reservation->farm->farmer->connect_timeout;
    task_wake(&reservation->channel->task);
}

/* A reserve that is `watching` is answered only when the grant changes, or after `wait`. */
static uint32_t request_reserve(const struct reservation *reservation, size_t want, bool watching,
                                mono_ms wait)
{
    const struct reservation_terms *terms = reservation->terms;
    struct connection *connection = reservation->channel->connection;
    struct buffer *out = &connection->stream.out;
    uint32_t id = connection_request(connection, "reserve", 1);
    size_t map = pack_map_open(out);

    pack_field_text(out, "env", terms->env);
    pack_field_text(out, "token", terms->token.text);
    pack_field_uint(out, "ticket", terms->ticket);
    pack_field_uint(out, "want", want);
    pack_field_real(out, "wait", clock_to_seconds(wait));
    if (terms->shared_data)
        pack_field_text(out, "shared_data", terms->shared_data->name.text);
    if (terms->project && connection->facts.takes_projects)
        pack_field_text(out, "project", project_name_at(terms->project, reservation->farm).text);
    if (watching)
        pack_field_uint(out, "seen", reservation->granted);
    if (terms->release_grace)
        pack_field_real(out, "release_grace", clock_to_seconds(terms->release_grace));
    pack_map_close(out, map);
    return id;
}

void reservation_keep_open(struct reservation *reservation, size_t want, mono_ms now)
{
    struct connection *connection = reservation->channel ? reservation->channel->connection : NULL;

    if (!connection_is_ready(connection) || (reservation->request && want == reservation->want))
        return;
    bool watching = reservation->state == RESERVATION_ANSWERED && want == reservation->want;
    mono_ms wait = watching ? clock_min(connection_patience(connection) / 3, LONGEST_WATCH_MS) : 0;
    size_t ids;
    size_t tokens;

    /* The heartbeat thread sends these too. Here they make a slot just released count as free. */
    connection_request_releases(connection, &ids, &tokens);
    reservation->state = watching ? RESERVATION_ANSWERED : RESERVATION_ASKING;
    reservation->want = want;
    reservation->granted = size_min(reservation->granted, want);
    reservation->request = request_reserve(reservation, want, watching, wait);
    await_answer(reservation, wait, now);
}

/* Returns the message's size. One that is sure to be too large is not packed. */
static size_t pack_commit(struct reservation *reservation)
{
    struct connection *connection = reservation->channel->connection;
    struct buffer *out = &connection->stream.out;
    struct shipped_code code = {reservation->codes, reservation->share,
                                reservation->terms->shared_data};
    enum code_form form =
        shipped_code_choose_form(&code, connection->facts.takes_shared_data,
                                 reservation->has_shared_data, connection->facts.max_message);
    size_t least = shipped_code_least_size(&code, form);
    size_t mark = out->size;

    if (least > connection->facts.max_message)
        return least;
    reservation->request =
        connection_request(connection, "commit", 3 + shipped_code_param_count(form));
    pack_text(out, reservation->token.text);
    pack_uint(out, reservation->share);
    pack_raw(out, reservation->options);
    shipped_code_pack(&code, form, out);
    return out->size - mark;
}

static enum farm_status request_commit(struct reservation *reservation, mono_ms now,
                                       struct farm_error *err)
{
    struct connection *connection = reservation->channel->connection;
    size_t mark = connection->stream.out.size;
    size_t size = pack_commit(reservation);

    if (size <= connection->facts.max_message) {
        await_answer(reservation, 0, now);
        return FARM_OK;
    }
    connection->stream.out.size = mark;
    return farm_fail(err, FARM_EINVAL,
                     "the env's arguments and code, %zu bytes, pass its --max-message", size);
}

/* The slots are reserved as the upload begins and again as it ends. In between, the reservation is
 * left to lapse, so that a long transfer keeps no other holder waiting. */
static enum farm_status upload(struct reservation *reservation, struct span answer, mono_ms now,
                               struct farm_error *err)
{
    enum farm_status status =
        upload_continue(reservation->terms->project, reservation->channel->connection, answer,
                        &reservation->request, err);

    if (status != FARM_OK)
        return status;
    reservation->uploading = reservation->request != 0;
    if (!answer.size || !reservation->uploading)
        request_reserve(reservation, reservation->share, false, 0);
    if (!reservation->uploading)
        return request_commit(reservation, now, err);
    await_answer(reservation, UPLOAD_WAIT_MS, now);
    return FARM_OK;
}

static enum farm_status begin_commit(struct reservation *reservation, mono_ms now,
                                     struct farm_error *err)
{
    struct project *project = reservation->terms->project;

    reservation->uploading = false;
    if (project && reservation->channel->connection->facts.takes_projects)
        return upload(reservation, (struct span){NULL, 0}, now, err);
    enum farm_status status =
        project ? upload_do_without(project, reservation->channel->connection, err) : FARM_OK;
    return status == FARM_OK ? request_commit(reservation, now, err) : status;
}

void reservation_send_commit(struct reservation *reservation, struct span options,
                             const struct span *codes, mono_ms now)
{
    struct farm_error err;

    reservation->epoch = reservation->channel->connection->epoch;
    reservation->token = reservation->terms->token;
    if (!remote_farm_hold(reservation->farm, reservation->epoch, reservation->share))
        return;
    reservation->state = RESERVATION_COMMITTING;
    reservation->options = options;
    reservation->codes = codes;
    if (begin_commit(reservation, now, &err) != FARM_OK)
        fail(reservation, &err, now);
}

void reservation_withdraw(struct reservation *reservation)
{
    bool is_open = reservation->state != RESERVATION_UNASKED;

    undo_commit(reservation);
    if (is_open)
        send_withdrawal(reservation);
    leave_channel(reservation);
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
