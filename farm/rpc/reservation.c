#include "farm/rpc/reservation.h"

#include <errno.h>

#include "common/base/log.h"
#include "common/msgpack/writer.h"
#include "common/protocol/lease_options.h"
#include "farm/process/env_source.h"
#include "farm/process/limits.h"
#include "farm/process/shared_data.h"
#include "farm/rpc/lease_spec.h"
#include "farm/rpc/run.h"
#include "farm/rpc/ship.h"

#define MAX_WAITING_OPTIONS ((size_t)1 << 20)
#define LONGEST_WATCH_MS 10000
/* A reservation whose holder neither watches nor commits it stops blocking others after this. */
#define LAPSE_MS 2000

/* The kind of reply that the waiting request expects, if one is waiting. */
enum pending_reply {
    PENDING_NOTHING,
    PENDING_GRANT,
    PENDING_LEASE,
    PENDING_LEASES,
    PENDING_SPACES
};

struct reservation {
    struct list link;
    struct connection *connection;
    struct claim claim;
    size_t source;
    enum pending_reply pending;
    uint32_t id;
    uint64_t seen; /* PENDING_GRANT waits while the grant is this. */
    mono_ms deadline;
    mono_ms release_grace;
    struct id shared_data; /* The name that it asks after, or empty. */
    struct id project;     /* The name of the one that its envs are to run in, or empty. */
    struct buffer options; /* The packed options of a waiting acquire. */
};

static void reservation_free(struct reservation *reservation)
{
    claim_drop(reservation->connection->server->pool, &reservation->claim);
    reservation->connection->reservations--;
    list_remove(&reservation->link);
    buffer_free(&reservation->options);
    free(reservation);
}

static struct reservation *find(const struct connection *connection, const struct id *token)
{
    list_each (node, &connection->server->reservations) {
        struct reservation *reservation = list_item(node, struct reservation, link);
        if (reservation->connection == connection && reservation->pending <= PENDING_GRANT &&
            strcmp(reservation->claim.token.text, token->text) == 0)
            return reservation;
    }
    return NULL;
}

static enum farm_status reservation_new(struct connection *connection, const struct id *token,
                                        struct reservation **out, struct farm_error *err)
{
    if (connection->reservations >= MAX_RESERVATIONS)
        return farm_fail(err, FARM_ELIMIT, "a connection may wait for slots %d times at once",
                         MAX_RESERVATIONS);
    struct reservation *reservation = must_allocate(1, sizeof *reservation);
    reservation->connection = connection;
    reservation->claim.holder = connection->holder;
    reservation->claim.token = *token;
    list_init(&reservation->claim.link);
    list_append(&connection->server->reservations, &reservation->link);
    connection->reservations++;
    *out = reservation;
    return FARM_OK;
}

/* The most that this connection's holder could ever have. */
static size_t most_for(const struct connection *connection)
{
    return size_min(connection->server->pool->settings.capacity,
                    connection->holder->account->quota);
}

static size_t unleased_for(const struct connection *connection)
{
    const struct pool *pool = connection->server->pool;
    const struct account *account = connection->holder->account;
    return size_min(pool->draining ? 0 : pool->settings.capacity - pool->leased,
                    account->quota - size_min(account->quota, account->leased));
}

static void report_grant(struct reservation *reservation, mono_ms now)
{
    struct connection *connection = reservation->connection;
    const struct config *config = connection->server->config;
    struct buffer *out = connection_reply(connection, reservation->id);

    size_t map = pack_map_open(out);
    pack_field_bool(out, "draining", connection->server->pool->draining);
    pack_field_uint(out, "granted", reservation->claim.granted);
    pack_field_uint(out, "unleased", unleased_for(connection));
    pack_field_uint(out, "held", connection->holder->leased);
    pack_field_uint(out, "capacity", connection->server->pool->settings.capacity);
    pack_field_uint(out, "most", most_for(connection));
    pack_field_uint(out, "cpus", config->cpus);
    if (shared_data_find(connection->server, span_of_text(reservation->shared_data.text)))
        pack_field_bool(out, "has_shared_data", true);
    pack_map_close(out, map);
    reservation->pending = PENDING_NOTHING;
    reservation->deadline = now + LAPSE_MS;
}

