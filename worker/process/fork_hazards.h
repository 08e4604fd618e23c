/* Whether a fork of this worker would be an exact and independent copy of its env. A fork keeps
 * only one thread and no children, and shares open files and shared memory with its parent. */
#ifndef WORKER_PROCESS_FORK_HAZARDS_H
#define WORKER_PROCESS_FORK_HAZARDS_H

#include "common/base/error.h"

/* Call this in a template. What it has open is shared by all its workers already, and does not
 * count against them. */
void fork_hazards_note_template(void);
/* FARM_EBUILD, with the first hazard that it finds. `own` are the worker's descriptors, apart from
 * those of worker/descriptors.h. */
FARM_MUST_CHECK enum farm_status fork_hazards_check(const int *own, size_t count,
                                                    struct farm_error *err);

#endif
