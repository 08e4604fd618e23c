/* Finding the private farms of this user's running trainers, to watch them. */
#ifndef FARMER_DISCOVERY_PRIVATE_FARMS_H
#define FARMER_DISCOVERY_PRIVATE_FARMS_H

#include "farmer/net/context.h"

/* Lists those that run now as the farmer's farms. FARM_EUNREACHABLE if there is none. */
FARM_MUST_CHECK enum farm_status private_farms_list(struct farmer *farmer, struct farm_error *err);

#endif
