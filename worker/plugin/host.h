/* The host for envs written against farm_env.h. */
#ifndef WORKER_PLUGIN_HOST_H
#define WORKER_PLUGIN_HOST_H

#include "farm_env.h"
#include "worker/host.h"

/* `source` is the name of a built-in env or the path of a shared object, which stays loaded. Fields
 * that the plug-in's header did not have yet are zero. */
FARM_MUST_CHECK enum farm_status plugin_load(const char *source, struct farm_env_type *type,
                                             struct farm_error *err);
/* `type` must outlive the host and its envs. */
struct host plugin_host(struct farm_env_type *type);
/* The same, for shards of that env. */
struct host plugin_shard_host(struct farm_env_type *type);
/* NULL unless the source is a built-in env. */
const struct farm_env_type *plugin_built_in(const char *source);

#endif
