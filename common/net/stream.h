/* Whole messages over a socket: TCP, TLS or Unix. On a non-blocking socket nothing blocks, and a
 * partial read or write is carried on by the next call. The caller owns the descriptor. */
#ifndef COMMON_NET_STREAM_H
#define COMMON_NET_STREAM_H

#include "common/msgpack/scanner.h"
#include "common/net/descriptor_passing.h"
#include "common/net/tls.h"

struct stream {
    int fd;
    struct tls *tls;                   /* Owned, or NULL. */
    struct passed_descriptors *passed; /* Takes descriptors that come with the bytes. Or NULL. */
    size_t max_message;
    uint64_t moved; /* Bytes in both directions: it tells a slow peer from a silent one. */
    uint64_t moved_at_trim;

    struct buffer in;
    size_t taken;            /* The part of `in` that has been handed out as messages. */
    bool last_read_was_full; /* The last read filled all the room that it had. */
    struct scanner scanner;

    struct buffer out; /* Append whole messages here, then flush. */
    size_t sent;
};

void stream_init(struct stream *stream, int fd, size_t max_message);
void stream_free(struct stream *stream);

/* Reads what has arrived, up to a fair share. FARM_ELOST if the peer has closed. Messages handed
 * out before are no longer valid. */
FARM_MUST_CHECK enum farm_status stream_fill(struct stream *stream, struct farm_error *err);
/* The next whole message, valid until the next call, or an empty span. After a failure the stream
 * is beyond use. */
FARM_MUST_CHECK enum farm_status stream_next(struct stream *stream, struct span *message,
                                             struct farm_error *err);
/* Writes as much as the socket takes. */
FARM_MUST_CHECK enum farm_status stream_flush(struct stream *stream, struct farm_error *err);
/* Bytes that are to be sent as if they were in `out` at offset `at`, without being copied there. */
struct stream_segment {
    size_t at;
    struct span bytes;
};
#define STREAM_MAX_SEGMENTS 64
/* Writes `out` with the segments in their places, as far as the socket takes it now, and copies the
 * rest into `out`. The segments must be in order, and the stream must not use TLS. A failure shows
 * at the next flush. */
void stream_send_segments(struct stream *stream, const struct stream_segment *segments,
                          size_t count);
/* True if stream_flush() must be called again when the socket is writable. */
bool stream_wants_write(const struct stream *stream);
/* Call it now and then. Gives back large buffers that were hardly used since the last call. */
void stream_trim(struct stream *stream);

static inline size_t stream_unsent(const struct stream *stream)
{
    return stream->out.size - stream->sent;
}

static inline size_t stream_unread(const struct stream *stream)
{
    return stream->in.size - stream->taken;
}

#endif
