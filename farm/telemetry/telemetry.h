/* The logs, trace and statistics that a farm records. docs/admin-protocol.md says how they are
 * served. */
#ifndef FARM_TELEMETRY_TELEMETRY_H
#define FARM_TELEMETRY_TELEMETRY_H

#include "farm/telemetry/logbook.h"
#include "farm/telemetry/trace.h"

struct telemetry {
    uint64_t began_us;
    uint64_t last_lease, last_origin; /* The last serial numbers that were given out. */
    struct logbook logs, errors;
    struct trace trace;
    /* Every struct worker_stats, the one whose memory was measured longest ago first. */
    struct list workers;
    mono_ms measured_at;
};

void telemetry_init(struct telemetry *telemetry);
void telemetry_free(struct telemetry *telemetry);

/* Keeps who a holder says it is. `peer` stands in for a host that it does not name. */
void telemetry_note_holder(struct holder *holder, struct span greeting, const char *peer);
/* Numbers leases that have just been made. */
void telemetry_note_leases(struct telemetry *telemetry, struct lease *const *leases, size_t count,
                           mono_ms now);

#endif
