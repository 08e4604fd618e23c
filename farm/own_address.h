/* The address at which other hosts can reach a socket of ours. */
#ifndef FARM_OWN_ADDRESS_H
#define FARM_OWN_ADDRESS_H

#include <sys/socket.h>

#include "common/config/address.h"

bool whereabouts_is_loopback(const struct sockaddr *address);
bool whereabouts_is_on_loopback(int fd);
uint16_t whereabouts_port(int fd);
/* The address that the socket is bound to. For a wildcard, it is one of this host's: the one that
 * its name stands for, or else that of its default route, or else any. False if only this host can
 * reach it. It may wait for the resolver. */
bool whereabouts_find(int fd, struct address *out);

#endif
