#include "farm/admin/metrics.h"

#include <math.h>
#include <stdio.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/net/http.h"
#include "farm/admin/summary.h"
#include "farm/process/env_source.h"

struct page {
    struct buffer text;
    const struct server *server;
    const struct summary *summary;
    const char *family;
};

static void begin_family(struct page *page, const char *name, const char *type, const char *help)
{
    page->family = name;
    buffer_printf(&page->text, "# HELP envfarm_%s %s\n# TYPE envfarm_%s %s\n", name, help, name,
                  type);
}

static void append_label(struct buffer *out, const char *name, const char *value)
{
    struct buffer safe = {0};

    text_append_safe(&safe, span_of_text(value));
    buffer_printf(out, "%s=\"", name);
    for (const char *at = buffer_text(&safe); *at; at++) {
        if (strchr("\\\"\n", *at))
            buffer_append(out, "\\", 1);
        buffer_append(out, *at == '\n' ? "n" : at, 1);
    }
    buffer_append(out, "\"", 1);
    buffer_free(&safe);
}

/* `labels` is names and values in turn, up to a NULL. */
static void add_sample(struct page *page, const char *const *labels, double value)
{
    buffer_printf(&page->text, "envfarm_%s", page->family);
    for (const char *const *label = labels; label && *label; label += 2) {
        buffer_append(&page->text, label == labels ? "{" : ",", 1);
        append_label(&page->text, label[0], label[1]);
    }
    buffer_printf(&page->text, labels ? "} " : " ");
    if (isnan(value))
        buffer_printf(&page->text, "NaN\n");
    else
        buffer_printf(&page->text, "%.15g\n", value);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void add_gauge(struct page *page, const char *name, const char *help, double value)
{
    begin_family(page, name, "gauge", help);
    add_sample(page, NULL, value);
}

static void add_farm(struct page *page)
{
    const struct summary *summary = page->summary;

    begin_family(page, "info", "gauge", "The farm's release.");
    add_sample(page, LABELS("release", FARMER_VERSION), 1);
    add_gauge(page, "draining", "1 while the farm gives no new leases.",
              page->server->pool->draining);
    add_gauge(page, "uptime_seconds", "Time since the farm started.", summary->uptime);
    begin_family(page, "slots", "gauge", "Slots. They add up to the capacity.");
    add_sample(page, LABELS("state", "free"), (double)summary->slots.free);
    add_sample(page, LABELS("state", "leased"), (double)summary->slots.leased);
    add_sample(page, LABELS("state", "recovering"), (double)summary->slots.recovering);
    add_gauge(page, "waiters", "Requests that wait for slots.", (double)summary->waiting);
    add_gauge(page, "workers", "Worker processes.", (double)summary->workers);
    add_gauge(page, "memory_bytes", "Resident memory of the farm, its templates and its workers.",
              (double)summary->memory);
}

static void add_step_times(struct page *page)
{
    const struct server *server = page->server;

    begin_family(page, "step_seconds", "summary",
                 "Time for a step. Quantiles are of the last 10 s.");
    for (size_t i = 0; i < server->config->source_count; i++) {
        const struct reading *reading = &page->summary->envs[i].reading;
        const struct meter *meter = &server->sources[i].meter;
        const char *env = server->config->sources[i].name;

        page->family = "step_seconds";
        add_sample(page, LABELS("env", env, "quantile", "0.5"), reading_quantile(reading, 0.5));
        add_sample(page, LABELS("env", env, "quantile", "0.99"), reading_quantile(reading, 0.99));
        page->family = "step_seconds_sum";
        add_sample(page, LABELS("env", env), (double)meter->timed_us / 1e6);
        page->family = "step_seconds_count";
        add_sample(page, LABELS("env", env), (double)meter->timed_steps);
    }
}

static void add_envs(struct page *page)
{
    const struct env_source *sources = page->server->sources;
    const struct env_summary *envs = page->summary->envs;
    size_t count = page->server->config->source_count;
    char name[32];

    begin_family(page, "env_info", "gauge", "The fingerprint of the code that was loaded last.");
    for (size_t i = 0; i < count; i++)
        add_sample(
            page, LABELS("env", sources[i].config->name, "fingerprint", sources[i].fingerprint), 1);
    begin_family(page, "env_broken", "gauge", "1 while the env's changed source does not load.");
    for (size_t i = 0; i < count; i++)
        add_sample(page, LABELS("env", sources[i].config->name), sources[i].problem.size > 0);
    begin_family(page, "leases", "gauge", "Leases that are held.");
    for (size_t i = 0; i < count; i++)
        add_sample(page, LABELS("env", sources[i].config->name), (double)envs[i].leased);
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++) {
        (void)snprintf(name, sizeof name, "%s_total", counter_name(counter));
        begin_family(page, name, "counter", counter_meaning(counter));
        for (size_t i = 0; i < count; i++)
            add_sample(page, LABELS("env", sources[i].config->name),
                       (double)envs[i].reading.counters[counter]);
    }
    add_step_times(page);
}

static void serve_metrics(struct evhttp_request *request, struct server *server)
{
    struct summary *summary = summary_take(server);
    struct page page = {.server = server, .summary = summary};

    add_farm(&page);
    add_envs(&page);
    if (page.text.failed)
        http_reply_text(request, HTTP_INTERNAL, "out of memory\n");
    else
        http_reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                   buffer_span(&page.text));
    buffer_free(&page.text);
    free(summary);
}

static void on_request(struct evhttp_request *request, const char *path, void *context)
{
    struct server *server = context;
    char state[32];

    (void)snprintf(state, sizeof state, "%s\n", summary_state(server));
    if (strcmp(path, "/metrics") != 0 && strcmp(path, "/healthz") != 0)
        http_reply_text(request, HTTP_NOTFOUND, "a farm has /metrics and /healthz\n");
    else if (!server->serving || server->stopping)
        http_reply_text(request, HTTP_SERVUNAVAIL, server->stopping ? "stopping\n" : "starting\n");
    else if (strcmp(path, "/healthz") == 0)
        http_reply_text(request, HTTP_OK, state);
    else
        serve_metrics(request, server);
    server_settle(server);
}

enum farm_status metrics_open(struct server *server, struct farm_error *err)
{
    struct address address = server->config->metrics;
    char text[ADDRESS_TEXT_SIZE];

    if (!address.host[0])
        return FARM_OK;
    enum farm_status status =
        http_open(server->base, &address, on_request, server, &server->metrics, err);
    if (status != FARM_OK) {
        error_prefix(err, "--metrics");
        return status;
    }
    address_format(&address, text);
    log_info("metrics are at http://%s/metrics", text);
    return FARM_OK;
}
