/* /metrics, in Prometheus's text format, and /healthz. Labels come from the operator's settings and
 * never from a peer, so the number of series is fixed. */
#ifndef FARM_ADMIN_METRICS_H
#define FARM_ADMIN_METRICS_H

#include "farm/loop/context.h"

/* Sets `server->metrics`, if the operator has asked for them. */
FARM_MUST_CHECK enum farm_status metrics_open(struct server *server, struct farm_error *err);

#endif
