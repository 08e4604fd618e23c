/* `farmer down`: stopping the farms that `up` started, and taking them off the lists. */
#ifndef FARMER_SSH_DOWN_H
#define FARMER_SSH_DOWN_H

#include "farmer/ssh/host.h"

struct down_request {
    const char *const *names; /* Ends with NULL. None means all that `up` has put in the list. */
    const char *list;
    bool force; /* Stop without draining, and forget a host that cannot be reached. */
};

/* Fills `hosts`, whose results say how each one fared. It fails only before it has touched any. */
FARM_MUST_CHECK enum farm_status down_run(const struct down_request *request, struct hosts *hosts,
                                          struct farm_error *err);

/* Waits until the host's farm has ended, if it has one. */
FARM_MUST_CHECK enum farm_status down_stop_farm(struct host *host, bool at_once,
                                                struct farm_error *err);
/* Takes a record's farm off `list`, and off the lists that the record names. */
FARM_MUST_CHECK enum farm_status down_unlist(const json_t *record, const char *list,
                                             struct farm_error *err);

#endif
