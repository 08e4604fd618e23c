#include "common/config/registry_view.h"

#include <dirent.h>
#include <errno.h>

#include "common/base/quote.h"

#define LOOKS_IN_A_LIFE 3
#define MISFIT_PAUSE_MS 2000

bool sighting_is_misfit(const struct sighting *sighting)
{
    return !sighting->entry.life;
}

bool sighting_is_live(const struct sighting *sighting)
{
    return !sighting_is_misfit(sighting) && sighting->quiet_looks < LOOKS_IN_A_LIFE;
}

static int has_entry_name(const struct dirent *file)
{
    const char *dot = strrchr(file->d_name, '.');
    return file->d_name[0] != '.' && dot && strcmp(dot, REGISTRY_SUFFIX) == 0;
}

static int compare_files(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int compare_name(const void *name, const void *sighting)
{
    return strcmp(name, ((const struct sighting *)sighting)->name);
}

/* False if the file is gone. */
static bool look_at(struct registry_view *view, struct sighting *sighting, mono_ms now)
{
    struct registry_entry entry;
    struct farm_error err;
    uint64_t stamp = 0;
    enum farm_status status = registry_read(view->folder, sighting->name, &entry, &stamp, &err);

    if (status == FARM_ESTALE)
        return false;
    if (status != FARM_OK) {
        if (sighting_is_misfit(sighting))
            error_set(&view->misfit, status, "%s: %s", quote(sighting->name).text, err.message);
        sighting->next_look = now + MISFIT_PAUSE_MS;
        return true;
    }
    sighting->quiet_looks = stamp == sighting->stamp ? sighting->quiet_looks + 1 : 0;
    sighting->stamp = stamp;
    sighting->entry = entry;
    sighting->next_look = now + entry.life / LOOKS_IN_A_LIFE;
    return sighting_is_live(sighting) || !registry_remove(view->folder, sighting->name);
}

static struct sighting recall(const struct registry_view *view, const char *name)
{
    struct sighting fresh = {0};
    const struct sighting *known =
        view->count ? bsearch(name, view->sightings, view->count, sizeof fresh, compare_name)
                    : NULL;

    span_copy_text(span_of_text(name), fresh.name, sizeof fresh.name);
    return known ? *known : fresh;
}

static bool follow(struct registry_view *view, struct dirent *const *files, size_t count,
                   mono_ms now)
{
    struct sighting *sightings = calloc(size_min(count, view->most) + 1, sizeof *sightings);
    size_t first = 0, kept = 0;

    if (!sightings)
        return false;
    while (view->after && first < count && strcmp(files[first]->d_name, view->after) <= 0)
        first++;
    for (size_t i = 0; i < count; i++) {
        if ((i + count - first) % count >= view->most)
            continue;
        sightings[kept] = recall(view, files[i]->d_name);
        kept += now < sightings[kept].next_look || look_at(view, &sightings[kept], now);
    }
    free(view->sightings);
    view->sightings = sightings;
    view->count = kept;
    view->overflows = count > view->most;
    return true;
}

enum farm_status registry_view_update(struct registry_view *view, mono_ms now,
                                      struct farm_error *err)
{
    struct dirent **files;
    int count = scandir(view->folder, &files, has_entry_name, compare_files);

    /* A folder that held entries and is gone may only have been unmounted. */
    if (count < 0 && errno == ENOENT && !view->count)
        return farm_fail(err, FARM_ESTALE, "there is no such folder yet");
    if (count < 0)
        return farm_fail(err, FARM_ECONFIG, "cannot read the folder: %s", error_text(errno));

    bool followed = follow(view, files, (size_t)count, now);
    for (int i = 0; i < count; i++)
        free(files[i]);
    free((void *)files);
    return followed ? FARM_OK : farm_out_of_memory(err);
}

void registry_view_free(struct registry_view *view)
{
    free(view->sightings);
    view->sightings = NULL;
    view->count = 0;
    view->overflows = false;
}
