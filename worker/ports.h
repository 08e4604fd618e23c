/* Blocks of ports that are unique on the host, whichever farm an env belongs to. */
#ifndef WORKER_PORTS_H
#define WORKER_PORTS_H

#include "common/base/error.h"

/* All zeroes is no claim. */
struct port_claim {
    uint16_t first;
    int fd;
};

/* Does nothing if there is a claim already. `hint` says where to start looking. */
FARM_MUST_CHECK enum farm_status ports_claim(struct port_claim *claim, size_t hint,
                                             struct farm_error *err);
void ports_give_back(struct port_claim *claim);

#endif
