/* The farm's part in a worker's mailbox: it makes it, supervises the steps that go through it, and
 * closes it. See common/protocol/mailbox.h. Only a private farm's workers have one. */
#ifndef FARM_PROCESS_WORKER_MAILBOX_H
#define FARM_PROCESS_WORKER_MAILBOX_H

#include "common/protocol/mailbox.h"
#include "farm/telemetry/worker_stats.h"

/* How the farm reaches its trainer. All zeroes on a farm that is not private. */
struct trainer_bell {
    struct trainer_page *page;
    int socket;
};

/* All zeroes is none, which every function accepts. */
struct worker_mailbox {
    struct mailbox *shared;
    size_t slot_count;
    int fd;
    struct mailbox_counts {
        uint32_t steps, episodes;
    } * counted; /* For each slot, what the meters have been told. */
    uint64_t counted_us;
};

/* If the system refuses, steps go through the farm. */
void trainer_bell_open(struct trainer_bell *bell, size_t cpus);
void trainer_bell_close(struct trainer_bell *bell);

/* Adds a mailbox to the end of the progress file `fd`, if the system allows. */
void worker_mailbox_open(struct worker_mailbox *mailbox, int fd, size_t slot_count);
void worker_mailbox_free(struct worker_mailbox *mailbox);
/* The worker's socket has been written to, or shut. */
void worker_mailbox_note_mail(struct worker_mailbox *mailbox);
/* Tells the trainer to send the steps that are unanswered through the farm. */
void worker_mailbox_close(struct worker_mailbox *mailbox, const struct trainer_bell *bell);

/* Since when the worker has owed the trainer an answer, or NEVER. It also shows the trainer that
 * the farm is watching. */
mono_ms worker_mailbox_supervise(struct worker_mailbox *mailbox);
bool worker_mailbox_is_in_flight(const struct worker_mailbox *mailbox, size_t index);
/* Tells the meters of the steps since the last call. */
void worker_mailbox_count(struct worker_mailbox *mailbox, struct worker_stats *stats);

#endif
