#include "farmer/ssh/record.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "farmer/ssh/whole_file.h"

#define TOP_FOLDER "/.envfarm"
#define FOLDER TOP_FOLDER "/hosts"

void record_path(const char *host, const char *extension, char *out, size_t size)
{
    (void)snprintf(out, size, "%s" FOLDER "/%016" PRIx64 ".%s", getenv("HOME"),
                   span_hash(span_of_text(host), 0), extension);
}

static enum farm_status make_folder(const char *name, char path[PATH_MAX], struct farm_error *err)
{
    const char *home = getenv("HOME");

    if (!home || home[0] != '/')
        return farm_fail(err, FARM_ECONFIG, "HOME must be the absolute path of your home folder");
    (void)snprintf(path, PATH_MAX, "%s%s", home, name);
    if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
        return farm_fail(err, FARM_ESYSTEM, "cannot make %s: %s", path, error_text(errno));
    return FARM_OK;
}

static enum farm_status load(const char *folder, const char *name, json_t *records,
                             struct farm_error *err)
{
    char path[2 * PATH_MAX];
    json_error_t why;

    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    json_t *record = json_load_file(path, 0, &why);
    if (!record && access(path, F_OK) != 0) /* Another `down` has just removed it. */
        return FARM_OK;
    if (!*text_at(record, "host")) {
        json_decref(record);
        return farm_fail(err, FARM_ECONFIG, "%s is damaged: remove it, and run `farmer up` again",
                         path);
    }
    return json_array_append_new(records, record) == 0 ? FARM_OK : farm_out_of_memory(err);
}

enum farm_status record_load_all(json_t **out, struct farm_error *err)
{
    char path[PATH_MAX];
    enum farm_status status = make_folder(TOP_FOLDER, path, err);

    *out = json_array();
    if (status == FARM_OK)
        status = make_folder(FOLDER, path, err);
    if (status != FARM_OK)
        return status;

    DIR *folder = opendir(path);
    if (!folder)
        return farm_fail(err, FARM_ESYSTEM, "cannot read %s: %s", path, error_text(errno));
    for (struct dirent *entry; status == FARM_OK && (entry = readdir(folder));)
        if (fnmatch("*.json", entry->d_name, 0) == 0)
            status = load(path, entry->d_name, *out, err);
    closedir(folder);
    return status;
}

enum farm_status record_save(const json_t *record, struct farm_error *err)
{
    char path[PATH_MAX];
    char *text = json_dumps(record, JSON_INDENT(2) | JSON_SORT_KEYS);

    record_path(text_at(record, "host"), "json", path, sizeof path);
    enum farm_status status =
        text ? whole_file_write(path, span_of_text(text), err) : farm_out_of_memory(err);
    free(text);
    return status;
}

void record_remove(const char *host)
{
    char path[PATH_MAX];

    record_path(host, "json", path, sizeof path);
    unlink(path);
}

bool record_has_list(const json_t *record, const char *list)
{
    const json_t *path;

    document_each (path, json_object_get(record, "lists"))
        if (json_is_string(path) && strcmp(json_string_value(path), list) == 0)
            return true;
    return false;
}
