#include "farm/project/project.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/random.h"

/* Long enough for a replacement or the next single lease to find the template still there. */
#define UNUSED_LIFE_MS 5000
#define ABANDONED_TRANSFER_MS 60000
/* Long enough for every sender to hear of a failure, and over before any tries again. */
#define FAILURE_LIFE_MS 1000
#define STOPPING_PATIENCE_MS 5000
/* A key may have a project for each slot, and this many more. */
#define SPARE_PROJECTS 64
#define LARGEST_PIECE ((size_t)2 << 20)

static void append_cache_path(const struct config *config, const struct account *account,
                              struct buffer *out)
{
    buffer_printf(out, "%s/%.16s", config->cache_dir, account->key_digest.text);
}

void project_append_tree_path(const struct config *config, const struct account *account,
                              const struct id *name, struct buffer *out)
{
    append_cache_path(config, account, out);
    buffer_printf(out, "/runs/%s/" RUN_TREE, name->text);
}

struct project *project_find(const struct server *server, const struct account *account,
                             const struct id *name)
{
    list_each (node, &server->projects) {
        struct project *project = list_item(node, struct project, link);
        if (project->account == account && strcmp(project->name.text, name->text) == 0)
            return project;
    }
    return NULL;
}

static void enter(struct project *project, enum project_state state)
{
    project->state = state;
    project->state_since = project->used_at = clock_now();
}

static void project_free(struct project *project)
{
    list_remove(&project->link);
    manifest_free(&project->copy.manifest);
    buffer_free(&project->cache_path);
    buffer_free(&project->tree_path);
    buffer_free(&project->manifest);
    buffer_free(&project->piece);
    free(project);
}

static void copy_files(struct disk_job *job)
{
    struct project *project = list_item(job, struct project, job);
    struct farm_error *err = &project->outcome;

    err->status = project->opened
                      ? project_copy_add(&project->copy, buffer_span(&project->piece), err)
                      : project_copy_open(&project->copy, err);
    project->opened = true;
}

static void fail(struct project *project, const struct farm_error *why)
{
    log_warning("%s", why->message);
    project->failure = *why;
    enter(project, PROJECT_FAILED);
}

static void on_copied(struct disk_job *job)
{
    struct project *project = list_item(job, struct project, job);

    buffer_free(&project->piece);
    if (project->outcome.status != FARM_OK) {
        fail(project, &project->outcome);
    } else if (project->copy.part_count) {
        project->piece_number++;
        project->piece_asked_for = false;
        enter(project, PROJECT_WAITING);
    } else {
        project->tmpl = env_source_add_project(project->source, &project->config, project->account);
        enter(project, PROJECT_READY);
    }
    project->changed(project);
}

static void start_copying(struct project *project)
{
    struct farm_error err;

    project->job = (struct disk_job){.work = copy_files, .done = on_copied};
    enter(project, PROJECT_COPYING);
    if (disk_job_start(&project->job, project->source->server, &err) != FARM_OK)
        fail(project, &err);
}

static enum farm_status check_room(const struct server *server, const struct account *account,
                                   struct farm_error *err)
{
    size_t most = server->pool->settings.capacity + SPARE_PROJECTS;
    size_t count = 0;

    list_each (node, &server->projects)
        count += list_item(node, struct project, link)->account == account;
    if (count >= most)
        return farm_fail(err, FARM_ELIMIT, "a key may have %zu projects here at once", most);
    return FARM_OK;
}

static enum farm_status describe_copy(struct project *project, struct farm_error *err)
{
    const struct config *config = project->source->server->config;
    struct project_copy *copy = &project->copy;
    uint64_t number;

    append_cache_path(config, project->account, &project->cache_path);
    project_append_tree_path(config, project->account, &project->name, &project->tree_path);
    copy->cache_path = buffer_text(&project->cache_path);
    copy->cache_limit = config->cache_size;
    copy->name = project->name;
    copy->largest_piece = size_min(LARGEST_PIECE, config->max_message / 2);
    project->config = *project->source->config;
    project->config.source = (char *)buffer_text(&project->tree_path);
    /* A piece that was meant for an earlier opening of this name must not pass for one of this. */
    random_fill(&number, sizeof number);
    project->piece_number = number >> 12;
    if (project->cache_path.failed || project->tree_path.failed || project->manifest.failed)
        return farm_out_of_memory(err);

