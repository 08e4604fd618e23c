#include "farm/rpc/reply.h"

#include "common/msgpack/writer.h"
#include "common/protocol/compression.h"

#define MIN_UNCOPIED_PAYLOAD ((size_t)16 << 10)

struct buffer *reply_begin(struct reply *reply, struct connection *connection, uint32_t id)
{
    reply->connection = connection;
    reply->decided = reply->compresses = false;
    reply->saved = reply->spent_us = reply->segment_count = 0;
    rpc_pack_success(&connection->stream.out, id);
    return &connection->stream.out;
}

static void decide(struct reply *reply)
{
    struct compression_policy *policy = &reply->connection->compression;
    mono_ms now = clock_now();

    if (compression_policy_wants_link_rate(policy))
        compression_policy_note_link_rate(policy,
                                          socket_delivery_rate(reply->connection->stream.fd), now);
    reply->compresses = compression_policy_pays(policy, now);
    reply->decided = true;
}

static void add_compressed(struct reply *reply, struct span payload)
{
    struct buffer *out = &reply->connection->stream.out;
    size_t plain_end = out->size + payload.size;
    uint64_t began = clock_us();

    compression_pack(out, payload);
    reply->spent_us += clock_us() - began;
    reply->saved += plain_end - size_min(plain_end, out->size);
}

void reply_add(struct reply *reply, struct span payload)
{
    struct connection *connection = reply->connection;
    struct buffer *out = &connection->stream.out;

    if (connection->may_compress && payload.size >= MIN_PAYLOAD_TO_COMPRESS &&
        payload.size <= MAX_PAYLOAD_TO_COMPRESS) {
        if (!reply->decided)
            decide(reply);
        if (reply->compresses) {
            add_compressed(reply, payload);
            return;
        }
        compression_policy_note_plain(&connection->compression, payload.size);
    }
    if (payload.size >= MIN_UNCOPIED_PAYLOAD && reply->segment_count < STREAM_MAX_SEGMENTS &&
        !connection->stream.tls)
        reply->segments[reply->segment_count++] = (struct stream_segment){out->size, payload};
    else
        pack_raw(out, payload);
}

void reply_end(struct reply *reply)
{
    struct connection *connection = reply->connection;

    if (reply->compresses)
        compression_policy_note_compressed(&connection->compression, reply->saved,
                                           (double)reply->spent_us / 1e6, clock_now());
    if (reply->segment_count)
        stream_send_segments(&connection->stream, reply->segments, reply->segment_count);
}
