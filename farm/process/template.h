/* The farm's side of a template: the process that has loaded one version of a source's code, and
 * forks its workers. */
#ifndef FARM_PROCESS_TEMPLATE_H
#define FARM_PROCESS_TEMPLATE_H

#include "common/protocol/worker_channel.h"
#include "farm/process/output_tail.h"

struct env_template {
    struct list link;
    struct env_source *source;
    uint64_t version;
    const struct source_config *config; /* The source's, or its project's. */
    const struct account *owner;        /* Of its project. NULL if it has none. */
    bool used;                          /* A worker came from it, at the last env_source_sweep(). */

    pid_t pid; /* 0 while the process is not running. */
    bool ready;
    int channel;
    int lifeline;
    struct event *readable;
    struct output_tail output;
    struct log_origin *origin;
    uint64_t launched_us; /* Since 1970. */
    struct buffer files;  /* The paths that the template has told so far. */
    size_t requests;      /* Requests for workers whose guardians have not reported yet. */
    mono_ms deadline;
    bool overdue;
    /* Workers that are still to be requested. The supervisor keeps this list. */
    struct list waiting;
};

/* Makes the record alone. template_launch() starts the process. */
struct env_template *template_new(struct env_source *source, uint64_t version);
void template_free(struct env_template *tmpl);
/* Starts the process. The server and the supervisor are told when it has loaded or failed. */
FARM_MUST_CHECK enum farm_status template_launch(struct env_template *tmpl, struct farm_error *err);
void template_exited(struct env_template *tmpl, int status);
/* Kills a template that takes too long to load or to fork. */
void template_sweep(struct env_template *tmpl, mono_ms now);

bool template_takes_request(const struct env_template *tmpl);
/* Asks the template to fork a worker. Returns false with errno if it cannot be asked. Otherwise
 * call template_request_done() once the guard socket is readable. */
bool template_request(struct env_template *tmpl, const struct spawn_request *request,
                      const int fds[SPAWN_FD_COUNT]);
void template_request_done(struct env_template *tmpl);

#endif
