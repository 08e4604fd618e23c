/* `farmer up`: starting farms on hosts, and listing them. */
#ifndef FARMER_SSH_UP_H
#define FARMER_SSH_UP_H

#include "farmer/ssh/host.h"

/* What is NULL or false stays, for each host, as its last `up` had it. */
struct up_request {
    const char *const *names; /* Ends with NULL. */
    const char *list;
    const char *key_file;
    const char *python;
    bool tunnel;
    char *const *flags; /* Of `farm serve`. Ends with NULL. */
};

/* Fills `hosts`, whose results say how each one fared. It fails only before it has touched any. */
FARM_MUST_CHECK enum farm_status up_run(const struct up_request *request, struct hosts *hosts,
                                        struct farm_error *err);

#endif
