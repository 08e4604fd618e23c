/* The one way in which a call of the library blocks. It ends when its condition holds, at its
 * deadline, when the interrupt hook says so, or when the farmer is closed. */
#ifndef FARMER_NET_BLOCKING_H
#define FARMER_NET_BLOCKING_H

#include "farmer/net/context.h"

/* Needs the lock of the wait's loop. `deadline` is a real time; the loop is polled once even if it
 * has passed. FARM_ETIMEOUT leaves `err` for the caller to fill. */
FARM_MUST_CHECK enum farm_status farmer_block(struct farmer *farmer, struct loop_wait *wait,
                                              mono_ms deadline, struct farm_error *err);
/* The same on the farmer's loop, for a condition that changes only when `notice` is posted. It
 * takes the lock itself. */
FARM_MUST_CHECK enum farm_status farmer_block_on(struct farmer *farmer, struct notice *notice,
                                                 wait_condition *is_over, void *context,
                                                 mono_ms deadline, struct farm_error *err);
/* Has every wait on the farmer's loop call the interrupt hook now. */
void farmer_recheck_waits(struct farmer *farmer);

#endif
