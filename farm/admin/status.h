/* The results of `status` and `leases`. */
#ifndef FARM_ADMIN_STATUS_H
#define FARM_ADMIN_STATUS_H

#include "farm/loop/context.h"

void status_pack(struct buffer *out, struct server *server, const struct account *viewer);
void status_pack_leases(struct buffer *out, struct server *server, const struct account *viewer);

#endif
