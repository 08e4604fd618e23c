/* The farm's ends of one worker process: channel, guard socket, output and progress page. */
#ifndef FARM_PROCESS_WORKER_PROCESS_H
#define FARM_PROCESS_WORKER_PROCESS_H

#include "common/base/id.h"
#include "common/net/stream.h"
#include "farm/process/env_source.h"
#include "farm/process/worker_mailbox.h"

#define NO_GPU SIZE_MAX

struct worker_process {
    struct list link;         /* In the supervisor's list of all processes. */
    struct list waiting_link; /* In its template's list, until it is requested. */
    struct list dirty_link;
    struct server *server;
    struct env_template *tmpl;
    struct worker *worker;
    size_t gpu;
    struct id scratch; /* The name of its scratch folder, if it is confined. */

    struct stream channel; /* Items can be queued before it has a descriptor. */
    struct event *readable, *writable;
    /* The unfinished array of items in `channel.out`: its place and its length. */
    size_t mark, open_items;
    bool finishing;

    struct event *guard;
    int reports[2];  /* The worker's pid, then its wait status. */
    size_t reported; /* How many bytes of `reports` have come. */
    struct output_tail output;
    struct progress *progress;
    bool wants_mailbox;
    struct worker_mailbox mailbox;
    struct worker_stats stats;

    bool gone;
    bool met_limit;            /* A limit on descriptors or processes kept it from starting. */
    struct buffer exit_reason; /* Completes "its worker ...". Empty if the wait status says it. */
};

/* Makes the descriptors and asks for the worker: `parent` for a clone, or else the template. The
 * callbacks get `process` as their context. Returns false with errno on failure. */
bool worker_process_spawn(struct worker_process *process, const struct worker_process *parent,
                          event_callback_fn on_channel, event_callback_fn on_guard);
void worker_process_close(struct worker_process *process);

#endif
