#include "common/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#define SMALLEST_CAPACITY 64

void span_copy_text(struct span span, char *out, size_t size)
{
    size_t length = span.size < size ? span.size : size - 1;
    if (length)
        memcpy(out, span.data, length);
    out[length] = '\0';
}

uint64_t span_hash(struct span span, uint64_t seed)
{
    return XXH3_64bits_withSeed(span.data, span.size, seed);
}

bool buffer_grow(struct buffer *buffer, size_t extra)
{
    if (extra > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return false;
    }
    size_t capacity = buffer->capacity ? buffer->capacity * 2 : SMALLEST_CAPACITY;
    if (capacity < buffer->size + extra)
        capacity = buffer->size + extra + SMALLEST_CAPACITY;

    uint8_t *data = realloc(buffer->lent ? NULL : buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    if (buffer->lent && buffer->data)
        memcpy(data, buffer->data, buffer->size);
    buffer->lent = false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_append(buffer, text, (size_t)length);
    free(text);
}

const char *buffer_text(struct buffer *buffer)
{
    if (!buffer_reserve(buffer, 1))
        return "(out of memory)";
    buffer->data[buffer->size] = '\0';
    return (const char *)buffer->data;
}

void buffer_drop_front(struct buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->data, buffer->data + size, buffer->size);
}

void buffer_swap(struct buffer *a, struct buffer *b)
{
    struct buffer kept = *a;
    *a = *b;
    *b = kept;
}

void buffer_free(struct buffer *buffer)
{
    if (!buffer->lent)
        free(buffer->data);
    *buffer = (struct buffer){0};
}
