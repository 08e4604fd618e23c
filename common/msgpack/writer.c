#include "common/msgpack/writer.h"

#include <endian.h>

#include "common/base/error.h"
#include "common/msgpack/reader.h"

/* Headers with a 32-bit length, which can be filled in afterwards. */
#define ARRAY32 0xdd
#define MAP32 0xdf
#define MAP32_HEADER_SIZE 5
#define EXT32 0xc9
#define EXT32_HEADER_SIZE 6

static void fill_length(struct buffer *out, size_t mark, size_t length)
{
    uint32_t bits = htobe32((uint32_t)length);
    if (!out->failed && pack_fits(out, length))
        memcpy(out->data + mark + 1, &bits, sizeof bits);
}

size_t pack_array_open(struct buffer *out)
{
    const uint8_t header[5] = {ARRAY32};
    size_t mark = out->size;
    buffer_append(out, header, sizeof header);
    return mark;
}

void pack_array_close(struct buffer *out, size_t mark, size_t count)
{
    fill_length(out, mark, count);
}

size_t pack_map_open(struct buffer *out)
{
    const uint8_t header[MAP32_HEADER_SIZE] = {MAP32};
    size_t mark = out->size;
    buffer_append(out, header, sizeof header);
    return mark;
}

void pack_map_close(struct buffer *out, size_t mark)
{
    if (out->failed)
        return;

    size_t start = mark + MAP32_HEADER_SIZE;
    struct reader reader = reader_of((struct span){out->data + start, out->size - start});
    size_t pairs = 0;
    for (; reader_left(&reader); pairs++) {
        read_value(&reader);
        read_value(&reader);
    }
    INVARIANT(!reader.failed);
    fill_length(out, mark, pairs);
}

size_t pack_ext_open(struct buffer *out, int8_t type)
{
    const uint8_t header[EXT32_HEADER_SIZE] = {EXT32, 0, 0, 0, 0, (uint8_t)type};
    size_t mark = out->size;
    buffer_append(out, header, sizeof header);
    return mark;
}

void pack_ext_close(struct buffer *out, size_t mark)
{
    fill_length(out, mark, out->size - mark - EXT32_HEADER_SIZE);
}

void pack_field_uint(struct buffer *out, const char *key, uint64_t number)
{
    pack_text(out, key);
    pack_uint(out, number);
}

void pack_field_real(struct buffer *out, const char *key, double number)
{
    pack_text(out, key);
    pack_real(out, number);
}

void pack_field_bool(struct buffer *out, const char *key, bool truth)
{
    pack_text(out, key);
    pack_bool(out, truth);
}

void pack_field_text(struct buffer *out, const char *key, const char *text)
{
    pack_text(out, key);
    pack_text(out, text);
}

void pack_field_raw(struct buffer *out, const char *key, struct span value)
{
    pack_text(out, key);
    pack_raw(out, value);
}
