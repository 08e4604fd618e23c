/* A small read-only HTTP server: evhttp, with the limits that it lacks by default. Only the
 * programs link this module, so the library and the extensions do not need libevent. */
#ifndef COMMON_NET_HTTP_H
#define COMMON_NET_HTTP_H

#include <event2/event.h>
#include <event2/http.h>

#include "common/base/buffer.h"
#include "common/config/address.h"

#define HTTP_MAX_CONNECTIONS 32 /* One more ends the oldest. */
#define HTTP_MAX_HEADERS 8192   /* Bytes. A request has no body. */
#define HTTP_TIMEOUT_MS 10000   /* For a whole connection, which carries one request. */

/* Gets each GET and HEAD, and must answer it with http_reply() before it returns. */
typedef void http_handler(struct evhttp_request *request, const char *path, void *context);

struct http;

/* Starts to listen, and replaces a port of 0 with the one it got. Ignore SIGPIPE first. */
FARM_MUST_CHECK enum farm_status http_open(struct event_base *base, struct address *address,
                                           http_handler *handler, void *context, struct http **out,
                                           struct farm_error *err);
/* Call it before the event base is freed. */
void http_free(struct http *http);

void http_reply(struct evhttp_request *request, int code, const char *content_type,
                struct span body);
void http_reply_text(struct evhttp_request *request, int code, const char *text);

#endif
