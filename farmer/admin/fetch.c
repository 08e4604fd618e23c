#include "farmer/admin/fetch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/files/tree.h"
#include "common/msgpack/writer.h"
#include "farmer/admin/fanout.h"

/* For an answer, which may be a few MiB that a slow disk and a slow link have to deliver. */
#define ANSWER_PATIENCE_MS 60000
#define REACHING_PATIENCE_MS 5000
#define CLOSING_POLL_MS 20
/* Where other envs of the project close all the time, it stops waiting for them. */
#define MOST_CLOSING_POLLS 750

/* What comes from one farm. */
struct download {
    struct buffer listing;
    struct reader files; /* Those of the listing that are still to come. */
    size_t files_left;

    /* The file that is arriving, if `fd` is not -1. */
    struct span path;
    uint64_t size, offset;
    int fd, parent;
    char name[NAME_MAX + 1], partial_name[ID_LENGTH + 16];
    struct buffer local_path;

    bool failed_here; /* The failure is this machine's, and not the farm's. */
};

struct fetch {
    const struct fetch_request *request;
    struct span path; /* As the farms know it. */
    struct buffer farms;
    struct fanout fanout;
    struct download *downloads;
    struct buffer *written;
};

static bool has_run_on(const struct fetch *fetch, const char *farm)
{
    const char *names = (const char *)fetch->farms.data;

    for (size_t at = 0; at < fetch->farms.size; at += strlen(names + at) + 1) {
        if (strcmp(names + at, farm) == 0)
            return true;
    }
    return false;
}

static struct buffer *ask(const struct fetch *fetch, struct dialogue *dialogue, struct span path,
                          size_t more_fields)
{
    struct buffer *out = dialogue_ask(dialogue, "fetch", 1);

    dialogue->patience = ANSWER_PATIENCE_MS;
    pack_map(out, 2 + more_fields);
    pack_field_text(out, "name", project_name_at(fetch->request->project, dialogue->farm).text);
    pack_text(out, "path");
    pack_bin(out, path.data, path.size);
    return out;
}

/* An env that has just been closed may still be writing, as a video recorder does. */
static enum farm_status ask_for_listing(const struct fetch *fetch, struct dialogue *dialogue)
{
    size_t ids, tokens;

    if (!dialogue->connection->facts.takes_projects)
        return project_explain_lack(&dialogue->connection->facts, FARM_EINVAL, "send files back",
                                    &dialogue->failure);
    connection_request_releases(dialogue->connection, &ids, &tokens);
    pack_field_bool(ask(fetch, dialogue, fetch->path, 1), "settled",
                    dialogue->turn < MOST_CLOSING_POLLS);
    if (dialogue->turn)
        dialogue->send_at = loop_now(dialogue->task.loop) + CLOSING_POLL_MS;
    return FARM_OK;
}

static enum farm_status cannot_write(struct download *download, struct farm_error *err)
{
    int cause = errno;

    download->failed_here = true;
    return farm_fail(err, FARM_ESYSTEM, "cannot write %s: %s", buffer_text(&download->local_path),
                     error_text(cause));
}

/* How much of a file's path is the folder that was asked for, with its slash. If the file itself
 * was asked for, that is its folder. SIZE_MAX if it is not what was asked for. */
static size_t measure_folder(struct span asked, struct span path)
{
    if (!tree_path_is_safe(path) || path.size < asked.size ||
        !span_equal(asked, (struct span){path.data, asked.size}))
        return SIZE_MAX;
    if (path.size > asked.size)
        return !asked.size ? 0 : path.data[asked.size] == '/' ? asked.size + 1 : SIZE_MAX;
    const uint8_t *slash = memrchr(path.data, '/', path.size);
    return slash ? (size_t)(slash - path.data) + 1 : 0;
}

/* "node7:20099" becomes "node7_20099", since many tools take a colon for a host's name. */
static void append_farm_folder(struct buffer *out, const char *farm)
{
    for (; *farm; farm++) {
        if (*farm != '[' && *farm != ']')
            buffer_append(out, *farm == ':' || *farm == '/' ? "_" : farm, 1);
    }
}

