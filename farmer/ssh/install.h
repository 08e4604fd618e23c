/* Making this machine's envfarm run on a host. */
#ifndef FARMER_SSH_INSTALL_H
#define FARMER_SSH_INSTALL_H

#include "farmer/ssh/bundle.h"
#include "farmer/ssh/host.h"

/* How to run the copy on the host. */
struct installation {
    char python[PATH_MAX];
    char module_path[2 * PATH_MAX];
    char library_path[PATH_MAX]; /* Empty if the host has all the libraries. */
};

/* Sends the bundle unless the host has it, gets what it depends on, and sees that it runs. */
FARM_MUST_CHECK enum farm_status install_on_host(struct host *host, struct bundle *bundle,
                                                 struct installation *out, struct farm_error *err);

#endif
