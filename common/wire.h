/* Reading MessagePack in place. Nothing here allocates, whatever a header claims, and a value can
 * be taken as its bytes and forwarded without being decoded. */
#ifndef COMMON_WIRE_H
#define COMMON_WIRE_H

#include "common/buffer.h"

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

/* One scalar, or a container's header. */
struct wire_token read_token(struct reader *reader);
/* The bytes of one whole value, however deep. */
struct span read_value(struct reader *reader);
size_t read_array(struct reader *reader);
size_t read_map(struct reader *reader);
uint64_t read_uint(struct reader *reader);
/* Takes integers too. */
double read_real(struct reader *reader);
bool read_bool(struct reader *reader);
/* Takes str or bin. */
struct span read_text(struct reader *reader);

/* The rest look at one value. An empty span stands for a value that is absent. */

enum wire_type wire_type_of(struct span value);
/* Nil or absent. */
bool wire_is_nil(struct span value);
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
