#include "common/msgpack/reader.h"

#include <endian.h>

/* These functions are always inlined. Otherwise a token would pass through memory at each of
 * several levels of calls. */
#define IN_LINE __attribute__((always_inline)) static inline

/* What follows a first byte from 0xc0 to 0xdf. */
static const struct form {
    uint8_t type;
    uint8_t width; /* Bytes that hold the number or the length. */
    uint8_t fixed; /* The length of a fixext. */
} forms[32] = {
    {WIRE_NIL, 0, 0},      {WIRE_BAD, 0, 0},      {WIRE_BOOL, 0, 0},     {WIRE_BOOL, 0, 0},
    {WIRE_BIN, 1, 0},      {WIRE_BIN, 2, 0},      {WIRE_BIN, 4, 0},      {WIRE_EXT, 1, 0},
    {WIRE_EXT, 2, 0},      {WIRE_EXT, 4, 0},      {WIRE_FLOAT, 4, 0},    {WIRE_FLOAT, 8, 0},
    {WIRE_UINT, 1, 0},     {WIRE_UINT, 2, 0},     {WIRE_UINT, 4, 0},     {WIRE_UINT, 8, 0},
    {WIRE_NEGATIVE, 1, 0}, {WIRE_NEGATIVE, 2, 0}, {WIRE_NEGATIVE, 4, 0}, {WIRE_NEGATIVE, 8, 0},
    {WIRE_EXT, 0, 1},      {WIRE_EXT, 0, 2},      {WIRE_EXT, 0, 4},      {WIRE_EXT, 0, 8},
    {WIRE_EXT, 0, 16},     {WIRE_STR, 1, 0},      {WIRE_STR, 2, 0},      {WIRE_STR, 4, 0},
    {WIRE_ARRAY, 2, 0},    {WIRE_ARRAY, 4, 0},    {WIRE_MAP, 2, 0},      {WIRE_MAP, 4, 0},
};

// clang-format off
const uint8_t wire_short_lengths[256] = {
    [0x00 ... 0x7f] = 1,
    [0xa0] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
    17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32,
    [0xc0] = 1, [0xc2] = 1, 1,
    [0xca] = 5, 9, /* float */
    2, 3, 5, 9, 2, 3, 5, 9, /* uint, int */
    3, 4, 6, 10, 18, /* fixext */
    [0xe0 ... 0xff] = 1,
};
// clang-format on

static inline uint64_t load_big_endian(const uint8_t *data, size_t width)
{
    uint64_t number = 0;
    if (width == sizeof number) {
        memcpy(&number, data, sizeof number);
        return be64toh(number);
    }
    for (size_t i = 0; i < width; i++)
        number = number << 8 | data[i];
    return number;
}

static inline double real_from_bits(uint64_t bits, size_t width)
{
    union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double real;
    } wide = {bits};
    return width == sizeof narrow ? narrow.real : wide.real;
}

IN_LINE size_t long_header(struct span input, struct wire_token *token)
{
    struct form form = forms[input.data[0] - 0xc0];
    size_t length = 1 + (size_t)form.width + (form.type == WIRE_EXT);
    if (input.size < length)
        return 0;

    uint64_t number = load_big_endian(input.data + 1, form.width);
    token->type = form.type;
    switch (token->type) {
    case WIRE_BOOL:
        token->truth = input.data[0] & 1;
        break;
    case WIRE_UINT:
        token->natural = number;
        break;
    case WIRE_NEGATIVE: {
        uint64_t sign = (uint64_t)0x80 << 8 * ((form.width - 1) & 7);
        token->natural = (number ^ sign) - sign;
        if (token->negative >= 0) /* A signed encoding may hold any number. */
            token->type = WIRE_UINT;
        break;
    }
    case WIRE_FLOAT:
        token->real = real_from_bits(number, form.width);
        break;
    case WIRE_EXT:
        token->ext = (int8_t)input.data[length - 1];
        /* fall through */
    case WIRE_STR:
    case WIRE_BIN:
        token->bytes = (struct span){input.data + length, number + form.fixed};
        break;
    case WIRE_ARRAY:
    case WIRE_MAP:
        token->count = number;
        break;
    case WIRE_NIL:
    case WIRE_BAD:
        break;
    }
    return length;
}

