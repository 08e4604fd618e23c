/* The socket on which a private farm answers its owner's `farmer status --private`. */
#ifndef FARM_WATCH_SOCKET_H
#define FARM_WATCH_SOCKET_H

#include "farm/config/config.h"

/* Returns it bound, or -1 if the farm is not to be watched or the socket cannot be made. */
int watch_socket_open(const struct config *config);
/* Whether the peer of an accepted connection is the farm's own user. */
bool watch_socket_admits(int fd);

#endif