static enum farm_status farm_is_full(const struct connection *connection, struct farm_error *err)
{
    size_t capacity = connection->server->pool->settings.capacity;
    if (connection->server->pool->draining)
        return farm_fail(err, FARM_EFULL, "draining: it gives no new leases");
    if (most_for(connection) < capacity)
        return farm_fail(err, FARM_EFULL, "full, and you hold %zu; your key's quota is %zu",
                         connection->holder->leased, most_for(connection));
    return farm_fail(err, FARM_EFULL, "full, and you hold %zu of its %zu",
                     connection->holder->leased, capacity);
}

static enum farm_status never_fits(const struct connection *connection, struct farm_error *err)
{
    return farm_fail(err, FARM_ENOFIT, "you can never hold more than %zu of this farm's slots",
                     most_for(connection));
}

/* Code is taken only for the source that --allow-code adds. */
static enum farm_status read_codes(const struct source_config *source, struct span packed,
                                   size_t count, struct span **codes, struct farm_error *err)
{
    struct reader reader = reader_of(packed);

    if (source->kind != SOURCE_CODE)
        return wire_is_nil(packed)
                   ? FARM_OK
                   : farm_fail(err, FARM_EINVAL, "only the env %s takes code", CODE_ENV_NAME);
    *codes = must_allocate(count, sizeof **codes);
    bool one_each = read_array(&reader) == count;
    for (size_t i = 0; i < count; i++)
        (*codes)[i] = read_text(&reader);
    if (!one_each || reader.failed)
        return farm_fail(err, FARM_EINVAL, "the env %s needs a commit with code for each slot",
                         CODE_ENV_NAME);
    return FARM_OK;
}

/* `packed` is nil, or [name, content] with nil for content that the farm has said it holds. */
static enum farm_status read_shared_data(struct server *server, struct span packed,
                                         struct lease_spec *spec, struct farm_error *err)
{
    struct span name = wire_text(wire_at(packed, 0));
    struct span content = wire_text(wire_at(packed, 1));

    if (wire_is_nil(packed))
        return FARM_OK;
    if (server->config->sources[spec->source].kind != SOURCE_CODE)
        return farm_fail(err, FARM_EINVAL, "only the env %s takes shared data", CODE_ENV_NAME);
    if (name.size != ID_LENGTH)
        return farm_fail(err, FARM_EINVAL, "shared data needs a name of %d characters", ID_LENGTH);
    spec->shared_data = shared_data_find(server, name);
    if (!spec->shared_data && !content.size)
        return farm_fail(err, FARM_EFULL, "the farm does not hold that shared data: reserve again");
    if (!spec->shared_data)
        spec->shared_data = shared_data_store(server, name, content);
    if (!spec->shared_data)
        return farm_fail(err, FARM_ESYSTEM, "cannot keep the shared data: %s", error_text(errno));
    return FARM_OK;
}

/* Only descriptors are checked, since the room for processes changes as other programs run. */
static enum farm_status check_room(size_t workers, struct farm_error *err)
{
    struct worker_room room = limits_descriptor_room();

    if (workers <= room.workers)
        return FARM_OK;
    return farm_fail(err, FARM_ENOFIT, "it cannot start %zu workers: %s leaves room for %zu. %s",
                     workers, room.limit, room.workers, room.remedy);
}

static enum farm_status commit_new(struct reservation *reservation, size_t count,
                                   struct lease_spec *spec, struct span packed_codes,
                                   struct span shared_data, struct lease **leases,
                                   struct farm_error *err)
{
    struct server *server = reservation->connection->server;
    struct env_source *source = &server->sources[reservation->source];
    struct span *codes = NULL;

    env_source_refresh(source);
    spec->version = source->newest->version;
    spec->release_grace = reservation->release_grace;
    enum farm_status status = read_codes(source->config, packed_codes, count, &codes, err);
    if (status == FARM_OK && spec->workers > 1)
        status = check_room(spec->workers, err);
    if (status == FARM_OK)
        status = ship_choose_template(reservation->connection, &reservation->project, spec, err);
    if (status == FARM_OK)
        status = read_shared_data(server, shared_data, spec, err);
    if (status == FARM_OK &&
        !claim_commit(server->pool, &reservation->claim, count, spec, codes, leases, clock_now()))
        status = farm_is_full(reservation->connection, err);
    free(codes);
    return status;
}

