/* Bytes: borrowed (span) and owned (buffer). */
#ifndef COMMON_BASE_BUFFER_H
#define COMMON_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct span {
    const uint8_t *data;
    size_t size;
};

/* All zeroes is an empty buffer. A failed allocation sets `failed` and drops the bytes, so a writer
 * can append freely and check once at the end. */
struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
    bool lent; /* `data` is someone else's. A buffer that outgrows it moves to the heap. */
};

static inline size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline struct span span_of_text(const char *text)
{
    return (struct span){(const uint8_t *)text, strlen(text)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of_text(text));
}

/* Copies as much as fits, and ends it with a NUL. */
void span_copy_text(struct span span, char *out, size_t size);
/* Not cryptographic. Pass one hash as the seed of the next to chain them. */
uint64_t span_hash(struct span span, uint64_t seed);

static inline struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){buffer->data, buffer->size};
}

bool buffer_grow(struct buffer *buffer, size_t extra);

/* Makes room for `extra` more bytes. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    return (buffer->data && extra <= buffer->capacity - buffer->size) || buffer_grow(buffer, extra);
}

/* Adds `size` bytes for the caller to fill. NULL when out of memory. */
static inline uint8_t *buffer_extend(struct buffer *buffer, size_t size)
{
    if (!buffer_reserve(buffer, size))
        return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    uint8_t *room = size ? buffer_extend(buffer, size) : NULL;
    if (room)
        memcpy(room, data, size);
}

/* Empties the buffer and keeps its memory. */
static inline void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

/* `span` must not point into the buffer. */
static inline void buffer_assign(struct buffer *buffer, struct span span)
{
    buffer_clear(buffer);
    buffer_append(buffer, span.data, span.size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The content as a C string, valid until the next change. */
const char *buffer_text(struct buffer *buffer);
void buffer_drop_front(struct buffer *buffer, size_t size);
void buffer_swap(struct buffer *a, struct buffer *b);
/* Leaves an empty buffer that can be used again. */
void buffer_free(struct buffer *buffer);

#endif
