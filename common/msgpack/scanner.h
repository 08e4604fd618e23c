/* Finds where a message ends, as its bytes arrive, and refuses it as soon as a header shows that it
 * would pass a limit. MessagePack-RPC has no framing of its own. */
#ifndef COMMON_MSGPACK_SCANNER_H
#define COMMON_MSGPACK_SCANNER_H

#include "common/base/error.h"
#include "common/msgpack/reader.h"

#define MAX_ELEMENTS ((size_t)16 << 20)
#define MAX_DEPTH 64
/* The first byte that a TLS client sends. It begins no message, so the two can be told apart. */
#define TLS_FIRST_BYTE 0x16

/* All zeroes is a scanner at the start of a message. */
struct scanner {
    size_t offset;   /* Bytes that have been accepted. */
    size_t elements; /* Declared so far. */
    size_t depth;
    uint32_t left[MAX_DEPTH]; /* Values that each open container still lacks. */
};

/* `input` starts with the message, and has only grown since the last call. Sets `*size` to the
 * message's length and starts afresh, or to 0 if it is not all there. Every message is an array. */
FARM_MUST_CHECK enum farm_status scanner_scan(struct scanner *scanner, struct span input,
                                              size_t max_size, size_t *size,
                                              struct farm_error *err);

#endif
