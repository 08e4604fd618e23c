/* Keeps the farm's entry in the folder of --register, and removes those of dead farms. While the
 * farm serves, that runs on a thread of its own, so a file system that hangs delays no step. */
#ifndef FARM_REGISTRAR_H
#define FARM_REGISTRAR_H

#include "common/base/periodic_thread.h"
#include "farm/config/config.h"

/* Without --register, these do nothing. */

/* Makes the folder, so that a bad one stops the start before any source is loaded. */
FARM_MUST_CHECK enum farm_status registrar_prepare(const struct config *config,
                                                   struct farm_error *err);
/* Announces the listening socket. The entry is there when this returns. */
FARM_MUST_CHECK enum farm_status registrar_start(const struct config *config, int socket,
                                                 struct periodic_thread **out,
                                                 struct farm_error *err);
/* Withdraws the entry. Accepts NULL. */
void registrar_stop(struct periodic_thread *registrar);

#endif
