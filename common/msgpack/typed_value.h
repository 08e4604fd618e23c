/* Typed values: what plain MessagePack would lose. docs/protocol.md has the table. */
#ifndef COMMON_MSGPACK_TYPED_VALUE_H
#define COMMON_MSGPACK_TYPED_VALUE_H

#include "common/msgpack/reader.h"
#include "farmer.h"

enum value_ext {
    EXT_TUPLE = 1,  /* A packed array. */
    EXT_ARRAY = 2,  /* dtype (1 byte), rank (1 byte), dimensions (4 bytes each), elements. */
    EXT_SCALAR = 3, /* dtype (1 byte), one element. */
    EXT_BIGINT = 4, /* Two's complement, low byte first. */
    EXT_OBJECT = 5, /* A packed array: the name of a kind, then plain data. */
    EXT_PICKLE = 6, /* Only between a trainer and the workers that run its own code. */
    /* These two stand only for a whole argument or payload, and always have a 32-bit length. */
    EXT_LZ4 = 7,      /* See common/protocol/compression.h. */
    EXT_ARENA_REF = 8 /* See common/protocol/arena_ref.h. */
};

#define DTYPE_COUNT (FARMER_FLOAT64 + 1)
#define VALUE_MAX_RANK 32
/* Levels of nesting, those inside ext values included. */
#define VALUE_MAX_DEPTH 48

size_t dtype_size(enum farmer_dtype dtype);
/* As NumPy names it. */
const char *dtype_name(enum farmer_dtype dtype);
bool dtype_from_name(struct span name, enum farmer_dtype *dtype);
bool dtype_is_real(enum farmer_dtype dtype);
/* One element, which need not be aligned. */
double dtype_load(enum farmer_dtype dtype, const void *element);
void dtype_store(enum farmer_dtype dtype, double number, void *element);
/* Converts `count` elements as NumPy would. 64-bit integers stay exact. */
void dtype_convert(enum farmer_dtype from, const void *source, enum farmer_dtype to, void *target,
                   size_t count);

/* An EXT_ARRAY or EXT_SCALAR. `data` points into the message and is not aligned. */
struct typed_array {
    enum farmer_dtype dtype;
    size_t rank;
    size_t dims[VALUE_MAX_RANK];
    size_t count;
    const uint8_t *data;
};

/* False unless the token is one of the two, and well formed. */
bool value_as_array(const struct wire_token *token, struct typed_array *array);
/* The same, of a packed value. */
bool value_read_array(struct span value, struct typed_array *array);
/* The content of an ext of this type that pack_ext_open() began. Quick to say no. */
static inline bool value_as_long_ext(struct span value, enum value_ext type, struct span *content)
{
    const size_t header = 6;
    if (value.size < header || value.data[0] != 0xc9 || value.data[header - 1] != type)
        return false;
    *content = (struct span){value.data + header, value.size - header};
    return true;
}

/* A plain number or bool, or a typed one. */
bool value_as_number(struct span value, double *number);
void value_pack_array(struct buffer *out, enum farmer_dtype dtype, size_t rank, const size_t *dims,
                      const void *data);
void value_pack_scalar(struct buffer *out, enum farmer_dtype dtype, const void *element);

#endif