static enum farm_status commit_clones(struct reservation *reservation, size_t count,
                                      struct span parent_id, struct lease **leases,
                                      struct farm_error *err)
{
    const struct connection *connection = reservation->connection;
    struct pool *pool = connection->server->pool;
    const struct lease *parent = lease_find(pool, connection->holder, parent_id);
    enum farm_status status = lease_check_parent(parent, err);

    if (status != FARM_OK)
        return status;
    if (parent->worker->group->spec.source != reservation->source)
        return farm_fail(err, FARM_EINVAL, "the lease to be cloned is of another env");
    if (!claim_commit_clones(pool, &reservation->claim, count, parent, leases, clock_now()))
        return farm_is_full(connection, err);
    return FARM_OK;
}

/* Returns the leases, for the caller to free, or NULL. */
static struct lease **commit(struct reservation *reservation, size_t count, struct span options,
                             struct span packed_codes, struct span shared_data,
                             struct farm_error *err)
{
    struct connection *connection = reservation->connection;
    const struct config *config = connection->server->config;
    struct span parent = wire_text(lease_option_get(options, OPTION_PARENT));
    struct lease **leases = must_allocate(count, sizeof(struct lease *));
    struct buffer reuse_key = {0};
    struct lease_spec spec;

    enum farm_status status =
        lease_spec_read(config, reservation->source, count, options, &spec, &reuse_key, err);
    if (status == FARM_OK && parent.size)
        status = commit_clones(reservation, count, parent, leases, err);
    else if (status == FARM_OK)
        status = commit_new(reservation, count, &spec, packed_codes, shared_data, leases, err);
    buffer_free(&reuse_key);
    if (status != FARM_OK) {
        free((void *)leases);
        return NULL;
    }
    telemetry_note_leases(&connection->server->telemetry, leases, count, clock_now());
    log_debug("leased %zu of %s to %s", count, config->sources[reservation->source].name,
              connection->holder->label);
    return leases;
}

static void pack_ids(struct buffer *out, struct lease *const *leases, size_t count)
{
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_text(out, leases[i]->id.text);
}

static void pack_ids_by_worker(struct buffer *out, struct lease *const *leases, size_t count)
{
    size_t mark = pack_array_open(out);
    size_t workers = 0;

    for (size_t done = 0; done < count; done += leases[done]->worker->leases, workers++)
        pack_ids(out, leases + done, leases[done]->worker->leases);
    pack_array_close(out, mark, workers);
}

enum farm_status reservation_reserve(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    struct span params = wire_at(request->params, 0);
    struct span env = wire_text(wire_get(params, "env"));
    struct id token;
    size_t source;

    enum farm_status status = env_sources_add_on_demand(connection->server, env, err);
    if (status == FARM_OK)
        status = lease_spec_find_source(connection->server->config, env, &source, err);
    if (status == FARM_OK)
        status = methods_read_token(wire_get(params, "token"), &token, err);
    struct reservation *reservation = status == FARM_OK ? find(connection, &token) : NULL;
    if (status == FARM_OK && !reservation)
        status = reservation_new(connection, &token, &reservation, err);
    if (status != FARM_OK)
        return status;

    if (reservation->pending == PENDING_GRANT)
        report_grant(reservation, request->now);
    mono_ms wait = clock_from_seconds(wire_real(wire_get(params, "wait"), 0));
    reservation->source = source;
    reservation->pending = PENDING_GRANT;
    reservation->id = request->id;
    span_copy_text(wire_text(wire_get(params, "shared_data")), reservation->shared_data.text,
                   sizeof reservation->shared_data.text);
    span_copy_text(wire_text(wire_get(params, "project")), reservation->project.text,
                   sizeof reservation->project.text);
    reservation->release_grace =
        clock_from_seconds(wire_real(wire_get(params, "release_grace"), 0));
    reservation->seen = wire_uint(wire_get(params, "seen"), UINT64_MAX);
    reservation->deadline = request->now + clock_min(wait, LONGEST_WATCH_MS);
    reservation->claim.ticket = wire_uint(wire_get(params, "ticket"), clock_wall_us());
    reservation->claim.want =
        size_min(wire_uint(wire_get(params, "want"), 1), most_for(connection));
    claim_place(connection->server->pool, &reservation->claim);
    return FARM_OK;
}

