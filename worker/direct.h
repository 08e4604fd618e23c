/* The worker's end of its mailbox, through which a private farm's trainer sends steps directly. See
 * common/protocol/mailbox.h. */
#ifndef WORKER_DIRECT_H
#define WORKER_DIRECT_H

#include "common/protocol/mailbox.h"
#include "worker/polling.h"

/* What came of an item. For a failure the payload is as rpc_pack_error() makes it. */
struct answer {
    int status;
    bool ended;
};

/* Steps an env, and appends the payload. False, with nothing run, if the worker has no such env. */
typedef bool direct_stepper(void *context, size_t index, struct span action, struct buffer *out,
                            struct answer *answer);

/* All zeroes is a worker without a mailbox. */
struct direct {
    struct mailbox *mailbox;
    size_t slot_count;
    struct trainer_page *trainer;
    int socket;

    uint32_t answered, farm_mail; /* The counts that have been dealt with. */
    uint32_t taken;
    bool has_faulted;
    struct held_answer *held; /* One for each slot. */
    struct polling polling;
};

/* Does nothing unless the progress file `fd` has a mailbox, and the system allows the rest. */
void direct_open(struct direct *direct, int fd);
void direct_close(struct direct *direct);
/* Appends what the trainer needs to open the mailbox: [farm's pid, its descriptor, serial]. */
void direct_pack_offer(const struct direct *direct, struct buffer *out);

/* Returns once there are steps or mail from the farm. */
void direct_wait(struct direct *direct);
/* True once for each time that the farm has written to the worker's socket, or for several. */
bool direct_take_farm_mail(struct direct *direct);
/* Runs the steps that are posted. False if there were none. Publish them next. */
bool direct_run(struct direct *direct, direct_stepper *step, void *context);
void direct_publish(struct direct *direct);
/* If an answer is being kept for this env, appends its payload, and keeps it no longer. */
bool direct_take_held(struct direct *direct, size_t index, struct buffer *out,
                      struct answer *answer);

#endif
