/* Reading MessagePack in place. Nothing here allocates, whatever a header claims, and a value can
 * be taken as its bytes and forwarded without being decoded. */
#ifndef COMMON_MSGPACK_READER_H
#define COMMON_MSGPACK_READER_H

#include "common/base/buffer.h"

enum wire_type {
    WIRE_BAD, /* Cut short, or not MessagePack. */
    WIRE_NIL,
    WIRE_BOOL,
    WIRE_UINT,
    WIRE_NEGATIVE,
    WIRE_FLOAT,
    WIRE_STR,
    WIRE_BIN,
    WIRE_EXT,
    WIRE_ARRAY,
    WIRE_MAP
};

struct wire_token {
    enum wire_type type;
    int8_t ext;
    union {
        bool truth;
        uint64_t natural;
        int64_t negative;
        double real;
        size_t count;      /* Elements of an array, or pairs of a map. */
        struct span bytes; /* Content of a str, bin or ext. */
    };
};

/* Decodes the header at the start of `input` and returns its length: 0 if more bytes are needed, or
 * 1 with WIRE_BAD. `token->bytes` may reach past the input. */
size_t wire_header(struct span input, struct wire_token *token);

/* Bytes that follow the header and belong to the token. */
static inline size_t wire_content_size(const struct wire_token *token)
{
    return token->type >= WIRE_STR && token->type <= WIRE_EXT ? token->bytes.size : 0;
}

/* Values that follow the header and belong to the token. */
static inline size_t wire_children(const struct wire_token *token)
{
    if (token->type == WIRE_MAP)
        return token->count * 2;
    return token->type == WIRE_ARRAY ? token->count : 0;
}

/* The length of the token that each first byte begins, or 0 where that byte does not settle it. */
extern const uint8_t wire_short_lengths[256];

/* As wire_header(), for a caller that only skips: the token's whole length, which may reach past
 * the input, and how many values belong to it. 0 if more bytes are needed, or for WIRE_BAD. */
static inline size_t wire_measure(const uint8_t *at, size_t left, size_t *children)
{
    struct wire_token token;

    *children = 0;
    if (!left)
        return 0;
    uint8_t first = at[0];
    if ((first & 0xe0) == 0x80) {
        *children = (size_t)(first & 0xf) << (first < 0x90);
        return 1;
    }
    if (wire_short_lengths[first])
        return wire_short_lengths[first];
    if ((first == 0xc4 || first == 0xd9) && left > 1)
        return 2 + (size_t)at[1];

    size_t length = wire_header((struct span){at, left}, &token);
    *children = wire_children(&token);
    return token.type == WIRE_BAD ? 0 : length + wire_content_size(&token);
}

/* A cursor. Anything unexpected sets `failed`, after which every read gives zero, so a caller can
 * read a whole structure and check once. No count exceeds the bytes that remain. */
struct reader {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

static inline struct reader reader_of(struct span span)
{
    return (struct reader){span.data, span.size ? span.data + span.size : span.data, false};
}

struct wire_token read_long_token(struct reader *reader);
/* The bytes of one whole value, however deep. */
struct span read_value(struct reader *reader);
/* A token that must be of this type. */
struct wire_token read_expected(struct reader *reader, enum wire_type type);
size_t read_map(struct reader *reader);
/* Takes integers too. */
double read_real(struct reader *reader);
struct span read_long_text(struct reader *reader);

/* Every item of every step passes through the next few, so their usual forms are read in line. */

static inline size_t reader_left(const struct reader *reader)
{
    return reader->failed ? 0 : (size_t)(reader->end - reader->at);
}

/* 0xc1, which begins nothing, at the end. */
static inline uint8_t reader_peek(const struct reader *reader)
{
    return reader_left(reader) ? *reader->at : 0xc1;
}

/* One scalar, or a container's header. */
static inline struct wire_token read_token(struct reader *reader)
{
    const uint8_t *at = reader->at;
    size_t left = reader_left(reader);

    if (left > 1 && at[0] == 0xc4 && at[1] <= left - 2) {
        reader->at += 2 + at[1];
        return (struct wire_token){.type = WIRE_BIN, .bytes = {at + 2, at[1]}};
    }
    if (left > 2 && at[0] == 0xc7 && at[1] <= left - 3) {
        reader->at += 3 + at[1];
        return (struct wire_token){
            .type = WIRE_EXT, .ext = (int8_t)at[2], .bytes = {at + 3, at[1]}};
    }
    return read_long_token(reader);
}

static inline size_t read_array(struct reader *reader)
{
    uint8_t first = reader_peek(reader);
    if ((first & 0xf0) != 0x90 || (first & 0xfU) >= reader_left(reader))
        return read_expected(reader, WIRE_ARRAY).count;
    reader->at++;
    return first & 0xf;
}

static inline uint64_t read_uint(struct reader *reader)
{
    return reader_peek(reader) < 0x80 ? *reader->at++ : read_expected(reader, WIRE_UINT).natural;
}

static inline bool read_bool(struct reader *reader)
{
    if ((reader_peek(reader) | 1) != 0xc3)
        return read_expected(reader, WIRE_BOOL).truth;
    return *reader->at++ & 1;
}

/* Takes str or bin. */
static inline struct span read_text(struct reader *reader)
{
    uint8_t first = reader_peek(reader);
    size_t size = first & 0x1f;
    if ((first & 0xe0) != 0xa0 || size >= reader_left(reader))
        return read_long_text(reader);
    reader->at += 1 + size;
    return (struct span){reader->at - size, size};
}

/* The rest look at one value. An empty span stands for a value that is absent. */

enum wire_type wire_type_of(struct span value);
/* Nil or absent. */
bool wire_is_nil(struct span value);
/* The value, or a packed nil if it is absent. */
struct span wire_or_nil(struct span value);
/* The value under a text key. Absent if `map` is no map or lacks it. */
struct span wire_get(struct span map, const char *key);
/* The element at `index`. Absent if `array` is no array or too short. */
struct span wire_at(struct span array, size_t index);
/* These give the fallback, or empty text, for a value of another type. */
uint64_t wire_uint(struct span value, uint64_t fallback);
double wire_real(struct span value, double fallback);
bool wire_is_true(struct span value);
struct span wire_text(struct span value);

#endif
