/* Writing the payloads of a reply, which can be large. They are compressed where that pays, and
 * otherwise sent without being copied. */
#ifndef FARM_RPC_REPLY_H
#define FARM_RPC_REPLY_H

#include "farm/rpc/connection.h"

struct reply {
    struct connection *connection;
    bool decided, compresses;
    size_t saved;
    uint64_t spent_us;
    size_t segment_count;
    struct stream_segment segments[STREAM_MAX_SEGMENTS];
};

/* Starts a successful reply. Append the rest to the buffer that it returns, and payloads by
 * reply_add(). They must stay where they are until reply_end(). */
struct buffer *reply_begin(struct reply *reply, struct connection *connection, uint32_t id);
void reply_add(struct reply *reply, struct span payload);
void reply_end(struct reply *reply);

#endif
