/* The methods of docs/admin-protocol.md. */
#ifndef FARM_ADMIN_METHODS_H
#define FARM_ADMIN_METHODS_H

#include "farm/rpc/methods.h"

method admin_status, admin_leases, admin_logs, admin_errors, admin_trace, admin_restart;

#endif