    enum farm_status status = manifest_read(buffer_span(&project->manifest), &copy->manifest, err);
    if (status != FARM_OK)
        return status;
    return manifest_check_size(&copy->manifest, config->cache_size, "the farm's --cache-size", err);
}

enum farm_status project_open(struct env_source *source, const struct account *account,
                              const struct id *name, struct span manifest, struct project **out,
                              struct farm_error *err)
{
    enum farm_status status = check_room(source->server, account, err);

    if (status != FARM_OK)
        return status;
    struct project *project = must_allocate(1, sizeof *project);
    project->source = source;
    project->account = account;
    project->name = *name;
    buffer_assign(&project->manifest, manifest);
    list_append(&source->server->projects, &project->link);
    status = describe_copy(project, err);
    if (status != FARM_OK) {
        project_free(project);
        return status;
    }
    start_copying(project);
    *out = project;
    return FARM_OK;
}

void project_add_piece(struct project *project, struct span piece)
{
    INVARIANT(project->state == PROJECT_WAITING);
    buffer_assign(&project->piece, piece);
    if (project->piece.failed)
        fail(project, &(struct farm_error){FARM_ENOMEM, "out of memory"});
    else
        start_copying(project);
}

bool project_has_closing_worker(const struct project *project)
{
    const struct server *server = project->source->server;

    list_each (node, &server->pool->workers[WORKER_CLOSING]) {
        const struct worker *worker = list_item(node, struct worker, link);
        if (env_sources_template_for(server, &worker->group->spec) == project->tmpl)
            return true;
    }
    return false;
}

static void remove_files(struct disk_job *job)
{
    struct project *project = list_item(job, struct project, job);

    if (project->opened)
        project_copy_close(&project->copy);
}

static void on_closed(struct disk_job *job)
{
    project_free(list_item(job, struct project, job));
}

/* If no thread can be started, the next sweep tries again. */
static void start_closing(struct project *project)
{
    if (project->tmpl)
        template_free(project->tmpl);
    project->tmpl = NULL;
    project->job = (struct disk_job){.work = remove_files, .done = on_closed};
    enter(project, PROJECT_CLOSING);
    if (disk_job_start(&project->job, project->source->server, NULL) != FARM_OK)
        log_warning("cannot start a thread to clear %s", project->config.source);
}

static bool is_due_to_close(const struct project *project, mono_ms now)
{
    switch (project->state) {
    case PROJECT_COPYING:
        return false;
    case PROJECT_WAITING:
        return now >= project->used_at + ABANDONED_TRANSFER_MS;
    case PROJECT_READY:
        return now >= project->used_at + UNUSED_LIFE_MS;
    case PROJECT_FAILED:
        return now >= project->state_since + FAILURE_LIFE_MS;
    case PROJECT_CLOSING:
        break;
    }
    return !project->job.finished;
}

void projects_prepare(struct server *server)
{
    const struct config *config = server->config;

    server->takes_no_projects = config->cache_dir && !config->cache_size;
    if (!config->cache_dir || server->takes_no_projects)
        return;
    int folder = tree_open_root(config->cache_dir, 0700);
    if (folder < 0 || faccessat(folder, ".", W_OK | X_OK, 0) != 0) {
        log_warning("cannot write to %s: %s. Envs will run from this farm's own files, until it is "
                    "started with a --cache-dir that can hold trainers' projects",
                    config->cache_dir, error_text(errno));
        server->takes_no_projects = true;
    }
    tree_close(folder);
}

void projects_sweep(struct server *server, mono_ms now)
{
    list_each (node, &server->projects) {
        struct project *project = list_item(node, struct project, link);
        if (project->tmpl && project->tmpl->used)
            project->used_at = now;
        if (is_due_to_close(project, now))
            start_closing(project);
    }
}

/* A project whose job hangs is left to the end of the process. */
void projects_free(struct server *server)
{
    mono_ms deadline = clock_now() + STOPPING_PATIENCE_MS;

    list_each (node, &server->projects) {
        struct project *project = list_item(node, struct project, link);
        if (project->state != PROJECT_CLOSING && disk_job_join(&project->job, deadline))
            start_closing(project);
        if (project->state == PROJECT_CLOSING && disk_job_join(&project->job, deadline))
            project_free(project);
    }
}
