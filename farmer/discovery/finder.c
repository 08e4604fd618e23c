#include "farmer/discovery/finder.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/periodic_thread.h"
#include "common/config/registry_view.h"
#include "farmer/net/resolver.h"

#define FOLDER_PAUSE_MS 500
#define NAME_PAUSE_MS 2000

struct finder {
    struct periodic_thread *periodic_thread;
    struct farmer *farmer;
    finder_listener *on_news;

    /* These are the thread's. */
    struct address name;
    struct registry_view view; /* It has no folder if this looks up a name. */
    char own_host[HOST_NAME_MAX + 1];
    struct report draft;

    pthread_mutex_t lock; /* Guards the rest. */
    unsigned looks_asked;
    bool has_news;
    struct report report;

    char folder[];
};

static void note_gap(struct gap *gap, bool is_fault, const char *message, const char *remedy)
{
    span_copy_text(span_of_text(message), gap->message, sizeof gap->message);
    gap->remedy = remedy;
    gap->is_fault = is_fault;
}

static void note_file(struct finder *finder, const struct registry_file *file)
{
    const struct registry_entry *entry = &file->entry;
    struct report *draft = &finder->draft;
    struct farm_error why;

    if (registry_file_is_unreadable(file))
        note_gap(&draft->gap, true, finder->view.unreadable.message,
                 "Remove that file, or see that this user and this release can read it.");
    if (!registry_file_is_live(file))
        return;
    if (!entry->only_on[0] || strcmp(entry->only_on, finder->own_host) == 0) {
        buffer_append(&draft->addresses, &entry->address, sizeof entry->address);
        return;
    }
    if (draft->gap.is_fault) /* A farm that is meant for its own host must not hide a fault. */
        return;
    error_set(&why, FARM_EUNREACHABLE, "a farm on %s listens only on its loopback", entry->only_on);
    note_gap(&draft->gap, false, why.message,
             "To use it from here, start it with a key, and with --listen 0.0.0.0:0.");
}

static void look_in_folder(struct finder *finder)
{
    static const char *const invitation = "Start farms with --register and this folder.";
    struct report *draft = &finder->draft;
    struct farm_error err;
    enum farm_status status = registry_view_update(&finder->view, clock_now(), &err);

    buffer_clear(&draft->addresses);
    for (size_t i = 0; i < finder->view.count; i++)
        note_file(finder, &finder->view.files[i]);
    if (status == FARM_ESTALE) {
        note_gap(&draft->gap, false, err.message, invitation);
    } else if (status != FARM_OK) {
        note_gap(&draft->gap, true, err.message, "See that this user can read it on this host.");
    } else if (finder->view.overflows) {
        error_set(&err, FARM_ELIMIT, "it has more entries than the limit of %d",
                  FARMLIST_MAX_FARMS);
        note_gap(&draft->gap, true, err.message, "Spread the farms over several folders.");
    } else if (!draft->addresses.size && !draft->gap.message[0]) {
        note_gap(&draft->gap, false, "no farm is registered there", invitation);
    }
}

static void look_up_name(struct finder *finder)
{
    struct report *draft = &finder->draft;
    struct farm_error err;

    if (resolver_every(&finder->name, FARMLIST_MAX_FARMS, &draft->addresses, &err) != FARM_OK)
        note_gap(&draft->gap, true, err.message, "See that this host's resolver works.");
    else if (!draft->addresses.size)
        note_gap(&draft->gap, false, "the name has no address",
                 "Check its spelling. A headless Service has none until a pod is ready.");
}

static bool are_alike(const struct report *a, const struct report *b)
{
    return a->pending == b->pending && strcmp(a->gap.message, b->gap.message) == 0 &&
           span_equal(buffer_span(&a->addresses), buffer_span(&b->addresses));
}

static void copy_report(struct report *to, const struct report *from)
{
    buffer_assign(&to->addresses, buffer_span(&from->addresses));
    to->gap = from->gap;
    to->pending = from->pending;
}

static mono_ms look(void *context)
{
    struct finder *finder = context;

    pthread_mutex_lock(&finder->lock);
    unsigned asked = finder->looks_asked;
    pthread_mutex_unlock(&finder->lock);

    note_gap(&finder->draft.gap, false, "", "");
    if (finder->view.folder)
        look_in_folder(finder);
    else
        look_up_name(finder);

    pthread_mutex_lock(&finder->lock);
    finder->draft.pending = asked != finder->looks_asked;
    bool is_news = !are_alike(&finder->draft, &finder->report);
    if (is_news) {
        copy_report(&finder->report, &finder->draft);
        finder->has_news = true;
    }
    pthread_mutex_unlock(&finder->lock);
    if (is_news)
        finder->on_news(finder->farmer);
    return finder->view.folder ? FOLDER_PAUSE_MS : NAME_PAUSE_MS;
}

static void finder_free(void *context)
{
    struct finder *finder = context;

    registry_view_free(&finder->view);
    buffer_free(&finder->draft.addresses);
    buffer_free(&finder->report.addresses);
    pthread_mutex_destroy(&finder->lock);
    farmer_drop(finder->farmer);
    free(finder);
}

static struct finder *finder_new(const struct farmlist_entry *entry)
{
    size_t folder_size = entry->folder ? strlen(entry->folder) + 1 : 0;
    struct finder *finder = calloc(1, sizeof *finder + folder_size);

    if (!finder)
        return NULL;
    pthread_mutex_init(&finder->lock, NULL);
    gethostname(finder->own_host, sizeof finder->own_host - 1);
    finder->name = entry->address;
    finder->view.most = FARMLIST_MAX_FARMS;
    if (entry->folder)
        finder->view.folder = memcpy(finder->folder, entry->folder, folder_size);
    farmlist_name_entry(entry, finder->draft.gap.place, sizeof finder->draft.gap.place);
    finder->report.gap = finder->draft.gap;
    note_gap(&finder->report.gap, true,
             entry->folder ? "its file system has not answered yet"
                           : "the resolver has not answered yet",
             "Try again, or allow a longer timeout.");
    finder->report.pending = finder->has_news = true;
    return finder;
}

enum farm_status finder_start(struct farmer *farmer, const struct farmlist_entry *entry,
                              finder_listener *on_news, struct finder **out, struct farm_error *err)
{
    static const struct periodic_thread_plan plan = {"farmer-finder", look, finder_free};
    struct finder *finder = finder_new(entry);

    *out = NULL;
    if (!finder)
        return farm_out_of_memory(err);
    farmer_retain(farmer);
    finder->farmer = farmer;
    finder->on_news = on_news;
    enum farm_status status = periodic_thread_start(&plan, finder, &finder->periodic_thread, err);
    if (status == FARM_OK)
        *out = finder;
    else
        finder_free(finder);
    return status;
}

void finder_look_again(struct finder *finder)
{
    pthread_mutex_lock(&finder->lock);
    finder->looks_asked++;
    finder->report.pending = finder->has_news = true;
    pthread_mutex_unlock(&finder->lock);
    periodic_thread_hurry(finder->periodic_thread);
}

bool finder_take_report(struct finder *finder, struct report *report)
{
    pthread_mutex_lock(&finder->lock);
    bool has_news = finder->has_news;
    if (has_news)
        copy_report(report, &finder->report);
    finder->has_news = false;
    pthread_mutex_unlock(&finder->lock);
    return has_news;
}

void finder_stop(struct finder *finder, mono_ms patience)
{
    if (finder)
        periodic_thread_stop(finder->periodic_thread, patience);
}
