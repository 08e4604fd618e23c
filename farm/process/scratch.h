/* The scratch folders of a farm's confined workers. The farm names them, each worker makes its own,
 * and the cleaner removes them. */
#ifndef FARM_PROCESS_SCRATCH_H
#define FARM_PROCESS_SCRATCH_H

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/id.h"

struct scratch;

/* Makes the farm's root folder in $TMPDIR, and starts the cleaner. Free `*out` on failure too. */
FARM_MUST_CHECK enum farm_status scratch_open(struct scratch **out, struct farm_error *err);
/* Has everything removed, and waits a short while for that. Accepts NULL. */
void scratch_free(struct scratch *scratch);

const char *scratch_root(const struct scratch *scratch);
/* Chooses a name that cannot be guessed, and appends its path. */
void scratch_choose(const struct scratch *scratch, struct id *name, struct buffer *path);
/* Has that folder removed. It never blocks. */
void scratch_remove(struct scratch *scratch, const struct id *name);
/* Sends the cleaner what it had no room for, and replaces a cleaner that was killed. */
void scratch_sweep(struct scratch *scratch);

#endif
