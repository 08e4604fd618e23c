#include "common/config/registry_view.h"

#include <dirent.h>
#include <errno.h>

#include "common/base/quote.h"

#define LOOKS_IN_A_LIFE 3
#define UNREADABLE_PAUSE_MS 2000

bool registry_file_is_unreadable(const struct registry_file *file)
{
    return !file->entry.life;
}

bool registry_file_is_live(const struct registry_file *file)
{
    return !registry_file_is_unreadable(file) && file->quiet_looks < LOOKS_IN_A_LIFE;
}

static int has_entry_name(const struct dirent *item)
{
    const char *dot = strrchr(item->d_name, '.');
    return item->d_name[0] != '.' && dot && strcmp(dot, REGISTRY_SUFFIX) == 0;
}

static int compare_files(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int compare_name(const void *name, const void *file)
{
    return strcmp(name, ((const struct registry_file *)file)->name);
}

/* False if the file is gone. */
static bool look_at(struct registry_view *view, struct registry_file *file, mono_ms now)
{
    struct registry_entry entry;
    struct farm_error err;
    uint64_t stamp = 0;
    enum farm_status status = registry_read(view->folder, file->name, &entry, &stamp, &err);

    if (status == FARM_ESTALE)
        return false;
    if (status != FARM_OK) {
        if (registry_file_is_unreadable(file))
            error_set(&view->unreadable, status, "%s: %s", quote(file->name).text, err.message);
        file->next_look = now + UNREADABLE_PAUSE_MS;
        return true;
    }
    file->quiet_looks = stamp == file->stamp ? file->quiet_looks + 1 : 0;
    file->stamp = stamp;
    file->entry = entry;
    file->next_look = now + entry.life / LOOKS_IN_A_LIFE;
    return registry_file_is_live(file) || !registry_remove(view->folder, file->name);
}

static struct registry_file find_or_new(const struct registry_view *view, const char *name)
{
    struct registry_file fresh = {0};
    const struct registry_file *known =
        view->count ? bsearch(name, view->files, view->count, sizeof fresh, compare_name) : NULL;

    span_copy_text(span_of_text(name), fresh.name, sizeof fresh.name);
    return known ? *known : fresh;
}

static bool follow(struct registry_view *view, struct dirent *const *listing, size_t count,
                   mono_ms now)
{
    struct registry_file *files = calloc(size_min(count, view->most) + 1, sizeof *files);
    size_t first = 0, kept = 0;

    if (!files)
        return false;
    while (view->after && first < count && strcmp(listing[first]->d_name, view->after) <= 0)
        first++;
    for (size_t i = 0; i < count; i++) {
        if ((i + count - first) % count >= view->most)
            continue;
        files[kept] = find_or_new(view, listing[i]->d_name);
        kept += now < files[kept].next_look || look_at(view, &files[kept], now);
    }
    free(view->files);
    view->files = files;
    view->count = kept;
    view->overflows = count > view->most;
    return true;
}

enum farm_status registry_view_update(struct registry_view *view, mono_ms now,
                                      struct farm_error *err)
{
    struct dirent **listing;
    int count = scandir(view->folder, &listing, has_entry_name, compare_files);

    /* A folder that held entries and is gone may only have been unmounted. */
    if (count < 0 && errno == ENOENT && !view->count)
        return farm_fail(err, FARM_ESTALE, "there is no such folder yet");
    if (count < 0)
        return farm_fail(err, FARM_ECONFIG, "cannot read the folder: %s", error_text(errno));

    bool followed = follow(view, listing, (size_t)count, now);
    for (int i = 0; i < count; i++)
        free(listing[i]);
    free((void *)listing);
    return followed ? FARM_OK : farm_out_of_memory(err);
}

void registry_view_free(struct registry_view *view)
{
    free(view->files);
    view->files = NULL;
    view->count = 0;
    view->overflows = false;
}
