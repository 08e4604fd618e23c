/* How an env takes a user's snapshot, and how it is loaded with one.
 *
 * A snapshot is always loaded into an instance that has done nothing, so that the result does not
 * depend on what the env did before. An instance that has been used is set aside until the new one
 * has been verified, and comes back if it is not. */
#ifndef FARMER_CORE_LOADING_H
#define FARMER_CORE_LOADING_H

#include "farmer/core/recovery.h"
#include "farmer/core/stored_snapshot.h"

/* Appends the snapshot of an idle env. FARM_EINVAL or FARM_ELIMIT, with the reason, if it has none.
 */
FARM_MUST_CHECK enum farm_status env_snapshot(const struct env *env,
                                              const struct snapshot_origin *origin,
                                              struct buffer *out, struct farm_error *err);
/* Reads the argument of OP_RESTORE, which is [the snapshot's bytes, a seed or nil], and checks that
 * an env with this policy can take it. */
FARM_MUST_CHECK enum farm_status
env_read_snapshot(const struct env *env, struct stored_snapshot *out, struct farm_error *err);

/* ---- For env.c, while the operation is OP_RESTORE ---- */

void loading_begin(struct env *env);
void loading_pack_item(struct env *env);
/* Takes the result of ENV_LOADING. On FARM_OK the env is where the snapshot was taken. */
FARM_MUST_CHECK enum farm_status loading_complete(struct env *env, struct span payload, mono_ms now,
                                                  struct farm_error *err);
/* Leaves the env as it was before the operation, or as near to that as can be. */
void loading_abandon(struct env *env);

#endif
