/* Bringing a new env to where another was: to the start of an episode, or, by replay, into one. */
#ifndef WORKER_RESTORE_H
#define WORKER_RESTORE_H

#include "worker/hosted_env.h"

/* `argument` is {state, diverge, mid_episode, calls, replay}: see docs/protocol.md. Appends the
 * digest of what the replay gave, or nil without one. */
enum farm_status restore_run(struct worker_context *worker, struct hosted_env *env,
                             struct span argument, struct buffer *out);

#endif
