/* Polling for the next step through the trainer's turn, in place of sleeping. Waking a core that
 * has gone idle can take longer than the step itself.
 *
 * A worker polls only on a core that the trainer has found free, only if the turn is usually short,
 * and only until something else wants the core. */
#ifndef WORKER_POLLING_H
#define WORKER_POLLING_H

#include "common/protocol/mailbox.h"

/* All zeroes is a worker that has not stepped. Times are by clock_us(). */
struct polling {
    uint64_t idle_since; /* 0 unless its last work was steps. */
    uint64_t turn_us;    /* How long it usually waits for its next steps. */
    uint64_t rest_us, rest_until;
};

void polling_note_work(struct polling *polling, uint64_t now);
void polling_note_idle(struct polling *polling, uint64_t now);
/* Returns when there is work, or when the worker should sleep. */
void polling_await(struct polling *polling, struct trainer_page *trainer,
                   bool (*has_work)(const void *context), const void *context);
/* For a worker whose items come through the farm. It returns when `fd` is readable, or when the
 * worker had better block. It rests for long after each time that it has polled in vain. */
void polling_await_socket(struct polling *polling, int fd);

#endif
