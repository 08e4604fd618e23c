/* An ssh in the background that carries a loopback port of this machine to a farm. It is known by
 * its control socket, so no other process can be taken for it. */
#ifndef FARMER_SSH_TUNNEL_H
#define FARMER_SSH_TUNNEL_H

#include "common/config/address.h"
#include "farmer/ssh/ssh.h"

/* Whether a tunnel could listen on this port now. */
bool tunnel_port_is_free(uint16_t port);
/* Carries `port` to `farm`, an address as the host sees it. `*opened` is false if a tunnel to this
 * host was there already. */
FARM_MUST_CHECK enum farm_status tunnel_open(struct ssh *ssh, uint16_t port,
                                             const struct address *farm, bool *opened,
                                             struct farm_error *err);
/* Ends the tunnel to this host, if there is one, and waits until its socket has gone. */
void tunnel_close(const char *destination);

#endif
