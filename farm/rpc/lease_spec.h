/* Turning the options of an acquire or a commit into the core's struct lease_spec. */
#ifndef FARM_RPC_LEASE_SPEC_H
#define FARM_RPC_LEASE_SPEC_H

#include "farm/config/config.h"
#include "farm/core/pool.h"

/* FARM_ENOENV, with what the farm does offer, if it has no env of that name. */
FARM_MUST_CHECK enum farm_status lease_spec_find_source(const struct config *config,
                                                        struct span name, size_t *source,
                                                        struct farm_error *err);
/* `options` is a map or nil. A holder's limits can tighten the operator's, but never loosen them.
 * The spec points into `options` and into `reuse_key`, which the caller frees. */
FARM_MUST_CHECK enum farm_status lease_spec_read(const struct config *config, size_t source,
                                                 size_t count, struct span options,
                                                 struct lease_spec *spec, struct buffer *reuse_key,
                                                 struct farm_error *err);

#endif
