#include "farm/rpc/reply.h"

#include "common/msgpack/writer.h"
#include "common/protocol/compression.h"

#define LEAST_LOAN ((size_t)16 << 10)

struct buffer *reply_begin(struct reply *reply, struct connection *connection, uint32_t id)
{
    reply->connection = connection;
    reply->decided = reply->compresses = false;
    reply->saved = reply->spent_us = reply->loan_count = 0;
    rpc_pack_success(&connection->stream.out, id);
    return &connection->stream.out;
}

static void decide(struct reply *reply)
{
    struct thrift *thrift = &reply->connection->thrift;
    mono_ms now = clock_now();

    if (thrift_wants_link_rate(thrift))
        thrift_note_link_rate(thrift, thrift_delivery_rate(reply->connection->stream.fd), now);
    reply->compresses = thrift_advises(thrift, now);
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

    if (connection->may_compress && payload.size >= THRIFT_LEAST_PAYLOAD &&
        payload.size <= THRIFT_MOST_PAYLOAD) {
        if (!reply->decided)
            decide(reply);
        if (reply->compresses) {
            add_compressed(reply, payload);
            return;
        }
        thrift_note_plain(&connection->thrift, payload.size);
    }
    if (payload.size >= LEAST_LOAN && reply->loan_count < STREAM_MOST_LOANS &&
        !connection->stream.tls)
        reply->loans[reply->loan_count++] = (struct stream_loan){out->size, payload};
    else
        pack_raw(out, payload);
}

void reply_end(struct reply *reply)
{
    struct connection *connection = reply->connection;

    if (reply->compresses)
        thrift_note_compressed(&connection->thrift, reply->saved, (double)reply->spent_us / 1e6,
                               clock_now());
    if (reply->loan_count)
        stream_send_loans(&connection->stream, reply->loans, reply->loan_count);
}
