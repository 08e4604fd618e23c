/* Blocking on a loop that other threads may be blocked on too. One of them polls and runs
 * everyone's tasks. The others sleep until their own conditions hold, or until it is their turn to
 * poll.
 *
 * Every function needs the loop's lock. */
#ifndef FARMER_LOOP_WAIT_H
#define FARMER_LOOP_WAIT_H

#include "farmer/loop/loop.h"

typedef bool wait_condition(void *context);

struct loop_wait {
    struct task task; /* Whatever may have made the condition true must wake this. */
    wait_condition *is_over;
    void *context;

    struct list link; /* Among the loop's sleepers. */
    atomic_uint woken;
    bool polls;
};

void loop_wait_begin(struct loop_wait *wait, struct loop *loop, wait_condition *is_over,
                     void *context);
/* Blocks for a while, without the lock, and at most until the real time `until`. False if a signal
 * ended that. */
bool loop_wait_block(struct loop_wait *wait, mono_ms until);
/* Has a sleeper take over the polling, before this thread goes to do something else. */
void loop_wait_hand_over(struct loop *loop);
void loop_wait_end(struct loop_wait *wait);
/* Makes every loop_wait_block() return. */
void loop_wait_wake_all(struct loop *loop);

#endif
