#include "farmer/cli/dashboard_feed.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/config/json_document.h"

#define INTERVAL_MS 1000
#define SLICE_MS 50
#define HISTORY_LENGTH 300
#define ERRORS_FROM_EACH "20"
#define ERRORS_KEPT 20 /* As many as the page shows. */

enum { STATUS, ERRORS, POLLER_COUNT };

struct poller {
    struct dashboard_feed *feed;
    const char *topic, *limit;
    pthread_t thread;
    bool running;
};

struct dashboard_feed {
    struct farmer *farmer;
    const char *timeout;
    struct poller pollers[POLLER_COUNT];
    atomic_bool stopping;
    pthread_mutex_t lock; /* Guards `data`. */
    json_t *data;
};

static void extend_history(json_t *history, const json_t *status)
{
    json_t *rates = json_object();
    const json_t *row;

    document_each (row, json_object_get(status, "farms"))
        json_object_set_new(rates, text_at(row, "farm"),
                            json_real(number_at(row, "steps_per_second")));
    json_array_append_new(history, json_pack("[fo]", (double)clock_wall_us() / 1e6, rates));
    if (json_array_size(history) > HISTORY_LENGTH)
        json_array_remove(history, 0);
}

static bool has_entry(const json_t *entries, const json_t *entry)
{
    const json_t *other;

    document_each (other, entries) {
        if (json_equal(other, entry))
            return true;
    }
    return false;
}

/* A farm's errors go when it dies or restarts, which is when they are wanted most. So the newest of
 * the last document's are added to `fresh`. */
static void keep_errors(const json_t *last, json_t *fresh)
{
    const json_t *known = json_object_get(last, "entries");
    json_t *entries = json_object_get(fresh, "entries");
    size_t count = json_array_size(known);

    for (size_t i = count - size_min(count, ERRORS_KEPT); i < count; i++) {
        if (!has_entry(entries, json_array_get(known, i)))
            json_array_append(entries, json_array_get(known, i));
    }
    document_sort(entries, "time", false);
}

static enum farm_status refresh(const struct poller *poller, struct farm_error *err)
{
    struct dashboard_feed *feed = poller->feed;
    const struct farmer_option options[] = {
        {"timeout", feed->timeout}, {poller->limit ? "limit" : NULL, poller->limit}, {NULL, NULL}};
    char *text;
    enum farm_status status = farmer_ask(feed->farmer, poller->topic, options, &text, err);
    json_t *document = text ? json_loads(text, 0, NULL) : json_null();

    free(text);
    pthread_mutex_lock(&feed->lock);
    if (poller == &feed->pollers[STATUS]) {
        extend_history(json_object_get(feed->data, "history"), document);
        json_object_set_new(feed->data, "failure",
                            status == FARM_OK ? json_null()
                                              : document_text(span_of_text(err->message)));
    }
    if (poller == &feed->pollers[ERRORS])
        keep_errors(json_object_get(feed->data, poller->topic), document);
    if (poller == &feed->pollers[STATUS] || status == FARM_OK)
        json_object_set(feed->data, poller->topic, document);
    json_decref(document);
    pthread_mutex_unlock(&feed->lock);
    return status;
}

static void *poll_until_stopped(void *context)
{
    const struct poller *poller = context;
    mono_ms due = poller == &poller->feed->pollers[STATUS] ? clock_now() + INTERVAL_MS : 0;
    struct farm_error err;

    while (!poller->feed->stopping) {
        if (clock_now() >= due) {
            due = clock_now() + INTERVAL_MS;
            refresh(poller, &err);
        }
        poll(NULL, 0, SLICE_MS);
    }
    return NULL;
}

enum farm_status dashboard_feed_start(struct farmer *farmer, const char *timeout,
                                      struct dashboard_feed **out, struct farm_error *err)
{
    struct dashboard_feed *feed = *out = must_allocate(1, sizeof *feed);

    feed->farmer = farmer;
    feed->timeout = timeout;
    feed->pollers[STATUS] = (struct poller){.feed = feed, .topic = "status"};
    feed->pollers[ERRORS] =
        (struct poller){.feed = feed, .topic = "errors", .limit = ERRORS_FROM_EACH};
    feed->data = json_pack("{sn s[]}", "errors", "history");
    pthread_mutex_init(&feed->lock, NULL);

    enum farm_status status = refresh(&feed->pollers[STATUS], err);
    for (size_t i = 0; status == FARM_OK && i < POLLER_COUNT; i++) {
        struct poller *poller = &feed->pollers[i];
        poller->running = pthread_create(&poller->thread, NULL, poll_until_stopped, poller) == 0;
        if (!poller->running)
            status = farm_fail(err, FARM_ESYSTEM, "cannot start a thread");
    }
    return status;
}

void dashboard_feed_append_json(struct dashboard_feed *feed, struct buffer *out)
{
    pthread_mutex_lock(&feed->lock);
    document_append(out, feed->data);
    pthread_mutex_unlock(&feed->lock);
}

void dashboard_feed_stop(struct dashboard_feed *feed)
{
    if (!feed)
        return;
    feed->stopping = true;
    for (size_t i = 0; i < POLLER_COUNT; i++) {
        if (feed->pollers[i].running)
            pthread_join(feed->pollers[i].thread, NULL);
    }
    pthread_mutex_destroy(&feed->lock);
    json_decref(feed->data);
    free(feed);
}
