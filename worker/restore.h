/* Bringing a new env to where another one was. */
#ifndef WORKER_RESTORE_H
#define WORKER_RESTORE_H

#include "common/protocol/snapshot.h"
#include "worker/hosted_env.h"

/* Loads the snapshot's state, repeats its setters and replays its operations. `*digests` are those
 * of the replay's results. After a failure the env is somewhere on the way, and unfit for use. */
FARM_MUST_CHECK enum farm_status restore_apply(struct worker_context *worker,
                                               struct hosted_env *env,
                                               const struct snapshot *snapshot,
                                               struct digests *digests);
/* Asks the host what the env lacks. Call it after the first reset that follows a restore. */
void restore_take_warning(struct hosted_env *env);

#endif
