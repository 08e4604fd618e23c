#include "farm/admin/methods.h"

#include "common/base/log.h"
#include "common/msgpack/writer.h"
#include "common/protocol/option_map.h"
#include "farm/admin/status.h"
#include "farm/process/env_source.h"
#include "farm/rpc/reservation.h"

#define DEFAULT_ENTRIES 1000
#define MOST_ENTRIES 10000
#define MOST_BYTES ((size_t)1 << 20)

static const struct account *viewer_of(const struct request *request)
{
    return request->connection->holder->account;
}

/* For a result that comes in parts. */
static size_t part_size(const struct request *request)
{
    return size_min(MOST_BYTES, request->connection->server->config->max_message / 2);
}

/* Frees the result. */
static enum farm_status answer(const struct request *request, struct buffer *result,
                               struct farm_error *err)
{
    size_t most = request->connection->server->config->max_message;
    enum farm_status status = FARM_OK;

    if (result->failed)
        status = farm_out_of_memory(err);
    else if (result->size + 16 > most)
        status = farm_fail(err, FARM_ELIMIT,
                           "the result of %zu bytes passes the farm's --max-message of %zu",
                           result->size, most);
    else
        pack_raw(connection_reply(request->connection, request->id), buffer_span(result));
    buffer_free(result);
    return status;
}

static enum farm_status admin_status(const struct request *request, struct farm_error *err)
{
    struct buffer result = {0};
    status_pack(&result, request->connection->server, viewer_of(request));
    return answer(request, &result, err);
}

static enum farm_status admin_leases(const struct request *request, struct farm_error *err)
{
    struct buffer result = {0};
    status_pack_leases(&result, request->connection->server, viewer_of(request));
    return answer(request, &result, err);
}

static bool is_above_zero(struct span value)
{
    return wire_uint(value, 0) > 0;
}

static const struct option_kind kind_limit = {is_above_zero, "a whole number above 0", NULL};
static const struct option_kind kind_serial = {is_above_zero, "a lease's serial number", NULL};

static enum farm_status read_logbook(const struct request *request, const struct logbook *logbook,
                                     struct farm_error *err)
{
    enum { AFTER, LIMIT, LEASE, COUNT };
    static const struct option_spec specs[COUNT] = {
        [AFTER] = {"after", &option_kind_count, 0},
        [LIMIT] = {"limit", &kind_limit, 0},
        [LEASE] = {"lease", &kind_serial, 0},
    };
    struct span values[COUNT] = {0};
    struct buffer result = {0};

    enum farm_status status =
        option_map_read(wire_at(request->params, 0), specs, COUNT, values, err);
    if (status != FARM_OK)
        return status;
    struct logbook_query query = {
        .viewer = viewer_of(request),
        .lease = wire_uint(values[LEASE], 0),
        .newest = wire_is_nil(values[AFTER]),
        .after = wire_uint(values[AFTER], 0),
        .most_entries = size_min(wire_uint(values[LIMIT], DEFAULT_ENTRIES), MOST_ENTRIES),
        .most_bytes = part_size(request)};
    logbook_pack(&result, logbook, &query);
    return answer(request, &result, err);
}

static enum farm_status admin_logs(const struct request *request, struct farm_error *err)
{
    return read_logbook(request, &request->connection->server->telemetry.logs, err);
}

static enum farm_status admin_errors(const struct request *request, struct farm_error *err)
{
    return read_logbook(request, &request->connection->server->telemetry.errors, err);
}

static bool is_trace_length(struct span value)
{
    return wire_real(value, 0) > 0 && wire_real(value, 0) <= TRACE_MOST_SECONDS;
}

static const struct option_kind kind_trace_length = {is_trace_length,
                                                     "a number above 0, and at most 60", NULL};

static enum farm_status start_trace(const struct request *request, struct trace *trace,
                                    double seconds, struct farm_error *err)
{
    if (trace->recording)
        return farm_fail(err, FARM_EBUSY, "another trace is being recorded, for %.1f s more",
                         (double)(int64_t)(trace->ends_us - clock_us()) / 1e6);
    trace_start(trace, viewer_of(request), seconds);
    struct buffer *out = connection_reply(request->connection, request->id);
    pack_map(out, 1);
    pack_field_uint(out, "trace", trace->number);
    return FARM_OK;
}