static enum farm_status begin_file(const struct fetch *fetch, struct download *download,
                                   struct dialogue *dialogue)
{
    struct buffer *local = &download->local_path;
    size_t folder = measure_folder(fetch->path, download->path);
    struct id random;

    if (folder == SIZE_MAX)
        return farm_fail(&dialogue->failure, FARM_EPROTOCOL,
                         "it offers a file that was not asked for");
    struct span inner = {download->path.data + folder, download->path.size - folder};
    buffer_clear(local);
    if (fetch->request->destination)
        buffer_printf(local, "%s/", fetch->request->destination);
    else
        buffer_printf(local, "/%.*s", (int)folder, (const char *)download->path.data);
    append_farm_folder(local, dialogue->farm->name);
    int root = local->failed ? -1 : tree_open_root(buffer_text(local), 0777);
    download->parent = root < 0 ? -1 : tree_open_parent(root, inner, true, download->name);
    tree_close(root);
    random_id(&random);
    (void)snprintf(download->partial_name, sizeof download->partial_name, ".%s.part", random.text);
    if (download->parent >= 0)
        download->fd = openat(download->parent, download->partial_name,
                              O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (download->fd < 0)
        return cannot_write(download, &dialogue->failure);
    buffer_printf(local, "/%.*s", (int)inner.size, (const char *)inner.data);
    return FARM_OK;
}

static void drop_file(struct download *download)
{
    if (download->parent >= 0)
        unlinkat(download->parent, download->partial_name, 0);
    tree_close(download->fd);
    tree_close(download->parent);
    download->fd = download->parent = -1;
}

static enum farm_status finish_file(const struct fetch *fetch, struct download *download,
                                    struct farm_error *err)
{
    int closed = close(download->fd);

    download->fd = -1;
    if (closed != 0 ||
        renameat(download->parent, download->partial_name, download->parent, download->name) != 0)
        return cannot_write(download, err);
    drop_file(download);
    buffer_append(fetch->written, download->local_path.data, download->local_path.size);
    buffer_append(fetch->written, "", 1);
    return FARM_OK;
}

/* A file is taken up to the size that it was listed with, so one that keeps growing ends too. */
static enum farm_status ask_for_more(const struct fetch *fetch, struct download *download,
                                     struct dialogue *dialogue)
{
    enum farm_status status = FARM_OK;

    while (status == FARM_OK && (download->fd >= 0 || download->files_left)) {
        if (download->fd < 0) {
            struct span file = read_value(&download->files);
            download->files_left--;
            download->path = wire_text(wire_at(file, 0));
            download->size = wire_uint(wire_at(file, 1), 0);
            download->offset = 0;
            status = begin_file(fetch, download, dialogue);
        } else if (download->offset >= download->size) {
            status = finish_file(fetch, download, &dialogue->failure);
        } else {
            struct buffer *out = ask(fetch, dialogue, download->path, 2);
            pack_field_uint(out, "offset", download->offset);
            pack_field_uint(out, "size", download->size - download->offset);
            break;
        }
    }
    return status;
}

static enum farm_status take_answer(struct download *download, struct span result,
                                    struct farm_error *err)
{
    if (download->fd < 0) {
        buffer_assign(&download->listing, wire_get(result, "files"));
        download->files = reader_of(buffer_span(&download->listing));
        download->files_left = read_array(&download->files);
        return download->files.failed ? farm_fail(err, FARM_EPROTOCOL, "its answer makes no sense")
                                      : FARM_OK;
    }
    struct span data = wire_text(wire_get(result, "data"));
    download->offset += data.size;
    if (!data.size) /* The env has removed the file or is writing it anew, so this one is torn. */
        drop_file(download);
    else if (!tree_write(download->fd, data))
        return cannot_write(download, err);
    return FARM_OK;
}

static enum farm_status next_request(void *context, struct dialogue *dialogue,
                                     const struct rpc_message *answer)
{
    const struct fetch *fetch = context;
    struct download *download = &fetch->downloads[dialogue - fetch->fanout.dialogues];
    enum farm_status status = answer ? dialogue_check(dialogue, answer) : FARM_OK;

    if (status != FARM_OK)
        return status;
    if (!answer || wire_is_true(wire_get(answer->result, "closing")))
        return ask_for_listing(fetch, dialogue);
    status = take_answer(download, answer->result, &dialogue->failure);
    return status == FARM_OK ? ask_for_more(fetch, download, dialogue) : status;
}

static void leave_out_other_farms(struct fetch *fetch)
{
    struct fanout *fanout = &fetch->fanout;
    size_t kept = 0;

    for (size_t i = 0; i < fanout->count; i++) {
        if (has_run_on(fetch, fanout->dialogues[i].farm->name))
            fanout->dialogues[kept++] = fanout->dialogues[i];
        else
            json_decref(fanout->dialogues[i].row);
    }
    fanout->count = kept;
}

/* NULL if that farm has delivered. */
static const char *cause_of_failure(const struct fanout *fanout, const char *farm)
{
    for (size_t i = 0; i < fanout->count; i++) {
        const struct dialogue *dialogue = &fanout->dialogues[i];
        if (strcmp(dialogue->farm->name, farm) == 0)
            return dialogue->failure.status == FARM_OK ? NULL : dialogue->failure.message;
    }
    return "it is no longer listed";
}

static enum farm_status conclude(struct farmer *farmer, const struct fetch *fetch,
                                 struct farm_error *err)
{
    const char *names = (const char *)fetch->farms.data;
    enum farm_status status = FARM_OK;
    struct buffer failures = {0};
    bool any_delivered = false;

