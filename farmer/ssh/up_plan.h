/* Settling what `up` will do on each host, before it logs in to any. */
#ifndef FARMER_SSH_UP_PLAN_H
#define FARMER_SSH_UP_PLAN_H

#include "farmer/ssh/up.h"

/* Adds the hosts, with their settings in their records. `list` is an absolute path. */
FARM_MUST_CHECK enum farm_status up_plan(const struct up_request *request, const char *list,
                                         struct hosts *hosts, struct farm_error *err);
/* Makes each key that the hosts need, unless it exists. */
FARM_MUST_CHECK enum farm_status up_plan_make_keys(const struct hosts *hosts,
                                                   struct farm_error *err);

#endif