enum farm_status reservation_commit(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    uint64_t count = wire_uint(wire_at(request->params, 1), 0);
    struct id token;

    enum farm_status status = methods_read_token(wire_at(request->params, 0), &token, err);
    if (status != FARM_OK)
        return status;
    if (!count)
        return farm_fail(err, FARM_EINVAL, "commit takes a token and a count above 0");
    struct reservation *reservation = find(connection, &token);
    if (!reservation || count > reservation->claim.want)
        return farm_fail(err, FARM_EFULL, "the reservation has lapsed, or is for fewer slots");

    if (reservation->pending == PENDING_GRANT)
        report_grant(reservation, request->now);
    struct lease **leases = commit(reservation, count, wire_at(request->params, 2),
                                   wire_at(request->params, 3), wire_at(request->params, 4), err);
    if (!leases)
        return err->status;
    pack_ids_by_worker(connection_reply(connection, request->id), leases, count);
    reservation_free(reservation);
    free((void *)leases);
    return FARM_OK;
}

static enum farm_status answer_acquire(const struct request *request, enum pending_reply pending,
                                       struct lease *const *leases, size_t count,
                                       struct farm_error *err)
{
    if (pending == PENDING_SPACES)
        return run_probe(request, leases[0], err);
    struct buffer *out = connection_reply(request->connection, request->id);
    if (pending == PENDING_LEASE)
        pack_text(out, leases[0]->id.text);
    else
        pack_ids(out, leases, count);
    return FARM_OK;
}

static void finish_acquire(struct reservation *reservation, mono_ms now)
{
    struct request request = {
        .connection = reservation->connection, .id = reservation->id, .now = now};
    size_t count = reservation->claim.want;
    struct farm_error err;
    struct lease **leases = commit(reservation, count, buffer_span(&reservation->options),
                                   (struct span){NULL, 0}, (struct span){NULL, 0}, &err);

    if (!leases || answer_acquire(&request, reservation->pending, leases, count, &err) != FARM_OK)
        connection_refuse(request.connection, request.id, &err);
    free((void *)leases);
    reservation_free(reservation);
}

/* An acquire that is repeated with its token gets the leases that it made the first time. */
static bool repeat_acquire(const struct request *request, enum pending_reply pending,
                           const struct id *token)
{
    const struct holder *holder = request->connection->holder;
    struct lease **leases = must_allocate(holder->leased, sizeof(struct lease *));
    size_t count = 0;

    list_each (node, &holder->leases) {
        struct lease *lease = list_item(node, struct lease, link);
        if (strcmp(lease->token.text, token->text) == 0)
            leases[count++] = lease;
    }
    bool repeated = count && answer_acquire(request, pending, leases, count, NULL) == FARM_OK;
    free((void *)leases);
    return repeated;
}

static enum farm_status check_acquire(const struct connection *connection, size_t source,
                                      uint64_t count, struct span options, struct farm_error *err)
{
    struct buffer reuse_key = {0};
    struct lease_spec spec;

    if (!count)
        return farm_fail(err, FARM_EINVAL, "the count must be a whole number above 0");
    if (count > most_for(connection))
        return never_fits(connection, err);
    if (options.size > MAX_WAITING_OPTIONS)
        return farm_fail(err, FARM_ELIMIT, "options above 1 MiB must go by reserve and commit");
    enum farm_status status =
        lease_spec_read(connection->server->config, source, count, options, &spec, &reuse_key, err);
    buffer_free(&reuse_key);
    return status;
}