    for (size_t i = 0; i < fetch->fanout.count; i++) {
        if (fetch->downloads[i].failed_here)
            return farm_fail(err, FARM_ESYSTEM, "%s", fetch->fanout.dialogues[i].failure.message);
    }
    for (size_t at = 0; at < fetch->farms.size; at += strlen(names + at) + 1) {
        const char *cause = cause_of_failure(&fetch->fanout, names + at);
        any_delivered |= !cause;
        if (cause)
            buffer_printf(&failures, "\n  %s: %s", names + at, cause);
    }
    if (failures.size && any_delivered)
        farmer_log(farmer, FARMER_LOG_WARNING, "cannot fetch %s from every farm:%s",
                   fetch->request->path, buffer_text(&failures));
    else if (failures.size)
        status = farm_fail(err, FARM_EUNREACHABLE, "cannot fetch %s:%s", fetch->request->path,
                           buffer_text(&failures));
    buffer_free(&failures);
    return status == FARM_OK && fetch->written->failed ? farm_out_of_memory(err) : status;
}

static enum farm_status download_all(struct farmer *farmer, struct fetch *fetch,
                                     struct farm_error *err)
{
    leave_out_other_farms(fetch);
    size_t count = fetch->fanout.count;
    fetch->downloads = calloc(count + 1, sizeof *fetch->downloads);
    if (!fetch->downloads || fetch->farms.failed)
        return farm_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        fetch->downloads[i].fd = fetch->downloads[i].parent = -1;

    enum farm_status status = fanout_run(&fetch->fanout, next_request, fetch, err);
    for (size_t i = 0; i < count; i++) {
        drop_file(&fetch->downloads[i]);
        buffer_free(&fetch->downloads[i].listing);
        buffer_free(&fetch->downloads[i].local_path);
    }
    return status == FARM_OK ? conclude(farmer, fetch, err) : status;
}

enum farm_status farmer_fetch(struct farmer *farmer, const struct fetch_request *request,
                              struct buffer *written, struct farm_error *err)
{
    struct fetch fetch = {.request = request,
                          .path = span_of_text(request->path + strspn(request->path, "/")),
                          .written = written};
    enum farm_status status = farmer_check_usable(farmer, err);

    if (status != FARM_OK)
        return status;
    farmer_retain(farmer); /* Another thread may close it during the wait. */
    project_list_farms(request->project, &fetch.farms);
    status = fanout_init(&fetch.fanout, farmer, NULL, REACHING_PATIENCE_MS, err);
    if (status == FARM_OK)
        status = download_all(farmer, &fetch, err);
    fanout_free(&fetch.fanout);
    free(fetch.downloads);
    buffer_free(&fetch.farms);
    farmer_drop(farmer);
    return status;
}
