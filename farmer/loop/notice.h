/* A notice wakes the tasks that subscribe to it, whichever thread posts it and whichever loop they
 * are in. It carries no data: a task that is woken looks for itself. */
#ifndef FARMER_LOOP_NOTICE_H
#define FARMER_LOOP_NOTICE_H

#include "farmer/loop/loop.h"

struct notice {
    pthread_mutex_t lock;
    struct list subscriptions;
};

/* All zeroes is no subscription. */
struct subscription {
    struct list link;
    struct notice *notice;
    struct task *task;
};

void notice_init(struct notice *notice);
void notice_free(struct notice *notice);
/* May be called with any lock held. */
void notice_post(struct notice *notice);

/* Subscribe before looking at what the notice is about, so that no change is missed. */
void notice_subscribe(struct notice *notice, struct subscription *subscription, struct task *task);
/* Call it before the task is stopped. Harmless without a subscription. */
void notice_unsubscribe(struct subscription *subscription);

#endif
