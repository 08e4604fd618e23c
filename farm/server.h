/* Starting, running and stopping a farm. */
#ifndef FARM_SERVER_H
#define FARM_SERVER_H

#include "farm/loop/context.h"

/* Prepares a server that has none of its parts yet. It borrows `config`. */
void server_init(struct server *server, struct config *config);
/* Serves until it is told to stop. `argv` holds the words that `config` was read from. */
FARM_MUST_CHECK enum farm_status server_run(struct config *config, int argc, char *const *argv,
                                            struct farm_error *err);

#endif
