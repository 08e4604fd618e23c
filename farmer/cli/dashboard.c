/* farmer dashboard: one read-only page, on loopback. */
#include <signal.h>

#include "common/config/units.h"
#include "common/net/http.h"
#include "farmer/cli/dashboard_feed.h"
#include "farmer/cli/terminal.h"

#define DEFAULT_DASHBOARD_PORT 20098
#define STOP_CHECK_US 100000
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                                \
    "require-trusted-types-for 'script'"

/* Makes a file in farmer/cli/page a C string. */
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"farmer/cli/page/" file "\"\n"              \
            ".byte 0\n.popsection");                                                               \
    extern const char name[] __attribute__((visibility("hidden"))) /* NOLINT(*-parentheses) */

EMBED(page_html, "index.html");
EMBED(page_css, "page.css");
EMBED(page_js, "page.js");

static const struct {
    const char *path, *type, *content;
} files[] = {
    {"/", "text/html; charset=utf-8", page_html},
    {"/page.css", "text/css; charset=utf-8", page_css},
    {"/page.js", "text/javascript; charset=utf-8", page_js},
};

enum { PORT, TIMEOUT, FLAG_COUNT };

static const struct flag flags[FLAG_COUNT] = {
    [PORT] = {"--port", "N", "the port on 127.0.0.1, or 0 for a free one (default: 20098)"},
    [TIMEOUT] = {"--timeout", "T", "how long a farm may take to answer (default: 2s)"},
};

/* Another site's script can reach loopback under a name of its own, but cannot hide that name. The
 * port is free to differ, for the sake of SSH tunnels. */
static bool is_for_loopback(struct evhttp_request *request)
{
    const char *host = evhttp_find_header(evhttp_request_get_input_headers(request), "Host");
    struct address address;
    struct farm_error err;

    return host && address_parse(host, false, &address, &err) == FARM_OK &&
           (strcmp(address.host, "127.0.0.1") == 0 || strcmp(address.host, "localhost") == 0 ||
            strcmp(address.host, "::1") == 0);
}

static void send_data(struct evhttp_request *request, struct dashboard_feed *feed)
{
    struct buffer json = {0};

    dashboard_feed_append_json(feed, &json);
    http_reply(request, HTTP_OK, "application/json", buffer_span(&json));
    buffer_free(&json);
}

static void on_request(struct evhttp_request *request, const char *path, void *context)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    const size_t count = sizeof files / sizeof *files;
    size_t i = 0;

    evhttp_add_header(headers, "Content-Security-Policy", POLICY);
    evhttp_add_header(headers, "Cross-Origin-Resource-Policy", "same-origin");
    while (i < count && strcmp(path, files[i].path) != 0)
        i++;
    if (!is_for_loopback(request))
        http_reply_text(request, 403, "Open this page as 127.0.0.1 or localhost.\n");
    else if (strcmp(path, "/data.json") == 0)
        send_data(request, *(struct dashboard_feed **)context);
    else if (i < count)
        http_reply(request, HTTP_OK, files[i].type, span_of_text(files[i].content));
    else
        http_reply_text(request, HTTP_NOTFOUND, "There is only one page, at /.\n");
}

static enum farm_status serve(const struct invocation *invocation, struct farmer *farmer,
                              struct address *address, struct farm_error *err)
{
    const char *timeout = invocation->values[TIMEOUT];
    struct event_base *base = event_base_new();
    struct dashboard_feed *feed = NULL;
    struct http *http = NULL;

    INVARIANT(base);
    enum farm_status status = http_open(base, address, on_request, (void *)&feed, &http, err);
    if (status == FARM_OK)
        status = dashboard_feed_start(farmer, timeout ? timeout : "2s", &feed, err);
    if (status == FARM_OK) {
        printf(invocation->json ? "{\"url\":\"http://%s:%u/\"}\n"
                                : "The dashboard is at http://%s:%u/\n",
               address->host, address->port);
        (void)fflush(stdout);
    }
    while (status == FARM_OK && !terminal_stop_signal()) {
        event_base_loopexit(base, &(struct timeval){.tv_usec = STOP_CHECK_US});
        event_base_dispatch(base);
    }
    http_free(http);
    dashboard_feed_stop(feed);
    event_base_free(base);
    return status;
}

static enum farm_status run(const struct invocation *invocation, struct farm_error *err)
{
    const char *port_text = invocation->values[PORT];
    uint64_t port = DEFAULT_DASHBOARD_PORT;
    struct farmer *farmer = NULL;

    if (port_text && units_parse_count(port_text, 0, UINT16_MAX, &port, err) != FARM_OK) {
        error_prefix(err, "%s", flags[PORT].name);
        return FARM_EINVAL;
    }
    (void)signal(SIGPIPE, SIG_IGN); /* A browser that leaves is no reason to stop. */
    enum farm_status status = terminal_open_farmer(invocation, &farmer, err);
    if (status == FARM_OK)
        status = serve(invocation, farmer, &(struct address){"127.0.0.1", (uint16_t)port}, err);
    farmer_close(farmer);
    return status;
}

const struct command dashboard_command = {
    .name = "dashboard",
    .takes_private = true,
    .summary = "Serve a live page of slots, throughput and errors, on loopback.",
    .example = "farmer dashboard --port 8080",
    .flags = flags,
    .flag_count = FLAG_COUNT,
    .run = run,
};
