#include "common/net/stream.h"

#include <errno.h>
#include <sys/socket.h>

#define LEAST_ROOM ((size_t)8 << 10)
/* What one call moves before other peers get their turn. */
#define FAIR_SHARE ((size_t)2 << 20)
#define IDLE_CAPACITY ((size_t)64 << 10)
#define LEAST_USE 64 /* A larger buffer is kept while one part in this many is used. */

void stream_init(struct stream *stream, int fd, size_t max_message)
{
    *stream = (struct stream){.fd = fd, .max_message = max_message};
}

void stream_free(struct stream *stream)
{
    tls_free(stream->tls);
    buffer_free(&stream->in);
    buffer_free(&stream->out);
    stream_init(stream, -1, 0);
}

static enum farm_status settle(ssize_t result, size_t *done, struct farm_error *err)
{
    *done = result > 0 ? (size_t)result : 0;
    if (result >= 0 || errno == EAGAIN || errno == EINTR)
        return FARM_OK;
    return farm_fail(err, FARM_ELOST, "the connection broke (%s)", error_text(errno));
}

static enum farm_status read_some(struct stream *stream, void *data, size_t size, size_t *done,
                                  struct farm_error *err)
{
    if (stream->tls)
        return tls_read(stream->tls, data, size, done, err);
    ssize_t got = stream->passed ? descriptors_receive(stream->fd, data, size, stream->passed)
                                 : recv(stream->fd, data, size, 0);
    enum farm_status status = settle(got, done, err);
    return got == 0 ? farm_fail(err, FARM_ELOST, "the connection was closed") : status;
}

static enum farm_status write_some(struct stream *stream, const void *data, size_t size,
                                   size_t *done, struct farm_error *err)
{
    if (stream->tls)
        return tls_write(stream->tls, data, size, done, err);
    return settle(send(stream->fd, data, size, MSG_NOSIGNAL), done, err);
}

enum farm_status stream_fill(struct stream *stream, struct farm_error *err)
{
    struct buffer *in = &stream->in;
    size_t got;

    buffer_drop_front(in, stream->taken);
    stream->taken = 0;
    /* If the last read had no room to spare, a larger buffer will save calls. */
    if (stream->last_read_was_full && in->capacity < size_min(FAIR_SHARE, stream->max_message))
        buffer_grow(in, 1);
    if (!buffer_reserve(in, LEAST_ROOM))
        return farm_out_of_memory(err);

    size_t room = size_min(in->capacity - in->size, FAIR_SHARE);
    enum farm_status status = read_some(stream, in->data + in->size, room, &got, err);
    if (status != FARM_OK)
        return status;
    in->size += got;
    stream->moved += got;
    stream->last_read_was_full = got == room;
    return FARM_OK;
}

static enum farm_status scan(struct stream *stream, struct span *message, struct farm_error *err)
{
    *message = (struct span){NULL, 0};
    if (!stream_unread(stream))
        return FARM_OK;

    struct span unread = {stream->in.data + stream->taken, stream_unread(stream)};
    message->data = unread.data;
    enum farm_status status =
        scanner_scan(&stream->scanner, unread, stream->max_message, &message->size, err);
    stream->taken += message->size;
    return status;
}

enum farm_status stream_next(struct stream *stream, struct span *message, struct farm_error *err)
{
    enum farm_status status = scan(stream, message, err);

    /* What TLS has read ahead raises no event, so it is fetched until a read runs short. */
    while (status == FARM_OK && !message->size && stream->tls && stream->last_read_was_full) {
        status = stream_fill(stream, err);
        if (status == FARM_OK)
            status = scan(stream, message, err);
    }
    return status;
}

enum farm_status stream_flush(struct stream *stream, struct farm_error *err)
{
    struct buffer *out = &stream->out;
    size_t done;

    if (out->failed)
        return farm_out_of_memory(err);
    if (!stream_unsent(stream) && !stream_wants_write(stream))
        return FARM_OK;

    const void *unsent = out->data ? out->data + stream->sent : NULL;
    enum farm_status status = write_some(stream, unsent, stream_unsent(stream), &done, err);
    if (status != FARM_OK)
        return status;
    stream->sent += done;
    stream->moved += done;
    if (stream->sent >= stream_unsent(stream)) {
        buffer_drop_front(out, stream->sent);
        stream->sent = 0;
    }
    return FARM_OK;
}

void stream_send_segments(struct stream *stream, const struct stream_segment *segments,
                          size_t count)
{
    struct iovec pieces[2 * STREAM_MAX_SEGMENTS + 1];
    struct buffer *out = &stream->out;
    struct buffer rest = {0};
    size_t used = 0;

    INVARIANT(count <= STREAM_MAX_SEGMENTS);
    for (size_t i = 0, at = stream->sent; i <= count; i++) {
        size_t end = i < count ? segments[i].at : out->size;
        pieces[used++] = (struct iovec){out->data + at, end - at};
        if (i < count)
            pieces[used++] = (struct iovec){(void *)segments[i].bytes.data, segments[i].bytes.size};
        at = end;
    }
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = used};
    ssize_t sent = out->failed ? 0 : sendmsg(stream->fd, &message, MSG_NOSIGNAL);
    size_t skip = sent > 0 ? (size_t)sent : 0;

    stream->moved += skip;
    for (size_t i = 0; i < used; i++) {
        size_t gone = size_min(skip, pieces[i].iov_len);
        buffer_append(&rest, (char *)pieces[i].iov_base + gone, pieces[i].iov_len - gone);
        skip -= gone;
    }
    rest.failed |= out->failed;
    out->size = stream->sent = 0;
    if (rest.size || rest.failed)
        buffer_swap(out, &rest);
    buffer_free(&rest);
}

bool stream_wants_write(const struct stream *stream)
{
    if (stream->tls && !tls_proven_key(stream->tls))
        return tls_wants_write(stream->tls);
    return stream_unsent(stream) || (stream->tls && tls_wants_write(stream->tls));
}

static bool is_oversized(const struct buffer *buffer, uint64_t used)
{
    return buffer->capacity > IDLE_CAPACITY && used < buffer->capacity / LEAST_USE;
}

static void shrink_input(struct stream *stream)
{
    struct buffer unread = {0};

    buffer_append(&unread, stream->in.data + stream->taken, stream_unread(stream));
    if (!unread.failed) {
        buffer_swap(&stream->in, &unread);
        stream->taken = 0;
    }
    buffer_free(&unread);
}

void stream_trim(struct stream *stream)
{
    uint64_t moved = stream->moved - stream->moved_at_trim;

    stream->moved_at_trim = stream->moved;
    if (is_oversized(&stream->in, moved + stream_unread(stream)))
        shrink_input(stream);
    if (!stream->out.size && is_oversized(&stream->out, moved))
        buffer_free(&stream->out);
}
