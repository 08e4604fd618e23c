/* A source's code as it was at one time, and the template from which its workers are forked. */
#ifndef FARM_PROCESS_TEMPLATE_H
#define FARM_PROCESS_TEMPLATE_H

#include "common/protocol/worker_channel.h"
#include "farm/process/output_tail.h"

struct edition {
    struct list link;
    struct source *source;
    uint64_t number;
    bool used; /* Scratch, while old ones are being retired. */

    pid_t pid; /* Of the template. 0 while there is none. */
    bool ready;
    int channel;
    int lifeline;
    struct event *readable;
    struct output output;
    struct author *author;
    uint64_t launched_us; /* Since 1970. */
    struct buffer files;  /* The paths that the template has told so far. */
    size_t requests;      /* For workers that have not been heard of yet. */
    mono_ms deadline;
    bool overdue;
    struct list waiting; /* The supervisor's: workers that are still to be requested. */
};

/* It has no template yet. */
struct edition *edition_new(struct source *source, uint64_t number);
void edition_free(struct edition *edition);
/* Starts its template. When that has loaded or failed, the server and the supervisor are told. */
FARM_MUST_CHECK enum farm_status edition_launch(struct edition *edition, struct farm_error *err);
void edition_exited(struct edition *edition, int status);
/* Kills a template that takes too long to load or to fork. */
void edition_sweep(struct edition *edition, mono_ms now);

bool edition_takes_request(const struct edition *edition);
/* False with errno. Otherwise call edition_request_done() when the guard socket has spoken. */
bool edition_request(struct edition *edition, const struct spawn_request *request,
                     const int fds[SPAWN_FD_COUNT]);
void edition_request_done(struct edition *edition);

#endif
