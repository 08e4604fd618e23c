/* The trainer's end of the mailboxes of its private farm's workers: posting steps, waiting for the
 * answers and taking them. See common/protocol/mailbox.h. Everything needs the loop's lock. */
#ifndef FARMER_LEASE_MAILBOXES_H
#define FARMER_LEASE_MAILBOXES_H

#include "common/protocol/mailbox.h"
#include "farmer/lease/route.h"

struct mailboxes;
struct mailbox_user;

/* `result` is borrowed, and is only for MAILBOX_DONE. If the worker or the farm has gone, the
 * answer is MAILBOX_MOVED. */
typedef void mailbox_receiver(struct mailbox_user *user, enum mailbox_answer answer,
                              struct span result, mono_ms now);

/* One env's slot in its worker's mailbox. With a NULL `worker`, it has none. */
struct mailbox_user {
    mailbox_receiver *receive;
    struct worker_mailbox *worker;
    struct mailbox_slot *slot;
    uint32_t index;
};

/* Call it before asking `farm` for leases. A confined worker can reach the trainer's bell only if
 * that was there before the worker. */
void mailboxes_prepare(struct remote_farm *farm);
/* Opens the mailbox that an env's description offers. False if there is none, or it cannot be used.
 */
bool mailbox_attach(struct mailbox_user *user, struct remote_farm *farm, unsigned epoch,
                    struct span description);
/* Harmless without a slot. A step that is posted will not be answered. */
void mailbox_detach(struct mailbox_user *user);
bool mailbox_is_open(const struct mailbox_user *user);
/* The step goes with the others of this turn of the loop. */
void mailbox_post(struct mailbox_user *user, const struct item *item);
/* The step that was posted has its outcome, by whichever way. Harmless without a slot. */
void mailbox_settle(struct mailbox_user *user);

#endif