IN_LINE size_t header(struct span input, struct wire_token *token)
{
    *token = (struct wire_token){.type = WIRE_BAD, .bytes = {NULL, 0}};
    if (!input.size)
        return 0;

    uint8_t first = input.data[0];
    if (first < 0x80) {
        token->type = WIRE_UINT;
        token->natural = first;
    } else if (first < 0xa0) {
        token->type = first < 0x90 ? WIRE_MAP : WIRE_ARRAY;
        token->count = first & 0xf;
    } else if (first < 0xc0) {
        token->type = WIRE_STR;
        token->bytes = (struct span){input.data + 1, first & 0x1f};
    } else if (first < 0xe0) {
        return long_header(input, token);
    } else {
        token->type = WIRE_NEGATIVE;
        token->negative = (int64_t)first - 0x100;
    }
    return 1;
}

size_t wire_header(struct span input, struct wire_token *token)
{
    return header(input, token);
}

static inline void reader_fail(struct reader *reader)
{
    reader->failed = true;
    reader->at = reader->end;
}

IN_LINE struct wire_token next_token(struct reader *reader)
{
    struct wire_token token;
    size_t left = reader_left(reader);
    size_t length = header((struct span){reader->at, left}, &token) + wire_content_size(&token);

    if (token.type == WIRE_BAD || length + wire_children(&token) > left) {
        reader_fail(reader);
        return (struct wire_token){.type = WIRE_BAD, .bytes = {NULL, 0}};
    }
    reader->at += length;
    return token;
}

struct wire_token read_long_token(struct reader *reader)
{
    return next_token(reader);
}

struct span read_value(struct reader *reader)
{
    const uint8_t *start = reader->at;
    size_t size = reader_left(reader);
    size_t used = 0;

    for (size_t values = 1, children; values; values += children - 1) {
        size_t length = used < size ? wire_measure(start + used, size - used, &children) : 0;
        if (!length || length + children > size - used) {
            reader_fail(reader);
            return (struct span){NULL, 0};
        }
        used += length;
    }
    reader->at += used;
    return (struct span){start, used};
}

struct wire_token read_expected(struct reader *reader, enum wire_type type)
{
    struct wire_token token = next_token(reader);
    if (token.type == type)
        return token;
    reader_fail(reader);
    return (struct wire_token){.type = WIRE_BAD, .bytes = {NULL, 0}};
}

size_t read_map(struct reader *reader)
{
    return read_expected(reader, WIRE_MAP).count;
}

double read_real(struct reader *reader)
{
    if (reader_left(reader) > sizeof(double) && *reader->at == 0xcb) {
        reader->at += 1 + sizeof(double);
        return real_from_bits(load_big_endian(reader->at - sizeof(double), sizeof(double)),
                              sizeof(double));
    }
    struct wire_token token = next_token(reader);
    if (token.type == WIRE_FLOAT)
        return token.real;
    if (token.type == WIRE_UINT)
        return (double)token.natural;
    if (token.type == WIRE_NEGATIVE)
        return (double)token.negative;
    reader_fail(reader);
    return 0;
}

struct span read_long_text(struct reader *reader)
{
    struct wire_token token = next_token(reader);
    if (token.type == WIRE_STR || token.type == WIRE_BIN)
        return token.bytes;
    reader_fail(reader);
    return span_of_text("");
}

enum wire_type wire_type_of(struct span value)
{
    struct wire_token token;
    header(value, &token);
    return token.type;
}

bool wire_is_nil(struct span value)
{
    return !value.size || value.data[0] == 0xc0;
}

struct span wire_or_nil(struct span value)
{
    static const uint8_t nil = 0xc0;
    return value.size ? value : (struct span){&nil, 1};
}

struct span wire_get(struct span map, const char *key)
{
    struct reader reader = reader_of(map);
    for (size_t left = read_map(&reader); left && !reader.failed; left--) {
        struct span name = wire_text(read_value(&reader));
        struct span value = read_value(&reader);
        if (span_is(name, key))
            return value;
    }
    return (struct span){NULL, 0};
}

struct span wire_at(struct span array, size_t index)
{
    struct reader reader = reader_of(array);
    if (index >= read_array(&reader))
        return (struct span){NULL, 0};
    while (index--)
        read_value(&reader);
    return read_value(&reader);
}

uint64_t wire_uint(struct span value, uint64_t fallback)
{
    struct reader reader = reader_of(value);
    uint64_t number = read_uint(&reader);
    return reader.failed ? fallback : number;
}

double wire_real(struct span value, double fallback)
{
    struct reader reader = reader_of(value);
    double number = read_real(&reader);
    return reader.failed ? fallback : number;
}

bool wire_is_true(struct span value)
{
    return value.size && value.data[0] == 0xc3;
}

struct span wire_text(struct span value)
{
    struct reader reader = reader_of(value);
    return read_text(&reader);
}
