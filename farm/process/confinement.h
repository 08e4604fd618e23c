/* The farm's part in --confine: checking the kernel, and telling each worker its rules. The worker
 * applies them: see worker/confine/confine.h. Every function accepts a NULL `confinement`, which is
 * that of a farm that confines nothing. */
#ifndef FARM_PROCESS_CONFINEMENT_H
#define FARM_PROCESS_CONFINEMENT_H

#include "common/base/id.h"
#include "common/protocol/worker_channel.h"
#include "farm/config/config.h"

struct confinement;

/* Fails if the kernel cannot do what `config` asks. Free `*out` on failure too. */
FARM_MUST_CHECK enum farm_status confinement_open(const struct config *config,
                                                  struct confinement **out, struct farm_error *err);
void confinement_free(struct confinement *confinement);
/* Hides the keys of a config that has been read again from the workers that start from now on. */
void confinement_hide_keys(struct confinement *confinement, const struct config *config);
void confinement_sweep(struct confinement *confinement);

/* Fills `request` for a new worker, writes its paths into its outbox, and names its scratch folder.
 * False with errno on failure. */
bool confinement_plan(const struct confinement *confinement, struct progress *progress,
                      struct confinement_request *request, struct id *scratch);
/* The worker that had this scratch folder is gone. The name is empty if it never had one. */
void confinement_release(struct confinement *confinement, const struct id *scratch);

/* In a new template: drops the environment variables that are neither known to be harmless nor
 * allowed. */
void confinement_filter_environment(const struct config *config);

#endif
