/* The farm's ends of one worker process: channel, guard socket, output and progress page. */
#ifndef FARM_PROCESS_WORKER_PROCESS_H
#define FARM_PROCESS_WORKER_PROCESS_H

#include "common/net/stream.h"
#include "farm/process/env_source.h"
#include "farm/telemetry/worker_stats.h"

#define NO_GPU SIZE_MAX

struct child {
    struct list link;         /* Among all of them. */
    struct list waiting_link; /* Among its edition's, until it is requested. */
    struct list dirty_link;
    struct server *server;
    struct edition *edition;
    struct worker *worker;
    size_t gpu;

    struct stream channel; /* Items can be queued before it has a descriptor. */
    struct event *readable, *writable;
    size_t mark, unsealed; /* The array that items are being added to. */
    bool finishing;

    struct event *guard;
    int reports[2];  /* The worker's pid, then its wait status. */
    size_t reported; /* Bytes. */
    struct output output;
    struct progress *progress;
    struct observer observer;

    bool gone;
    struct buffer fate; /* Completes "its worker ...". Empty if the wait status says it. */
};

/* Makes the descriptors and asks the template for the worker. The callbacks get the child.
 * False with errno. */
bool child_spawn(struct child *child, event_callback_fn on_channel, event_callback_fn on_guard);
void child_close(struct child *child);

#endif
