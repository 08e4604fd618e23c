#include "farmer/discovery/finder.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/periodic_thread.h"
#include "common/config/registry_view.h"
#include "farmer/base/resolver.h"

#define FOLDER_PAUSE_MS 500
#define NAME_PAUSE_MS 2000
#define STOP_PATIENCE_MS 100

struct scout {
    struct chore *chore;

    /* These are the thread's. */
    struct address name;
    struct registry_view view; /* It has no folder if this looks up a name. */
    char own_host[HOST_NAME_MAX + 1];
    struct report draft;

    pthread_mutex_t lock; /* Guards the rest. */
    int bell;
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

static void note_sighting(struct scout *scout, const struct sighting *sighting)
{
    const struct registry_entry *entry = &sighting->entry;
    struct report *draft = &scout->draft;
    struct farm_error why;

    if (sighting_is_misfit(sighting))
        note_gap(&draft->gap, true, scout->view.misfit.message,
                 "Remove that file, or see that this user and this release can read it.");
    if (!sighting_is_live(sighting))
        return;
    if (!entry->only_on[0] || strcmp(entry->only_on, scout->own_host) == 0) {
        buffer_append(&draft->addresses, &entry->address, sizeof entry->address);
        return;
    }
    error_set(&why, FARM_EUNREACHABLE, "a farm on %s listens only on its loopback", entry->only_on);
    note_gap(&draft->gap, true, why.message, "Start it with a key, and with --listen 0.0.0.0:0.");
}

static void look_in_folder(struct scout *scout)
{
    static const char *const invitation = "Start farms with --register and this folder.";
    struct report *draft = &scout->draft;
    struct farm_error err;
    enum farm_status status = registry_view_update(&scout->view, clock_now(), &err);

    buffer_clear(&draft->addresses);
    for (size_t i = 0; i < scout->view.count; i++)
        note_sighting(scout, &scout->view.sightings[i]);
    if (status == FARM_ESTALE) {
        note_gap(&draft->gap, false, err.message, invitation);
    } else if (status != FARM_OK) {
        note_gap(&draft->gap, true, err.message, "See that this user can read it on this host.");
    } else if (scout->view.overflows) {
        error_set(&err, FARM_ELIMIT, "it has more entries than the limit of %d",
                  FARMLIST_MAX_FARMS);
        note_gap(&draft->gap, true, err.message, "Spread the farms over several folders.");
    } else if (!draft->addresses.size && !draft->gap.message[0]) {
        note_gap(&draft->gap, false, "no farm is registered there", invitation);
    }
}

static void look_up_name(struct scout *scout)
{
    struct report *draft = &scout->draft;
    struct farm_error err;

    if (lookup_every(&scout->name, FARMLIST_MAX_FARMS, &draft->addresses, &err) != FARM_OK)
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
    struct scout *scout = context;

    pthread_mutex_lock(&scout->lock);
    unsigned asked = scout->looks_asked;
    pthread_mutex_unlock(&scout->lock);

    note_gap(&scout->draft.gap, false, "", "");
    if (scout->view.folder)
        look_in_folder(scout);
    else
        look_up_name(scout);

    pthread_mutex_lock(&scout->lock);
    scout->draft.pending = asked != scout->looks_asked;
    if (scout->bell >= 0 && !are_alike(&scout->draft, &scout->report)) {
        copy_report(&scout->report, &scout->draft);
        scout->has_news = true;
        eventfd_write(scout->bell, 1);
    }
    pthread_mutex_unlock(&scout->lock);
    return scout->view.folder ? FOLDER_PAUSE_MS : NAME_PAUSE_MS;
}

static void scout_free(void *context)
{
    struct scout *scout = context;

    registry_view_free(&scout->view);
    buffer_free(&scout->draft.addresses);
    buffer_free(&scout->report.addresses);
    pthread_mutex_destroy(&scout->lock);
    free(scout);
}

static struct scout *scout_new(const struct farmlist_entry *entry)
{
    size_t folder_size = entry->folder ? strlen(entry->folder) + 1 : 0;
    struct scout *scout = calloc(1, sizeof *scout + folder_size);

    if (!scout)
        return NULL;
    pthread_mutex_init(&scout->lock, NULL);
    gethostname(scout->own_host, sizeof scout->own_host - 1);
    scout->name = entry->address;
    scout->view.most = FARMLIST_MAX_FARMS;
    if (entry->folder)
        scout->view.folder = memcpy(scout->folder, entry->folder, folder_size);
    farmlist_name_entry(entry, scout->draft.gap.place, sizeof scout->draft.gap.place);
    scout->report.gap = scout->draft.gap;
    note_gap(&scout->report.gap, true,
             entry->folder ? "its file system has not answered yet"
                           : "the resolver has not answered yet",
             "Try again, or allow a longer timeout.");
    scout->report.pending = scout->has_news = true;
    return scout;
}

enum farm_status scout_start(const struct farmlist_entry *entry, int bell, struct scout **out,
                             struct farm_error *err)
{
    static const struct chore_plan plan = {"farmer-scout", look, scout_free};
    struct scout *scout = scout_new(entry);

    *out = NULL;
    if (!scout)
        return farm_out_of_memory(err);
    scout->bell = bell;
    enum farm_status status = chore_start(&plan, scout, &scout->chore, err);
    if (status == FARM_OK)
        *out = scout;
    else
        scout_free(scout);
    return status;
}

void scout_look_again(struct scout *scout)
{
    pthread_mutex_lock(&scout->lock);
    scout->looks_asked++;
    scout->report.pending = scout->has_news = true;
    pthread_mutex_unlock(&scout->lock);
    chore_hurry(scout->chore);
}

bool scout_take_report(struct scout *scout, struct report *report)
{
    pthread_mutex_lock(&scout->lock);
    bool has_news = scout->has_news;
    if (has_news)
        copy_report(report, &scout->report);
    scout->has_news = false;
    pthread_mutex_unlock(&scout->lock);
    return has_news;
}

void scout_stop(struct scout *scout)
{
    if (!scout)
        return;
    pthread_mutex_lock(&scout->lock);
    scout->bell = -1;
    pthread_mutex_unlock(&scout->lock);
    chore_stop(scout->chore, STOP_PATIENCE_MS);
}
