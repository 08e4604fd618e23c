/* A farmer with a farm of its own, which nobody else can reach and which ends with this process. */
#ifndef FARMER_NET_PRIVATE_FARM_API_H
#define FARMER_NET_PRIVATE_FARM_API_H

#include "common/base/error.h"

/* How to make a fork of this process into the farm's template. */
struct trainer_fork {
    void (*before)(void);
    void (*after_in_trainer)(void);
    /* Runs in the fork, with all signals blocked, and ends that process. The descriptors are the
     * template's: see common/protocol/worker_channel.h. */
    void (*run_template)(void *context, int channel, int lifeline, int arena, int output);
    void *context;
};

/* The first three are as for farmer_open_private(). At most one of the others is not NULL. */
struct private_command {
    const char *program;
    const char *const *arguments;
    const char *const *environment;
    const int *shared_data; /* The descriptor that --private-shared-data names. */
    const struct trainer_fork *fork;
};

/* Runs `program serve --private ARGUMENTS...` with `environment` (NULL for ours). Both arrays end
 * with NULL. It does not wait for the farm: one that cannot start fails the first acquire at once,
 * with the cause. farmer_close() waits for the envs to close and the farm to end. */
FARM_MUST_CHECK enum farm_status farmer_open_private(const char *program,
                                                     const char *const *arguments,
                                                     const char *const *environment,
                                                     struct farmer **out, struct farm_error *err);
/* The same, with more to hand to the farm. A fork is taken before the farmer has any thread. */
FARM_MUST_CHECK enum farm_status farmer_open_private_with(const struct private_command *command,
                                                          struct farmer **out,
                                                          struct farm_error *err);
/* Makes the farmer_close() that follows kill the private farm's workers without closing their envs.
 */
void farmer_abort_private(struct farmer *farmer);

#endif
