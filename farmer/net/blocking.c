#include "farmer/net/blocking.h"

/* How often farmer.h promises to call the interrupt hook. */
#define HOOK_INTERVAL_MS 100

void farmer_set_interrupt(struct farmer *farmer, farmer_interrupt *interrupt, void *context)
{
    farmer->interrupt = interrupt;
    farmer->interrupt_context = context;
}

/* The hook may run any code for any time, so another thread drives the loop meanwhile. */
static enum farm_status call_hook(struct farmer *farmer, struct loop *loop, struct farm_error *err)
{
    loop_wait_hand_over(loop);
    loop_unlock(loop);
    bool interrupted = farmer->interrupt(farmer->interrupt_context);
    loop_lock(loop);
    if (!interrupted)
        return farmer_check_usable(farmer, err);
    farmer->interrupted = true;
    return farm_fail(err, FARM_EINTERRUPTED, "the wait was interrupted");
}

static bool calls_hook_by_clock(const struct farmer *farmer, const struct loop *loop)
{
    return farmer->interrupt &&
           (!loop->polling || !farmer->thread_takes_signals || farmer->thread_takes_signals());
}

enum farm_status farmer_block(struct farmer *farmer, struct loop_wait *wait, mono_ms deadline,
                              struct farm_error *err)
{
    struct loop *loop = wait->task.loop;
    enum farm_status status = farmer_check_usable(farmer, err);
    mono_ms now = clock_now();
    mono_ms hook_at = now + HOOK_INTERVAL_MS;
    unsigned rechecks = farmer->rechecks;
    bool has_called_hook = false; /* A recheck from before this wait began is found by that call. */

    for (bool tried = false; status == FARM_OK && !wait->is_over(wait->context); tried = true) {
        if (tried && now >= deadline)
            return FARM_ETIMEOUT;
        bool by_clock = calls_hook_by_clock(farmer, loop) ||
                        (farmer->interrupt && (!has_called_hook || rechecks != farmer->rechecks));
        bool signalled = !loop_wait_block(wait, clock_min(deadline, by_clock ? hook_at : NEVER));

        now = clock_now();
        if (!by_clock)
            hook_at = now + HOOK_INTERVAL_MS;
        status = farmer_check_usable(farmer, err);
        if (status == FARM_OK && farmer->interrupt &&
            (signalled || rechecks != farmer->rechecks || now >= hook_at)) {
            hook_at = now + HOOK_INTERVAL_MS;
            rechecks = farmer->rechecks;
            has_called_hook = true;
            status = call_hook(farmer, loop, err);
        }
    }
    return status;
}

enum farm_status farmer_block_on(struct farmer *farmer, struct notice *notice,
                                 wait_condition *is_over, void *context, mono_ms deadline,
                                 struct farm_error *err)
{
    struct subscription subscription = {0};
    struct loop_wait wait;

    loop_lock(&farmer->loop);
    loop_wait_begin(&wait, &farmer->loop, is_over, context);
    notice_subscribe(notice, &subscription, &wait.task);
    enum farm_status status = farmer_block(farmer, &wait, deadline, err);
    notice_unsubscribe(&subscription);
    loop_wait_end(&wait);
    loop_unlock(&farmer->loop);
    return status;
}

void farmer_recheck_waits(struct farmer *farmer)
{
    if (farmer_is_inherited(farmer))
        return;
    loop_lock(&farmer->loop);
    farmer->rechecks++;
    loop_wait_wake_all(&farmer->loop);
    loop_unlock(&farmer->loop);
}
