#include "farmer/discovery/merge.h"

#include "farmer/net/context.h"

/* A "dir" or "dns" entry of the list in force. */
struct post {
    const struct farmlist_entry *entry;
    struct scout *scout;
    struct report report;
    mono_ms asked_at; /* For the look that is pending. */
};

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static struct site *site_for(struct farmer *farmer, const struct address *address)
{
    for (size_t i = 0; i < farmer->site_count; i++) {
        if (address_equal(&farmer->sites[i]->address, address))
            return farmer->sites[i];
    }
    return farmer_add_site(farmer, address);
}

/* The first entry to name a farm sets its terms. */
static bool enlist(struct farmer *farmer, const struct address *address,
                   const struct farmlist_entry *entry)
{
    struct site *site = site_for(farmer, address);
    const char *key_file = entry->key_file ? entry->key_file : farmer->key_file;

    if (!site || site->listed)
        return site != NULL;
    if (!same_text(site->key_file, key_file)) {
        char *copy = key_file ? strdup(key_file) : NULL;
        if (key_file && !copy)
            return false;
        free(site->key_file);
        site->key_file = copy;
        site->has_key = false;
    }
    site->listed = true;
    site->capacity = entry->capacity;
    return true;
}

static size_t count_found(const struct report *report)
{
    return report->addresses.size / sizeof(struct address);
}

static bool enlist_found(struct farmer *farmer, const struct post *post)
{
    const struct report *report = &post->report;
    struct search *search = &farmer->search;
    bool whole = true;

    for (size_t i = 0; i < count_found(report); i++)
        whole &= enlist(farmer, (const struct address *)report->addresses.data + i, post->entry);
    if (report->gap.message[0])
        buffer_append(&search->gaps, &report->gap, sizeof report->gap);
    if (report->pending && post->asked_at + farmer->connect_timeout > search->pending_until)
        search->pending_until = post->asked_at + farmer->connect_timeout;
    return whole;
}

static bool apply(const struct muster *muster)
{
    static const struct gap nothing_yet = {"the farm list", "it has no farms yet",
                                           "Look at whatever starts the farms and writes the list.",
                                           false};
    struct farmer *farmer = muster->farmer;
    bool whole = true;

    farmer_lock(farmer);
    for (size_t i = 0; i < farmer->site_count; i++)
        farmer->sites[i]->listed = false;
    for (size_t i = 0; i < muster->list->count; i++) {
        const struct farmlist_entry *entry = &muster->list->entries[i];
        if (entry->kind == FARMLIST_HOST)
            whole &= enlist(farmer, &entry->address, entry);
    }
    farmer->search.goes_on = muster->post_count || muster->list->growing;
    farmer->search.finds_strangers = muster->post_count > 0;
    farmer->search.pending_until = 0;
    buffer_clear(&farmer->search.gaps);
    if (muster->list->growing && !muster->list->count)
        buffer_append(&farmer->search.gaps, &nothing_yet, sizeof nothing_yet);
    for (size_t i = 0; i < muster->post_count; i++)
        whole &= enlist_found(farmer, &muster->posts[i]);
    farmer->list_version++;
    farmer_unlock(farmer);
    return whole;
}

/* What a look that was asked for finds amiss is told to the one who asked. */
static bool hear_from(struct farmer *farmer, struct post *post)
{
    const struct report *report = &post->report;
    size_t found = count_found(report);
    bool was_sound = !report->pending && !report->gap.is_fault;

    if (!scout_take_report(post->scout, &post->report))
        return false;
    if (was_sound && report->gap.is_fault)
        farmer_log(farmer, FARMER_LOG_WARNING, "%s: %s", report->gap.place, report->gap.message);
    if (found != count_found(report))
        farmer_log(farmer, FARMER_LOG_INFO, "%s has %zu farm%s", report->gap.place,
                   count_found(report), count_found(report) == 1 ? "" : "s");
    return true;
}

static bool hear_from_all(struct muster *muster)
{
    bool any = false;

    for (size_t i = 0; i < muster->post_count; i++)
        any |= hear_from(muster->farmer, &muster->posts[i]);
    return any;
}

void muster_update(struct muster *muster)
{
    if (hear_from_all(muster) && !apply(muster))
        farmer_log(muster->farmer, FARMER_LOG_WARNING, "out of memory: some farms are left out");
}

void muster_look_again(struct muster *muster)
{
    for (size_t i = 0; i < muster->post_count; i++) {
        muster->posts[i].asked_at = clock_now();
        scout_look_again(muster->posts[i].scout);
    }
    muster_update(muster);
}

void muster_disband(struct muster *muster)
{
    for (size_t i = 0; i < muster->post_count; i++) {
        scout_stop(muster->posts[i].scout);
        buffer_free(&muster->posts[i].report.addresses);
    }
    free(muster->posts);
    farmlist_free(muster->list);
    *muster = (struct muster){.farmer = muster->farmer, .bell = muster->bell};
}

static struct post *post_at(const struct muster *muster, const struct farmlist_entry *entry)
{
    for (size_t i = 0; i < muster->post_count; i++) {
        if (farmlist_same_place(muster->posts[i].entry, entry))
            return &muster->posts[i];
    }
    return NULL;
}

/* Makes the posts of `next`, and sends scouts to the places where `old` has none. */
static enum farm_status open_posts(struct muster *next, const struct muster *old,
                                   struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    next->posts = calloc(next->list->place_count + 1, sizeof *next->posts);
    if (!next->posts)
        return farm_out_of_memory(err);
    for (size_t i = 0; status == FARM_OK && i < next->list->count; i++) {
        const struct farmlist_entry *entry = &next->list->entries[i];
        if (entry->kind == FARMLIST_HOST)
            continue;
        struct post *post = &next->posts[next->post_count++];
        *post = (struct post){.entry = entry, .report.pending = true, .asked_at = clock_now()};
        if (!post_at(old, entry))
            status = scout_start(entry, next->bell, &post->scout, err);
    }
    return status;
}

static void take_over_posts(struct muster *next, struct muster *old)
{
    for (size_t i = 0; i < old->post_count; i++) {
        struct post *from = &old->posts[i], *to = post_at(next, from->entry);
        if (!to)
            continue;
        *to = (struct post){to->entry, from->scout, from->report, from->asked_at};
        *from = (struct post){0};
    }
}

enum farm_status muster_adopt(struct muster *muster, struct farmlist *list, struct farm_error *err)
{
    struct muster next = {.farmer = muster->farmer, .bell = muster->bell, .list = list};
    enum farm_status status = open_posts(&next, muster, err);

    if (status != FARM_OK) {
        muster_disband(&next);
        return status;
    }
    take_over_posts(&next, muster);
    struct muster old = *muster;
    *muster = next;
    muster_disband(&old);
    hear_from_all(muster);
    return apply(muster) ? FARM_OK : farm_out_of_memory(err);
}
