/* How a farm stands just now, for `status` and the metrics alike. */
#ifndef FARM_ADMIN_SUMMARY_H
#define FARM_ADMIN_SUMMARY_H

#include "farm/loop/context.h"
#include "farm/telemetry/meter.h"

struct env_summary {
    size_t leased;
    struct reading reading;
};

struct summary {
    double uptime;
    struct pool_counts slots;
    size_t waiting, workers;
    uint64_t memory;
    struct reading reading;
    struct env_summary envs[]; /* One for each source, in their order. */
};

/* The caller frees the summary. As a side effect, sources whose files have changed begin to load
 * again. */
struct summary *summary_take(struct server *server);
const char *summary_state(const struct server *server);

#endif
