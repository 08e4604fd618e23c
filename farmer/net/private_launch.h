/* Starts the process of a private farm. */
#ifndef FARMER_NET_PRIVATE_LAUNCH_H
#define FARMER_NET_PRIVATE_LAUNCH_H

#include <sys/types.h>

#include "farmer/net/private_farm_api.h"

/* The farm's ends of the descriptors of common/protocol/private_farm.h. They stay the caller's. */
struct private_descriptors {
    int listener;
    int lifeline;
    int arena;
};

/* Returns 0, or an errno. The farm is a child of this process, in a session of its own. */
int private_launch(const struct private_command *command, struct private_descriptors fds,
                   pid_t *pid);

#endif
