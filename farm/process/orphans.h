/* What a worker leaves running when its guardian is killed. The farm, a subreaper, adopts it. */
#ifndef FARM_PROCESS_ORPHANS_H
#define FARM_PROCESS_ORPHANS_H

#include "farm/loop/context.h"

/* When orphans may turn up. All zeroes means that none is expected. */
struct orphans {
    mono_ms born_after;
    mono_ms expected_until;
};

/* A worker that started at `started_at` has lost its guardian. */
void orphans_expect(struct orphans *orphans, mono_ms started_at, mono_ms now);
/* Kills the orphans that the farm has adopted so far. Call it repeatedly, since killing one orphans
 * its children in turn. */
void orphans_sweep(const struct orphans *orphans, const struct server *server, mono_ms now);

#endif
