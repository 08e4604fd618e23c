/* A source's code as it was at one time, and the template from which its workers are forked. */
#ifndef FARM_PROCESS_TEMPLATE_H
#define FARM_PROCESS_TEMPLATE_H

#include "common/protocol/worker_channel.h"
#include "farm/process/output_tail.h"

struct env_template {
    struct list link;
    struct env_source *source;
    uint64_t version;
    bool used; /* Scratch, while old ones are being retired. */

    pid_t pid; /* Of the template. 0 while there is none. */
    bool ready;
    int channel;
    int lifeline;
    struct event *readable;
    struct output_tail output;
    struct log_origin *origin;
    uint64_t launched_us; /* Since 1970. */
    struct buffer files;  /* The paths that the template has told so far. */
    size_t requests;      /* For workers that have not been heard of yet. */
    mono_ms deadline;
    bool overdue;
    struct list waiting; /* The supervisor's: workers that are still to be requested. */
};

/* It has no template yet. */
struct env_template *template_new(struct env_source *source, uint64_t version);
void template_free(struct env_template *tmpl);
/* Starts its template. When that has loaded or failed, the server and the supervisor are told. */
FARM_MUST_CHECK enum farm_status template_launch(struct env_template *tmpl, struct farm_error *err);
void template_exited(struct env_template *tmpl, int status);
/* Kills a template that takes too long to load or to fork. */
void template_sweep(struct env_template *tmpl, mono_ms now);

bool template_takes_request(const struct env_template *tmpl);
/* False with errno. Otherwise call template_request_done() when the guard socket has spoken. */
bool template_request(struct env_template *tmpl, const struct spawn_request *request,
                      const int fds[SPAWN_FD_COUNT]);
void template_request_done(struct env_template *tmpl);

#endif
