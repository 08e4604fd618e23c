/* Writing MessagePack to a buffer, through msgpack-c. Check `failed` on the buffer at the end. */
#ifndef COMMON_MSGPACK_WRITER_H
#define COMMON_MSGPACK_WRITER_H

#include <msgpack.h>

#include "common/base/buffer.h"

static inline int pack_write(void *buffer, const char *data, size_t size)
{
    buffer_append(buffer, data, size);
    return 0;
}

#define PACKER(buffer) (&(msgpack_packer){.data = (buffer), .callback = pack_write})

static inline void pack_nil(struct buffer *out)
{
    msgpack_pack_nil(PACKER(out));
}

static inline void pack_bool(struct buffer *out, bool truth)
{
    if (truth)
        msgpack_pack_true(PACKER(out));
    else
        msgpack_pack_false(PACKER(out));
}

static inline void pack_uint(struct buffer *out, uint64_t number)
{
    msgpack_pack_uint64(PACKER(out), number);
}

static inline void pack_int(struct buffer *out, int64_t number)
{
    msgpack_pack_int64(PACKER(out), number);
}

static inline void pack_real(struct buffer *out, double number)
{
    msgpack_pack_double(PACKER(out), number);
}

static inline void pack_array(struct buffer *out, size_t count)
{
    msgpack_pack_array(PACKER(out), count);
}

static inline void pack_map(struct buffer *out, size_t pairs)
{
    msgpack_pack_map(PACKER(out), pairs);
}

/* msgpack-c would cut a longer length short without a word. */
static inline bool pack_fits(struct buffer *out, size_t size)
{
    out->failed |= size > UINT32_MAX;
    return size <= UINT32_MAX;
}

static inline void pack_str(struct buffer *out, struct span text)
{
    if (!pack_fits(out, text.size))
        return;
    msgpack_pack_str(PACKER(out), text.size);
    buffer_append(out, text.data, text.size);
}

static inline void pack_text(struct buffer *out, const char *text)
{
    pack_str(out, span_of_text(text));
}

/* The caller appends the `size` bytes. */
static inline void pack_bin_header(struct buffer *out, size_t size)
{
    if (pack_fits(out, size))
        msgpack_pack_bin(PACKER(out), size);
}

static inline void pack_bin(struct buffer *out, const void *data, size_t size)
{
    pack_bin_header(out, size);
    buffer_append(out, data, size);
}

/* The caller appends the `size` bytes. */
static inline void pack_ext_header(struct buffer *out, int8_t type, size_t size)
{
    if (pack_fits(out, size))
        msgpack_pack_ext(PACKER(out), size, type);
}

/* A value that is packed already. An absent one becomes nil. */
static inline void pack_raw(struct buffer *out, struct span value)
{
    if (value.size)
        buffer_append(out, value.data, value.size);
    else
        pack_nil(out);
}

/* For an array whose count, or an ext whose size, is known only afterwards: open it, keep the mark,
 * append the content and close it. */
size_t pack_array_open(struct buffer *out);
void pack_array_close(struct buffer *out, size_t mark, size_t count);
size_t pack_ext_open(struct buffer *out, int8_t type);
void pack_ext_close(struct buffer *out, size_t mark);
/* The same for a map. Closing it counts the pairs that were appended since it was opened, by
 * reading them through, so on a path that every step takes use pack_map(). */
size_t pack_map_open(struct buffer *out);
void pack_map_close(struct buffer *out, size_t mark);

/* A key and its value, inside a map. */
void pack_field_uint(struct buffer *out, const char *key, uint64_t number);
void pack_field_real(struct buffer *out, const char *key, double number);
void pack_field_bool(struct buffer *out, const char *key, bool truth);
void pack_field_text(struct buffer *out, const char *key, const char *text);
void pack_field_raw(struct buffer *out, const char *key, struct span value);

#endif
