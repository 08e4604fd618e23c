/* How a farm stands just now, for `status` and the metrics alike. */
#ifndef FARM_ADMIN_SUMMARY_H
#define FARM_ADMIN_SUMMARY_H

#include "farm/loop/context.h"
#include "farm/telemetry/meter.h"

struct env_survey {
    size_t leased;
    struct reading reading;
};

struct survey {
    double uptime;
    struct pool_counts slots;
    size_t waiting, workers;
    uint64_t memory;
    struct reading reading;
    struct env_survey envs[]; /* As the sources. */
};

/* The caller frees it. Sources whose files have changed begin to load again. */
struct survey *survey_take(struct server *server);
const char *survey_state(const struct server *server);

#endif
