/* The methods of docs/admin-protocol.md. */
#ifndef FARM_ADMIN_METHODS_H
#define FARM_ADMIN_METHODS_H

#include "farm/rpc/methods.h"

/* They end at a NULL name. */
extern const struct method_entry admin_methods[];

#endif
