/* One host's part in an `up` or a `down`. Each has a thread of its own. */
#ifndef FARMER_SSH_HOST_H
#define FARMER_SSH_HOST_H

#include "farmer/ssh/record.h"
#include "farmer/ssh/ssh.h"

#define MAX_HOSTS 256

struct host;
/* Shows one line of progress. `subject` is a host's name, or "key". Any thread may call it. */
typedef void host_reporter(const char *subject, const char *line);
typedef enum farm_status host_work(struct host *host, void *context, struct farm_error *err);

struct host {
    const char *name; /* For ssh. It lives in the record. */
    json_t *record;   /* As it will be saved. */
    json_t *earlier;  /* The record as it was found, or NULL. */
    json_t *result;   /* {host, farm, error, ...}, for the caller to show. */
    struct ssh ssh;
    host_reporter *report;
};

struct hosts {
    struct host items[MAX_HOSTS];
    size_t count;
    host_reporter *report;
};

/* Adds the host called `name`, with its record if `records` has one. A second time does nothing. */
FARM_MUST_CHECK enum farm_status hosts_add(struct hosts *hosts, const char *name,
                                           const json_t *records, struct farm_error *err);
/* Does `work` for all at once, and waits for all. A failure becomes the "error" of its result. */
void hosts_run(struct hosts *hosts, host_work *work, void *context);
void hosts_free(struct hosts *hosts);

void host_say(const struct host *host, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
