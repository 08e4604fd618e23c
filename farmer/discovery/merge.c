#include "farmer/discovery/merge.h"

#include "farmer/net/farm_table.h"
#include "farmer/net/key_file.h"

/* A "dir" or "dns" entry of the list in force. */
struct source {
    const struct farmlist_entry *entry;
    struct finder *finder;
    struct report report;
    mono_ms asked_at; /* For the look that is pending. */
};

static bool set_key_file(struct remote_farm *farm, const struct farmlist_entry *entry)
{
    struct key_file *fallback = farm->farmer->key_file;
    const char *path = entry->key_file || !fallback ? entry->key_file : key_file_path(fallback);

    if (path && farm->key_file && strcmp(path, key_file_path(farm->key_file)) == 0)
        return true;
    struct key_file *file = path ? key_file_open(farm->farmer, path) : NULL;
    if (path && !file)
        return false;
    key_file_drop(farm->key_file);
    farm->key_file = file;
    return true;
}

/* The first entry to name a farm sets its capacity and its key. */
static bool add_listed(struct farmer *farmer, const struct address *address,
                       const struct farmlist_entry *entry, size_t *hint)
{
    struct remote_farm *farm = farm_table_add(farmer, address, hint);

    if (!farm || farm->listed)
        return farm != NULL;
    farm->listed = set_key_file(farm, entry);
    farm->capacity = entry->capacity;
    return farm->listed;
}

static size_t count_found(const struct report *report)
{
    return report->addresses.size / sizeof(struct address);
}

static bool add_found(struct farmer *farmer, const struct source *source, size_t *hint)
{
    const struct report *report = &source->report;
    struct search *search = &farmer->search;
    bool whole = true;

    for (size_t i = 0; i < count_found(report); i++)
        whole &= add_listed(farmer, (const struct address *)report->addresses.data + i,
                            source->entry, hint);
    if (report->gap.message[0])
        buffer_append(&search->gaps, &report->gap, sizeof report->gap);
    if (report->pending && source->asked_at + farmer->connect_timeout > search->pending_until)
        search->pending_until = source->asked_at + farmer->connect_timeout;
    return whole;
}

static bool apply(const struct merge *merge)
{
    static const struct gap nothing_yet = {"the farm list", "it has no farms yet",
                                           "Look at whatever starts the farms and writes the list.",
                                           false};
    struct farmer *farmer = merge->farmer;
    size_t hint = 0;
    bool whole = true;

    farmer_lock(farmer);
    for (size_t i = 0; i < farmer->farm_count; i++)
        farmer->farms[i]->listed = false;
    for (size_t i = 0; i < merge->list->count; i++) {
        const struct farmlist_entry *entry = &merge->list->entries[i];
        if (entry->kind == FARMLIST_HOST)
            whole &= add_listed(farmer, &entry->address, entry, &hint);
    }
    farmer->search.goes_on = merge->source_count || merge->list->growing;
    farmer->search.finds_unnamed = merge->source_count > 0;
    farmer->search.pending_until = 0;
    buffer_clear(&farmer->search.gaps);
    if (merge->list->growing && !merge->list->count)
        buffer_append(&farmer->search.gaps, &nothing_yet, sizeof nothing_yet);
    for (size_t i = 0; i < merge->source_count; i++)
        whole &= add_found(farmer, &merge->sources[i], &hint);
    farm_table_prune(farmer);
    farmer->list_version++;
    farmer_unlock(farmer);
    notice_post(&farmer->list_changed);
    return whole;
}

/* What a look that was asked for finds amiss is told to the one who asked. */
static bool take_report(struct farmer *farmer, struct source *source)
{
    const struct report *report = &source->report;
    size_t found = count_found(report);
    bool was_sound = !report->pending && !report->gap.is_fault;

    if (!finder_take_report(source->finder, &source->report))
        return false;
    if (was_sound && report->gap.is_fault)
        farmer_log(farmer, FARMER_LOG_WARNING, "%s: %s", report->gap.place, report->gap.message);
    if (found != count_found(report))
        farmer_log(farmer, FARMER_LOG_INFO, "%s has %zu farm%s", report->gap.place,
                   count_found(report), count_found(report) == 1 ? "" : "s");
    return true;
}

static bool take_reports(struct merge *merge)
{
    bool any = false;

    for (size_t i = 0; i < merge->source_count; i++)
        any |= take_report(merge->farmer, &merge->sources[i]);
    return any;
}

void merge_update(struct merge *merge)
{
    if (take_reports(merge) && !apply(merge))
        farmer_log(merge->farmer, FARMER_LOG_WARNING, "out of memory: some farms are left out");
}

void merge_look_again(struct merge *merge)
{
    for (size_t i = 0; i < merge->source_count; i++) {
        merge->sources[i].asked_at = clock_now();
        finder_look_again(merge->sources[i].finder);
    }
    merge_update(merge);
}

void merge_stop(struct merge *merge, mono_ms patience)
{
    for (size_t i = 0; i < merge->source_count; i++) {
        finder_stop(merge->sources[i].finder, patience);
        buffer_free(&merge->sources[i].report.addresses);
    }
    free(merge->sources);
    farmlist_free(merge->list);
    *merge = (struct merge){.farmer = merge->farmer, .on_news = merge->on_news};
}

static struct source *source_at(const struct merge *merge, const struct farmlist_entry *entry)
{
    for (size_t i = 0; i < merge->source_count; i++) {
        if (farmlist_same_place(merge->sources[i].entry, entry))
            return &merge->sources[i];
    }
    return NULL;
}

/* Makes the sources of `next`, and starts finders for the places where `old` has none. */
static enum farm_status open_sources(struct merge *next, const struct merge *old,
                                     struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    next->sources = calloc(next->list->place_count + 1, sizeof *next->sources);
    if (!next->sources)
        return farm_out_of_memory(err);
    for (size_t i = 0; status == FARM_OK && i < next->list->count; i++) {
        const struct farmlist_entry *entry = &next->list->entries[i];
        if (entry->kind == FARMLIST_HOST)
            continue;
        struct source *source = &next->sources[next->source_count++];
        *source = (struct source){.entry = entry, .report.pending = true, .asked_at = clock_now()};
        if (!source_at(old, entry))
            status = finder_start(next->farmer, entry, next->on_news, &source->finder, err);
    }
    return status;
}

static void take_over_sources(struct merge *next, struct merge *old)
{
    for (size_t i = 0; i < old->source_count; i++) {
        struct source *from = &old->sources[i], *to = source_at(next, from->entry);
        if (!to)
            continue;
        *to = (struct source){to->entry, from->finder, from->report, from->asked_at};
        *from = (struct source){0};
    }
}

enum farm_status merge_adopt(struct merge *merge, struct farmlist *list, struct farm_error *err)
{
    struct merge next = {.farmer = merge->farmer, .on_news = merge->on_news, .list = list};
    enum farm_status status = open_sources(&next, merge, err);

    if (status != FARM_OK) {
        merge_stop(&next, 0);
        return status;
    }
    take_over_sources(&next, merge);
    struct merge old = *merge;
    *merge = next;
    merge_stop(&old, 0);
    take_reports(merge);
    return apply(merge) ? FARM_OK : farm_out_of_memory(err);
}
