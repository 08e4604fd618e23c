/* Payloads compressed with LZ4: an EXT_LZ4 that holds the original size (4 bytes) and one block. */
#ifndef COMMON_PROTOCOL_COMPRESSION_H
#define COMMON_PROTOCOL_COMPRESSION_H

#include "common/base/buffer.h"

/* Appends the payload compressed, or as it is if that would not be smaller. */
void compression_pack(struct buffer *out, struct span payload);
/* If `*payload` is compressed, expands it into `room` and points it there. False if it is
 * malformed, or would pass `limit` bytes. */
bool compression_unpack(struct span *payload, size_t limit, struct buffer *room);

#endif