static enum farm_status admin_trace(const struct request *request, struct farm_error *err)
{
    enum { SECONDS, TRACE, AFTER, STOP, COUNT };
    static const struct option_spec specs[COUNT] = {
        [SECONDS] = {"seconds", &kind_trace_length, 0},
        [TRACE] = {"trace", &option_kind_count, 0},
        [AFTER] = {"after", &option_kind_count, 0},
        [STOP] = {"stop", &option_kind_bool, 0},
    };
    struct trace *trace = &request->connection->server->telemetry.trace;
    struct span values[COUNT] = {0};
    struct buffer result = {0};

    enum farm_status status =
        option_map_read(wire_at(request->params, 0), specs, COUNT, values, err);
    if (status != FARM_OK)
        return status;
    if (wire_is_nil(values[SECONDS]) == wire_is_nil(values[TRACE]))
        return farm_fail(err, FARM_EINVAL, "trace takes seconds to start, or trace to collect");
    trace_sweep(trace);
    if (!wire_is_nil(values[SECONDS]))
        return start_trace(request, trace, wire_real(values[SECONDS], 0), err);

    if (!trace->spans || wire_uint(values[TRACE], 0) != trace->number ||
        trace->owner != viewer_of(request))
        return farm_fail(err, FARM_EINVAL,
                         "you have no trace of that number: it has lapsed, or another has begun");
    if (wire_is_true(values[STOP]) && trace->recording) {
        trace->ends_us = clock_us();
        trace->recording = false;
    }
    trace_pack(&result, trace, wire_uint(values[AFTER], 0), part_size(request));
    return answer(request, &result, err);
}

static bool is_capacity(struct span value)
{
    return is_above_zero(value) && wire_uint(value, 0) <= MAX_FARM_CAPACITY;
}

static const struct option_kind kind_capacity = {is_capacity, "a whole number from 1 to 65536",
                                                 NULL};

static void restart(struct server *server, size_t capacity, mono_ms now)
{
    list_each (node, &server->pool->workers[WORKER_ACTIVE]) {
        const struct worker *worker = list_item(node, struct worker, link);
        server->sources[worker->group->spec.source].meter.counters[COUNTER_RESTARTS] +=
            worker->leases > 0;
    }
    pool_restart(server->pool, capacity, "was stopped, as an administrator restarted the farm",
                 now);
    reservations_refit(server);
    for (size_t i = 0; i < server->config->source_count; i++)
        env_source_reload(&server->sources[i]);
}

static enum farm_status admin_restart(const struct request *request, struct farm_error *err)
{
    enum { FORCE, CAPACITY, COUNT };
    static const struct option_spec specs[COUNT] = {
        [FORCE] = {"force", &option_kind_bool, 0},
        [CAPACITY] = {"capacity", &kind_capacity, 0},
    };
    struct server *server = request->connection->server;
    size_t held = server->pool->leased;
    struct span values[COUNT] = {0};

    if (!viewer_of(request)->admin)
        return farm_fail(err, FARM_EDENIED, "only a key with the right to administer may restart");
    enum farm_status status =
        option_map_read(wire_at(request->params, 0), specs, COUNT, values, err);
    if (status != FARM_OK)
        return status;
    if (held && !wire_is_true(values[FORCE]))
        return farm_fail(err, FARM_EBUSY, "%zu %s held, which a restart would end", held,
                         held == 1 ? "lease is" : "leases are");

    size_t capacity = wire_uint(values[CAPACITY], server->pool->settings.capacity);
    log_warning("%s restarts the farm with %zu slots, and ends %zu leases",
                request->connection->holder->label, capacity, held);
    restart(server, capacity, request->now);
    struct buffer *out = connection_reply(request->connection, request->id);
    pack_map(out, 2);
    pack_field_uint(out, "ended", held);
    pack_field_uint(out, "capacity", capacity);
    return FARM_OK;
}

const struct method_entry admin_methods[] = {
    {"status", admin_status},
    {"leases", admin_leases},
    {"logs", admin_logs},
    {"errors", admin_errors},
    {"trace", admin_trace},
    {"restart", admin_restart},
    {NULL, NULL},
};
