/* Requests for slots: the two steps that span farms (reserve, commit), and those that do both. */
#ifndef FARM_RPC_RESERVATION_H
#define FARM_RPC_RESERVATION_H

#include "farm/rpc/methods.h"

method reservation_reserve, reservation_commit;
method reservation_acquire, reservation_acquire_batch, reservation_spaces;

/* Answers the waiting requests whose grant has changed, or whose time is up. */
void reservations_serve(struct server *server, mono_ms now);
void reservations_cancel(struct server *server, const struct holder *holder, struct span token);
/* Call this when the capacity or a quota has changed, so that requests which can no longer fit stop
 * blocking the others. */
void reservations_refit(struct server *server);
void reservations_drop(struct connection *connection);

#endif
