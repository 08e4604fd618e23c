/* Requests that run items on envs, from their arrival until their reply is queued. */
#ifndef FARM_RPC_RUN_H
#define FARM_RPC_RUN_H

#include "farm/rpc/methods.h"

method run_items, run_step, run_reset, run_inspect;

/* Answers with the lease's description, then releases it. */
FARM_MUST_CHECK enum farm_status run_probe(const struct request *request, struct lease *lease,
                                           struct farm_error *err);
/* The core's `deliver` effect. */
void run_deliver(void *server, struct waiter *waiter, const struct outcome *outcome);
/* Queues the replies of finished calls, for as long as there is room. */
void run_queue_replies(struct connection *connection);
void run_drop_calls(struct connection *connection);

#endif
