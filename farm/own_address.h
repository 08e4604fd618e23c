/* The address at which other hosts can reach a socket of ours. */
#ifndef FARM_OWN_ADDRESS_H
#define FARM_OWN_ADDRESS_H

#include <sys/socket.h>

#include "common/config/address.h"

bool sockaddr_is_loopback(const struct sockaddr *address);
bool own_address_is_loopback(int fd);
uint16_t own_address_port(int fd);
/* The address that the socket is bound to. For a wildcard, it is one of this host's: the one that
 * its name stands for, or else that of its default route, or else any. False if only this host can
 * reach it. It may wait for the resolver. */
bool own_address_find(int fd, struct address *out);

#endif
