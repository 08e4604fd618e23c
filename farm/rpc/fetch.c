#include "farm/rpc/fetch.h"

#include "common/msgpack/writer.h"
#include "farm/project/outputs.h"
#include "farm/project/project.h"

#define LARGEST_READ ((size_t)2 << 20)
#define LARGEST_LISTING ((size_t)16 << 20)
#define MOST_FOR_ONE_KEY 64
#define STOPPING_PATIENCE_MS 1000

struct fetch {
    struct list link;
    struct connection *connection; /* NULL once it has ended. */
    const struct account *account;
    uint32_t id;

    struct disk_job job;
    struct buffer tree, path;
    uint64_t offset;
    size_t size; /* 0 for a listing. */
    struct buffer result;
    struct farm_error outcome;
};

static void fetch_free(struct fetch *fetch)
{
    if (fetch->connection)
        fetch->connection->calls--;
    list_remove(&fetch->link);
    buffer_free(&fetch->tree);
    buffer_free(&fetch->path);
    buffer_free(&fetch->result);
    free(fetch);
}

static void read_disk(struct disk_job *job)
{
    struct fetch *fetch = list_item(job, struct fetch, job);
    const char *tree = buffer_text(&fetch->tree);
    struct span path = buffer_span(&fetch->path);
    struct farm_error *err = &fetch->outcome;

    pack_map(&fetch->result, 1);
    pack_text(&fetch->result, fetch->size ? "data" : "files");
    err->status = fetch->size
                      ? outputs_read(tree, path, fetch->offset, fetch->size, &fetch->result, err)
                      : outputs_list(tree, path, &fetch->result, err);
    if (fetch->result.failed || fetch->tree.failed || fetch->path.failed)
        err->status = farm_out_of_memory(err);
}

static void on_read(struct disk_job *job)
{
    struct fetch *fetch = list_item(job, struct fetch, job);
    struct connection *connection = fetch->connection;

    if (fetch->result.size + 16 > size_min(LARGEST_LISTING, job->server->config->max_message))
        error_set(&fetch->outcome, FARM_ELIMIT,
                  "the names of those files do not fit in a message: fetch a folder at a time");
    if (connection && fetch->outcome.status == FARM_OK)
        pack_raw(connection_reply(connection, fetch->id), buffer_span(&fetch->result));
    else if (connection)
        connection_refuse(connection, fetch->id, &fetch->outcome);
    fetch_free(fetch);
}

static size_t count_for(const struct server *server, const struct account *account)
{
    size_t count = 0;

    list_each (node, &server->fetches)
        count += list_item(node, struct fetch, link)->account == account;
    return count;
}

static enum farm_status begin(const struct request *request, const struct id *name,
                              struct span path, struct farm_error *err)
{
    struct connection *connection = request->connection;
    const struct config *config = connection->server->config;
    struct span params = wire_at(request->params, 0);
    struct fetch *fetch = must_allocate(1, sizeof *fetch);

    fetch->connection = connection;
    fetch->account = connection->holder->account;
    fetch->id = request->id;
    fetch->job = (struct disk_job){.work = read_disk, .done = on_read};
    fetch->offset = size_min(wire_uint(wire_get(params, "offset"), 0), INT64_MAX / 2);
    fetch->size = size_min(wire_uint(wire_get(params, "size"), 0),
                           size_min(LARGEST_READ, config->max_message / 2));
    project_append_tree_path(config, fetch->account, name, &fetch->tree);
    buffer_assign(&fetch->path, path);
    list_append(&connection->server->fetches, &fetch->link);
    connection->calls++;

    enum farm_status status = disk_job_start(&fetch->job, connection->server, err);
    if (status != FARM_OK)
        fetch_free(fetch);
    return status;
}

enum farm_status fetch_request(const struct request *request, struct farm_error *err)
{
    struct connection *connection = request->connection;
    const struct account *account = connection->holder->account;
    struct span params = wire_at(request->params, 0);
    struct span path = wire_text(wire_get(params, "path"));
    struct id name;

    if (!connection->server->config->cache_dir)
        return farm_fail(err, FARM_ENOENV, "only a farm with --allow-code keeps working folders");
    if (connection->server->config->confine)
        return farm_fail(err, FARM_ENOENV,
                         "it has --confine, so what an env writes is private to it and is erased "
                         "with it: have a method of the env return the content");
    if (!manifest_read_id(wire_text(wire_get(params, "name")), &name) ||
        (path.size && !tree_path_is_safe(path)))
        return farm_fail(
            err, FARM_EINVAL,
            "fetch takes a project's name, and a relative path without \".\" or \"..\"");
    if (count_for(connection->server, account) >= MOST_FOR_ONE_KEY)
        return farm_fail(err, FARM_ELIMIT, "a key may have %d fetches under way", MOST_FOR_ONE_KEY);

    const struct project *project = project_find(connection->server, account, &name);
    if (!project || !wire_is_true(wire_get(params, "settled")) ||
        !project_has_closing_worker(project))
        return begin(request, &name, path, err);
    struct buffer *out = connection_reply(connection, request->id);
    pack_map(out, 1);
    pack_field_bool(out, "closing", true);
    return FARM_OK;
}

void fetch_drop_requests(const struct connection *connection)
{
    list_each (node, &connection->server->fetches) {
        struct fetch *fetch = list_item(node, struct fetch, link);
        if (fetch->connection != connection)
            continue;
        fetch->connection->calls--;
        fetch->connection = NULL;
    }
}

void fetch_free_all(struct server *server)
{
    mono_ms deadline = clock_now() + STOPPING_PATIENCE_MS;

    list_each (node, &server->fetches) {
        struct fetch *fetch = list_item(node, struct fetch, link);
        if (disk_job_join(&fetch->job, deadline))
            fetch_free(fetch);
    }
}
