/* Requests that run items on envs, from their arrival until their reply is queued. */
#ifndef FARM_RPC_RUN_H
#define FARM_RPC_RUN_H

#include "farm/rpc/methods.h"

method call_run, call_step, call_reset, call_inspect;

/* Answers with the lease's description, then releases it. */
FARM_MUST_CHECK enum farm_status call_probe(const struct request *request, struct lease *lease,
                                            struct farm_error *err);
/* The core's `deliver` effect. */
void call_deliver(void *server, struct waiter *waiter, const struct outcome *outcome);
/* Queues the replies of finished calls, for as long as there is room. */
void calls_reply(struct connection *connection);
void calls_drop(struct connection *connection);

#endif
