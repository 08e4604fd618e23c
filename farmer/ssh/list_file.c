#include "farmer/ssh/list_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/quote.h"
#include "common/config/json_file.h"
#include "farmer/ssh/list_text.h"
#include "farmer/ssh/whole_file.h"

static const char empty_list[] = "{\n  \"farms\": [\n  ]\n}\n";
/* Some network file systems have no locks, and there this still orders our own threads. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

/* An empty file, as `touch` and `mktemp` make, is a list that is yet to be written too. */
static bool is_unwritten(const char *path)
{
    struct stat status;

    return stat(path, &status) != 0 ? errno == ENOENT : S_ISREG(status.st_mode) && !status.st_size;
}

/* A list that is a link keeps its own name, since its relative paths start at the link's folder. */
static char *resolve_folder(const char *given)
{
    char folder[PATH_MAX], resolved[PATH_MAX], *path;
    const char *slash = strrchr(given, '/');

    span_copy_text(span_of_text(given), folder, sizeof folder);
    if (!realpath(dirname(folder), resolved))
        return NULL;
    return asprintf(&path, "%s/%s", resolved, slash ? slash + 1 : given) < 0 ? NULL : path;
}

enum farm_status list_file_locate(const char *given, char **out, struct farm_error *err)
{
    const char *from_environment = getenv("ENVFARM_LIST");

    *out = NULL;
    if (!given)
        given = from_environment && *from_environment ? from_environment : "farmlist.json";
    if (!*given || farmlist_form_of(given) != FARMLIST_FILE)
        return farm_fail(err, FARM_EINVAL,
                         "%s is not the file of a farm list, which this command must change; name "
                         "one with --list",
                         quote(given).text);
    *out = resolve_folder(given);
    if (!*out || (access(*out, W_OK) != 0 && errno != ENOENT))
        return farm_fail(err, FARM_ECONFIG, "cannot write %s: %s", given, error_text(errno));
    return FARM_OK;
}

enum farm_status list_file_load(const char *path, struct farmlist **out, struct farm_error *err)
{
    return is_unwritten(path) ? farmlist_parse(empty_list, out, err)
                              : farmlist_load(path, out, err);
}

const struct farmlist_entry *list_file_find(const struct farmlist *list, const struct address *farm)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i].kind == FARMLIST_HOST &&
            address_equal(&list->entries[i].address, farm))
            return &list->entries[i];
    return NULL;
}

/* `entry` is added, or the farm is removed if that is NULL. */
static enum farm_status rewrite(const char *path, const struct address *farm, const char *entry,
                                struct farm_error *err)
{
    struct buffer text = {0};
    enum farm_status status = FARM_OK;

    if (is_unwritten(path))
        buffer_assign(&text, span_of_text(empty_list));
    else
        status = whole_file_read(path, &text, err);
    json_t *valid = NULL; /* An editor may have saved it since it was loaded. */
    if (status == FARM_OK)
        status = json_file_parse(buffer_span(&text), &valid, err);
    json_decref(valid);
    if (status == FARM_OK)
        status = entry ? list_text_add(&text, entry, err) : list_text_remove(&text, farm, err);
    if (status == FARM_OK && text.size > JSON_FILE_MAX_SIZE)
        status = farm_fail(err, FARM_ELIMIT, "%s would pass the limit of a list's size", path);
    if (status == FARM_OK)
        status = whole_file_write(path, buffer_span(&text), err);
    buffer_free(&text);
    return status;
}

/* The folder is locked, since the file is replaced. Closing the descriptor unlocks it. */
static int lock_folder(const char *path)
{
    char folder[PATH_MAX];

    span_copy_text(span_of_text(path), folder, sizeof folder);
    int fd = open(dirname(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        flock(fd, LOCK_EX);
    return fd;
}

static enum farm_status change(const char *path, const struct address *farm, const char *entry,
                               bool *changed, struct farm_error *err)
{
    char target[PATH_MAX];
    struct farmlist *list;

    if (!realpath(path, target))
        span_copy_text(span_of_text(path), target, sizeof target);
    pthread_mutex_lock(&changing);
    int lock = lock_folder(target);
    enum farm_status status = list_file_load(path, &list, err);
    *changed = status == FARM_OK && (list_file_find(list, farm) != NULL) != (entry != NULL);
    if (*changed && entry && list->count >= FARMLIST_MAX_FARMS)
        status = farm_fail(err, FARM_ELIMIT, "%s has the most farms that a list may have", path);
    else if (*changed)
        status = rewrite(target, farm, entry, err);
    farmlist_free(list);
    if (lock >= 0)
        close(lock);
    pthread_mutex_unlock(&changing);
    return status;
}

enum farm_status list_file_add(const char *path, const struct address *farm, const char *key_file,
                               bool *changed, struct farm_error *err)
{
    char address[ADDRESS_TEXT_SIZE];

    address_format(farm, address);
    json_t *object = json_pack("{ss ss}", "host", address, "key_file", key_file);
    char *entry = json_dumps(object, JSON_ENSURE_ASCII);
    enum farm_status status =
        entry ? change(path, farm, entry, changed, err)
              : farm_fail(err, FARM_ECONFIG, "the path of the key file is not UTF-8");
    free(entry);
    json_decref(object);
    return status;
}

enum farm_status list_file_remove(const char *path, const struct address *farm, bool *changed,
                                  struct farm_error *err)
{
    return change(path, farm, NULL, changed, err);
}
