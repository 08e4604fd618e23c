/* Large results that skip both sockets. A trainer shares a file in memory, the arena, with the
 * workers of its private farm. It wraps an item's argument to name a place there; the worker writes
 * the payload in that place, and answers with its size alone. The farm forwards both unread.
 *
 * The trainer chooses the place because only it knows which results it still needs. A worker may
 * always answer in the ordinary way instead. */
#ifndef COMMON_PROTOCOL_ARENA_REF_H
#define COMMON_PROTOCOL_ARENA_REF_H

#include "common/base/buffer.h"

struct arena_ref {
    uint64_t offset; /* In the arena. */
    uint64_t size;
};

/* `rest` is the item's own argument, or empty in an answer. */
void arena_ref_pack(struct buffer *out, struct arena_ref place, struct span rest);
/* False, with nothing changed, if `value` is anything else. */
bool arena_ref_read(struct span value, struct arena_ref *place, struct span *rest);

#endif
