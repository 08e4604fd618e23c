#include "farmer/lease/project.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/files/tree.h"
#include "farmer/net/context.h"

/* python/envfarm/_worker/project reads it. */
#define SETTINGS_FILE ".envfarm.json"
#define MOST_WARNINGS 4096

static enum farm_status cannot_read(const char *path, struct farm_error *err)
{
    return farm_fail(err, FARM_EINVAL, "cannot ship %s: %s", path, error_text(errno));
}

static enum farm_status add_file(struct manifest *manifest, const char *path,
                                 struct farm_error *err)
{
    struct span relative = span_of_text(path + (path[0] == '/'));
    struct stat status;

    if (path[0] != '/' || !tree_path_is_safe(relative))
        return farm_fail(err, FARM_EINVAL, "cannot ship %s: the path is too long or too deep",
                         path);
    if (stat(path, &status) != 0)
        return cannot_read(path, err);
    manifest->files[manifest->count++] = (struct manifest_file){
        .path = relative, .size = (uint64_t)status.st_size, .executable = status.st_mode & S_IXUSR};
    manifest->total += (uint64_t)status.st_size;
    return FARM_OK;
}

/* A file that has grown since it was measured is cut at that size. */
static bool read_content(const char *path, struct manifest_file *file, struct buffer *content)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t *start = content->data + content->size;
    size_t done = 0;
    ssize_t got = fd < 0 ? -1 : 1;

    while (got > 0 && done < file->size) {
        got = TEMP_FAILURE_RETRY(read(fd, start + done, file->size - done));
        done += got > 0 ? (size_t)got : 0;
    }
    tree_close(fd);
    file->size = done;
    content->size += done;
    return got >= 0;
}

static enum farm_status read_files(struct project *project, const char *const *paths,
                                   struct span settings, struct farm_error *err)
{
    struct manifest *manifest = &project->manifest;
    struct buffer *content = &project->content;

    if (!buffer_reserve(content, manifest->total + 1))
        return farm_out_of_memory(err);
    for (size_t i = 0; i < manifest->count; i++) {
        struct manifest_file *file = &manifest->files[i];
        project->offsets[i] = content->size;
        if (!paths[i])
            buffer_append(content, settings.data, settings.size);
        else if (!read_content(paths[i], file, content))
            return cannot_read(paths[i], err);
        manifest_hash((struct span){content->data + project->offsets[i], file->size}, &file->hash);
    }
    /* Reading it back makes its paths the project's own. */
    manifest_pack(manifest, &project->packed_manifest);
    manifest_free(manifest);
    if (project->packed_manifest.failed)
        return farm_out_of_memory(err);
    return manifest_read(buffer_span(&project->packed_manifest), manifest, err);
}

static enum farm_status measure_files(struct project *project, const char *const *paths,
                                      struct span settings, struct farm_error *err)
{
    struct manifest *manifest = &project->manifest;
    enum farm_status status = FARM_OK;
    size_t count = 0;

    while (paths[count])
        count++;
    if (count >= MANIFEST_MOST_FILES)
        return farm_fail(err, FARM_EINVAL,
                         "the project has %zu files, and must have fewer than %d. Have git ignore "
                         "what the envs do not need, or move it out of the project",
                         count, MANIFEST_MOST_FILES);
    manifest->files = calloc(count + 1, sizeof *manifest->files);
    project->offsets = calloc(count + 1, sizeof *project->offsets);
    if (!manifest->files || !project->offsets)
        return farm_out_of_memory(err);
    for (size_t i = 0; i < count && status == FARM_OK; i++)
        status = add_file(manifest, paths[i], err);
    if (status != FARM_OK)
        return status;
    manifest->files[manifest->count++] =
        (struct manifest_file){.path = span_of_text(SETTINGS_FILE), .size = settings.size};
    manifest->total += settings.size;
    return manifest_check_size(manifest, MANIFEST_MOST_BYTES, "the limit", err);
}

enum farm_status project_read(const char *const *paths, struct span settings, bool is_required,
                              struct project **out, struct farm_error *err)
{
    struct project *project = calloc(1, sizeof *project);

    *out = NULL;
    if (!project)
        return farm_out_of_memory(err);
    random_id(&project->name);
    project->is_required = is_required;
    atomic_init(&project->refs, 1);
    pthread_mutex_init(&project->lock, NULL);

    enum farm_status status = measure_files(project, paths, settings, err);
    if (status == FARM_OK)
        status = read_files(project, paths, settings, err);
    if (status == FARM_OK)
        *out = project;
    else
        project_drop(project);
    return status;
}

struct project *project_retain(struct project *project)
{
    if (project)
        atomic_fetch_add(&project->refs, 1);
    return project;
}

void project_drop(struct project *project)
{
    if (!project || atomic_fetch_sub(&project->refs, 1) > 1)
        return;
    manifest_free(&project->manifest);
    buffer_free(&project->packed_manifest);
    buffer_free(&project->content);
    buffer_free(&project->farms);
    buffer_free(&project->warnings);
    pthread_mutex_destroy(&project->lock);
    free(project->offsets);
    free(project);
}

struct id project_name_at(const struct project *project, const struct remote_farm *farm)
{
    char both[ID_LENGTH + sizeof farm->name];
    struct id name;

    (void)snprintf(both, sizeof both, "%s%s", project->name.text, farm->name);
    manifest_hash(span_of_text(both), &name);
    return name;
}

void project_note_farm(struct project *project, const struct remote_farm *farm)
{
    struct buffer *farms = &project->farms;
    size_t at = 0;

    pthread_mutex_lock(&project->lock);
    while (at < farms->size && strcmp((const char *)farms->data + at, farm->name) != 0)
        at += strlen((const char *)farms->data + at) + 1;
    if (at == farms->size)
        buffer_append(farms, farm->name, strlen(farm->name) + 1);
    pthread_mutex_unlock(&project->lock);
}

void project_list_farms(struct project *project, struct buffer *out)
{
    pthread_mutex_lock(&project->lock);
    buffer_assign(out, buffer_span(&project->farms));
    out->failed |= project->farms.failed;
    pthread_mutex_unlock(&project->lock);
}

static bool is_new_warning(struct project *project, uint64_t hash)
{
    pthread_mutex_lock(&project->lock);
    size_t count = project->warnings.size / sizeof hash;
    bool is_new = count < MOST_WARNINGS;
    for (size_t i = 0; is_new && i < count; i++)
        is_new = ((const uint64_t *)project->warnings.data)[i] != hash;
    if (is_new)
        buffer_append(&project->warnings, &hash, sizeof hash);
    pthread_mutex_unlock(&project->lock);
    return is_new;
}

void project_warn(struct project *project, const struct remote_farm *farm, struct span text)
{
    struct buffer safe = {0};

    if (!is_new_warning(project, span_hash(text, span_hash(span_of_text(farm->name), 0))))
        return;
    text_append_safe(&safe, text);
    farmer_log(farm->farmer, FARMER_LOG_WARNING, "%s: %s", farm->name, buffer_text(&safe));
    buffer_free(&safe);
}

enum farm_status project_explain_lack(const struct farm_facts *facts, enum farm_status status,
                                      const char *what, struct farm_error *err)
{
    if (!facts->knows_projects)
        return farm_fail(err, status, "its release of envfarm cannot %s: upgrade envfarm there",
                         what);
    return farm_fail(err, status,
                     "it has no cache, and cannot %s: start it with a --cache-dir that it can "
                     "write to, and a --cache-size above 0",
                     what);
}
