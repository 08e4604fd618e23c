/* A hash of the parts of an info that a deterministic env repeats. docs/protocol.md defines it.
 * Stored snapshots hold these hashes, so the definition must stay the same in later releases. */
#ifndef COMMON_MSGPACK_INFO_DIGEST_H
#define COMMON_MSGPACK_INFO_DIGEST_H

#include "common/base/buffer.h"

/* 0 if the packed map has nothing but what may be a timer or a process's id. */
uint64_t info_digest(struct span info);

#endif
