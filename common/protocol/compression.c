#include "common/protocol/compression.h"

#include <lz4.h>

#include "common/msgpack/typed_value.h"
#include "common/msgpack/writer.h"

#define HEADERS_SIZE 16

void compression_pack(struct buffer *out, struct span payload)
{
    uint32_t size = (uint32_t)payload.size;
    size_t mark = pack_ext_open(out, EXT_LZ4);
    int written = 0;

    buffer_append(out, &size, sizeof size);
    if (payload.size > HEADERS_SIZE && payload.size <= LZ4_MAX_INPUT_SIZE &&
        buffer_reserve(out, payload.size))
        written = LZ4_compress_default((const char *)payload.data, (char *)out->data + out->size,
                                       (int)size, (int)size - HEADERS_SIZE);
    if (written > 0) {
        out->size += (size_t)written;
        pack_ext_close(out, mark);
    } else {
        out->size = mark;
        pack_raw(out, payload);
    }
}

bool compression_unpack(struct span *payload, size_t limit, struct buffer *room)
{
    struct span content;
    uint32_t size;

    if (!value_as_long_ext(*payload, EXT_LZ4, &content))
        return true;
    if (content.size < sizeof size || content.size > LZ4_MAX_INPUT_SIZE)
        return false;
    memcpy(&size, content.data, sizeof size);
    buffer_clear(room);
    if (size > size_min(limit, LZ4_MAX_INPUT_SIZE) || !buffer_extend(room, size) ||
        LZ4_decompress_safe((const char *)content.data + sizeof size, (char *)room->data,
                            (int)(content.size - sizeof size), (int)size) != (int)size)
        return false;

    /* Those who keep a payload rely on its being exactly one value. */
    struct reader reader = reader_of(buffer_span(room));
    *payload = read_value(&reader);
    return size && payload->size == size;
}
