/* Carries out what the core decides for its workers, and tells it what they do. */
#ifndef FARM_PROCESS_SUPERVISOR_H
#define FARM_PROCESS_SUPERVISOR_H

#include "farm/process/env_source.h"

struct supervisor *supervisor_new(struct server *server);
void supervisor_free(struct supervisor *supervisor);
/* Fills in the effects that concern workers. Their context is the server. */
void supervisor_provide(struct pool_effects *effects, bool is_private);

/* Writes the items that are queued for workers, and frees the workers that are gone. True if it did
 * anything. */
bool supervisor_flush(struct supervisor *supervisor);
void supervisor_sweep(struct supervisor *supervisor);
/* Call this when a template may be able to take requests, or has ended. With `failure`, the workers
 * that wait for it fail. */
void supervisor_template_changed(struct env_template *tmpl, const struct farm_error *failure);
/* Counts every worker as gone, without waiting for its guardian. */
void supervisor_abandon_all(struct supervisor *supervisor);

#endif
