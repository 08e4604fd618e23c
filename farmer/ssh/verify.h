/* Checking a farm that `up` has started, by the way that trainers will reach it. */
#ifndef FARMER_SSH_VERIFY_H
#define FARMER_SSH_VERIFY_H

#include "common/config/address.h"
#include "farmer/ssh/host.h"

/* Fails unless the farm at `address` takes the key and is process `pid`. It adds "capacity",
 * "admin" and "allow_code" to the host's result, and reports what else `farmer check` finds. */
FARM_MUST_CHECK enum farm_status verify_farm(struct host *host, const struct address *address,
                                             const char *key_file, long pid,
                                             struct farm_error *err);

#endif
