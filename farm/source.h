/* An env that the farm offers, and the template from which its workers are forked. */
#ifndef FARM_SOURCE_H
#define FARM_SOURCE_H

#include "common/channel.h"
#include "farm/output.h"

struct source {
    struct server *server;
    const struct source_config *config;
    struct blob *description; /* Of an env made without arguments, once one has been. */

    pid_t pid; /* Of the template. 0 while there is none. */
    bool ready;
    int channel;
    int lifeline;
    struct event *readable;
    struct output output;
    size_t requests; /* For workers that have not been heard of yet. */
    mono_ms deadline;
    bool overdue;
    struct list waiting; /* The supervisor's: workers that are still to be requested. */
};

void source_init(struct source *source, struct server *server, const struct source_config *config);
void source_free(struct source *source);
/* Starts its template. When that has loaded or failed, the server and the supervisor are told. */
FARM_MUST_CHECK enum farm_status source_launch(struct source *source, struct farm_error *err);
void source_exited(struct source *source, int status);
/* Kills a template that takes too long to load or to fork. */
void source_sweep(struct source *source, mono_ms now);

bool source_takes_request(const struct source *source);
/* False with errno. Otherwise call source_request_done() when the guard socket has spoken. */
bool source_request(struct source *source, const struct spawn_request *request,
                    const int fds[SPAWN_FD_COUNT]);
void source_request_done(struct source *source);

#endif
