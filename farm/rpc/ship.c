#include "farm/rpc/ship.h"

#include "common/msgpack/writer.h"
#include "farm/project/project.h"
#include "farm/rpc/lease_spec.h"

/* A request is answered after this long even without news, so its sender knows the farm is alive.
 */
#define LONGEST_WAIT_MS 500

struct waiting_request {
    struct list link;
    struct connection *connection;
    uint32_t id;
    struct id name;
    mono_ms due;
};

static void forget(struct waiting_request *waiting)
{
    waiting->connection->calls--;
    list_remove(&waiting->link);
    free(waiting);
}

static void pack_wanted_piece(struct project *project, struct buffer *out)
{
    const struct project_copy *copy = &project->copy;

    project->piece_asked_for = true;
    pack_field_uint(out, "piece", project->piece_number);
    pack_text(out, "parts");
    pack_array(out, copy->part_count);
    for (size_t i = 0; i < copy->part_count; i++) {
        pack_array(out, 3);
        pack_uint(out, copy->parts[i].file);
        pack_uint(out, copy->parts[i].offset);
        pack_uint(out, copy->parts[i].size);
    }
}

/* `project` is NULL if the farm does not know it. */
static void report(const struct waiting_request *waiting, struct project *project)
{
    struct buffer *out = connection_reply(waiting->connection, waiting->id);
    size_t map = pack_map_open(out);

    if (!project)
        pack_field_bool(out, "unknown", true);
    else if (project->state == PROJECT_READY)
        pack_field_bool(out, "ready", true);
    else if (project->state == PROJECT_WAITING)
        pack_wanted_piece(project, out);
    pack_map_close(out, map);
}

static bool has_news(const struct project *project)
{
    return !project || project->state == PROJECT_READY ||
           (project->state == PROJECT_WAITING && !project->piece_asked_for);
}

static bool is_stuck(const struct project *project, mono_ms now)
{
    return (project->state == PROJECT_COPYING || project->state == PROJECT_CLOSING) &&
           now - project->state_since > project->source->server->config->construct_timeout;
}

static void serve(struct waiting_request *waiting, mono_ms now)
{
    struct connection *connection = waiting->connection;
    static const struct farm_error stuck = {
        FARM_ECONFIG, "the disk of its --cache-dir has not answered within --construct-timeout"};

    if (connection->state != CONNECTION_ESTABLISHED)
        return; /* It is about to be dropped, and its holder may be gone. */
    struct project *project =
        project_find(connection->server, connection->holder->account, &waiting->name);
    if (project && project->state == PROJECT_FAILED)
        connection_refuse(connection, waiting->id, &project->failure);
    else if (project && is_stuck(project, now))
        connection_refuse(connection, waiting->id, &stuck);
    else if (has_news(project) || now >= waiting->due)
        report(waiting, project);
    else
        return;
    forget(waiting);
}

void ship_sweep(struct server *server, mono_ms now)
{
    list_each (node, &server->ship_requests)
        serve(list_item(node, struct waiting_request, link), now);
}

static void on_project_changed(struct project *project)
{
    ship_sweep(project->source->server, clock_now());
}

void ship_drop_requests(const struct connection *connection)
{
    list_each (node, &connection->server->ship_requests) {
        struct waiting_request *waiting = list_item(node, struct waiting_request, link);
        if (waiting->connection == connection)
            forget(waiting);
    }
}

/* A piece that is not the one awaited is passed over, since another request has brought it. */
static enum farm_status take_piece(struct project *project, struct span params,
                                   struct farm_error *err)
{
    struct span data = wire_text(wire_get(params, "data"));

    if (project->state != PROJECT_WAITING ||
        wire_uint(wire_get(params, "piece"), 0) != project->piece_number)
        return FARM_OK;
    if (data.size != project->copy.piece_size)
        return farm_fail(err, FARM_EINVAL, "that piece has %zu bytes, not %zu",
                         project->copy.piece_size, data.size);
    project_add_piece(project, data);
    return FARM_OK;
}

static enum farm_status take_params(const struct request *request, struct env_source *source,
                                    const struct id *name, struct farm_error *err)
{
    const struct account *account = request->connection->holder->account;
    struct project *project = project_find(source->server, account, name);
    struct span params = wire_at(request->params, 0);
    struct span manifest = wire_get(params, "manifest");

    if (project) {
        project->used_at = request->now;
        return take_piece(project, params, err);
    }
    if (wire_is_nil(manifest))
        return FARM_OK;
    enum farm_status status = project_open(source, account, name, manifest, &project, err);
    if (status == FARM_OK)
        project->changed = on_project_changed;
    return status;
}

enum farm_status ship_request(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    struct server *server = connection->server;
    struct id name;
    size_t source;

    enum farm_status status =
        lease_spec_find_source(server->config, span_of_text(CODE_ENV_NAME), &source, err);
    if (status != FARM_OK)
        return status;
    if (!server->config->cache_dir || server->takes_no_projects)
        return farm_fail(err, FARM_EINVAL, "this farm takes no project");
    if (!manifest_read_id(wire_text(wire_get(wire_at(request->params, 0), "name")), &name))
        return farm_fail(err, FARM_EINVAL, "a project's name is %d hexadecimal digits", ID_LENGTH);
    if (connection->calls >= MAX_CALLS_IN_FLIGHT)
        return farm_fail(err, FARM_ELIMIT, "too many calls are in flight on this connection");
    status = take_params(request, &server->sources[source], &name, err);
    if (status != FARM_OK)
        return status;

    struct waiting_request *waiting = must_allocate(1, sizeof *waiting);
    *waiting = (struct waiting_request){.connection = connection,
                                        .id = request->id,
                                        .name = name,
                                        .due = request->now + LONGEST_WAIT_MS};
    connection->calls++;
    list_append(&server->ship_requests, &waiting->link);
    serve(waiting, request->now);
    return FARM_OK;
}

enum farm_status ship_choose_template(const struct connection *connection, const struct id *name,
                                      struct lease_spec *spec, struct farm_error *err)
{
    const struct server *server = connection->server;

    if (!name->text[0])
        return FARM_OK;
    if (server->config->sources[spec->source].kind != SOURCE_CODE)
        return farm_fail(err, FARM_EINVAL, "only the env %s takes a project", CODE_ENV_NAME);
    struct project *project = project_find(server, connection->holder->account, name);
    if (!project || project->state != PROJECT_READY)
        return farm_fail(err, FARM_EFULL, "the farm does not hold that project: ship it again");
    project->used_at = clock_now();
    spec->version = project->tmpl->version;
    return FARM_OK;
}