static enum farm_status acquire(const struct request *request, enum pending_reply pending,
                                uint64_t count, struct span options, struct farm_error *err)
{
    struct connection *connection = request->connection;
    struct server *server = connection->server;
    struct span given_token =
        pending == PENDING_SPACES ? (struct span){0} : lease_option_get(options, OPTION_TOKEN);
    struct reservation *reservation;
    struct id token;
    size_t source;

    enum farm_status status = lease_spec_find_source(
        server->config, wire_text(wire_at(request->params, 0)), &source, err);
    if (status == FARM_OK)
        status = check_acquire(connection, source, count, options, err);
    if (status == FARM_OK)
        status = methods_read_token(given_token, &token, err);
    if (status != FARM_OK ||
        (!wire_is_nil(given_token) && repeat_acquire(request, pending, &token)))
        return status;

    reservations_cancel(server, connection->holder, span_of_text(token.text));
    status = reservation_new(connection, &token, &reservation, err);
    if (status != FARM_OK)
        return status;
    reservation->source = source;
    reservation->pending = pending;
    reservation->id = request->id;
    reservation->deadline =
        request->now + clock_from_seconds(wire_real(lease_option_get(options, OPTION_WAIT), 0));
    buffer_assign(&reservation->options, options);
    reservation->claim.ticket = clock_wall_us();
    reservation->claim.want = count;
    claim_place(server->pool, &reservation->claim);
    return FARM_OK;
}

enum farm_status reservation_acquire(const struct request *request, struct farm_error *err)
{
    return acquire(request, PENDING_LEASE, 1, wire_at(request->params, 1), err);
}

enum farm_status reservation_acquire_batch(const struct request *request, struct farm_error *err)
{
    return acquire(request, PENDING_LEASES, wire_uint(wire_at(request->params, 1), 0),
                   wire_at(request->params, 2), err);
}

enum farm_status reservation_spaces(const struct request *request, struct farm_error *err)
{
    const struct server *server = request->connection->server;
    struct span options = wire_at(request->params, 1);
    size_t source;

    enum farm_status status = lease_spec_find_source(
        server->config, wire_text(wire_at(request->params, 0)), &source, err);
    if (status != FARM_OK)
        return status;
    env_source_refresh(&server->sources[source]);
    const struct blob *known = server->sources[source].description;
    if (!known || !wire_is_nil(lease_option_get(options, OPTION_ENV_KWARGS)))
        return acquire(request, PENDING_SPACES, 1, options, err);
    pack_raw(connection_reply(request->connection, request->id), blob_span(known));
    return FARM_OK;
}

static void serve(struct reservation *reservation, mono_ms now)
{
    const struct claim *claim = &reservation->claim;
    bool due = now >= reservation->deadline;

    if (reservation->connection->state != CONNECTION_ESTABLISHED)
        return; /* It is about to be dropped, and its holder may be gone. */
    if (reservation->pending == PENDING_NOTHING) {
        if (due)
            reservation_free(reservation);
    } else if (reservation->pending == PENDING_GRANT) {
        if (due || claim->granted != reservation->seen)
            report_grant(reservation, now);
    } else if (due || claim->granted == claim->want) {
        finish_acquire(reservation, now);
    }
}

void reservations_serve(struct server *server, mono_ms now)
{
    list_each (node, &server->reservations)
        serve(list_item(node, struct reservation, link), now);
}

void reservations_cancel(struct server *server, const struct holder *holder, struct span token)
{
    struct farm_error err;

    list_each (node, &server->reservations) {
        struct reservation *reservation = list_item(node, struct reservation, link);
        if (reservation->connection->holder != holder ||
            !span_is(token, reservation->claim.token.text))
            continue;
        if (reservation->pending != PENDING_NOTHING) {
            error_set(&err, FARM_EINTERRUPTED,
                      "a later request with this token has ended the wait");
            connection_refuse(reservation->connection, reservation->id, &err);
        }
        reservation_free(reservation);
    }
}

void reservations_refit(struct server *server)
{
    struct farm_error err;

    list_each (node, &server->reservations) {
        struct reservation *reservation = list_item(node, struct reservation, link);
        struct connection *connection = reservation->connection;
        if (connection->state != CONNECTION_ESTABLISHED ||
            reservation->claim.want <= most_for(connection))
            continue;
        reservation->claim.want = most_for(connection);
        if (reservation->pending > PENDING_GRANT) {
            never_fits(connection, &err);
            connection_refuse(connection, reservation->id, &err);
            reservation_free(reservation);
        }
    }
}

void reservations_drop(struct connection *connection)
{
    list_each (node, &connection->server->reservations) {
        struct reservation *reservation = list_item(node, struct reservation, link);
        if (reservation->connection == connection)
            reservation_free(reservation);
    }
}
