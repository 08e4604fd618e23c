#include "common/msgpack/typed_value.h"

#include <math.h>

#include "common/msgpack/writer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays travel as they lie in memory");

static const struct {
    const char *name;
    size_t size;
} dtypes[DTYPE_COUNT] = {
    [FARMER_BOOL] = {"bool", 1},       [FARMER_INT8] = {"int8", 1},
    [FARMER_INT16] = {"int16", 2},     [FARMER_INT32] = {"int32", 4},
    [FARMER_INT64] = {"int64", 8},     [FARMER_UINT8] = {"uint8", 1},
    [FARMER_UINT16] = {"uint16", 2},   [FARMER_UINT32] = {"uint32", 4},
    [FARMER_UINT64] = {"uint64", 8},   [FARMER_FLOAT16] = {"float16", 2},
    [FARMER_FLOAT32] = {"float32", 4}, [FARMER_FLOAT64] = {"float64", 8},
};

size_t dtype_size(enum farmer_dtype dtype)
{
    return dtypes[dtype].size;
}

const char *dtype_name(enum farmer_dtype dtype)
{
    return dtypes[dtype].name;
}

bool dtype_from_name(struct span name, enum farmer_dtype *dtype)
{
    for (int i = 0; i < DTYPE_COUNT; i++) {
        if (span_is(name, dtypes[i].name)) {
            *dtype = (enum farmer_dtype)i;
            return true;
        }
    }
    return false;
}

bool dtype_is_real(enum farmer_dtype dtype)
{
    return dtype >= FARMER_FLOAT16;
}

static bool dtype_is_signed(enum farmer_dtype dtype)
{
    return dtype >= FARMER_INT8 && dtype <= FARMER_INT64;
}

#define HALF_SIGN 0x8000
#define HALF_INFINITY 0x7c00
#define HALF_NAN 0x7e00

static double half_to_double(uint16_t half)
{
    int exponent = half >> 10 & 0x1f;
    int fraction = half & 0x3ff;
    double size = exponent ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    return half & HALF_SIGN ? -size : size;
}

static uint16_t half_from_double(double number)
{
    int sign = signbit(number) ? HALF_SIGN : 0;
    double size = fabs(number);
    if (isnan(number))
        return HALF_NAN;
    if (size >= 65520)
        return (uint16_t)(sign | HALF_INFINITY);

    /* A fraction that rounds up to 2048 carries into the exponent, as it should. */
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    int fraction = (int)rint(ldexp(size, 10 - exponent));
    return (uint16_t)(sign | ((exponent + 14) * 1024 + fraction));
}

/* Sign-extended where the dtype is signed. */
static uint64_t load_bits(enum farmer_dtype dtype, const void *element)
{
    uint64_t bits = 0;
    memcpy(&bits, element, dtype_size(dtype));
    if (dtype == FARMER_BOOL)
        return bits != 0;
    uint64_t sign = (uint64_t)0x80 << 8 * ((dtype_size(dtype) - 1) & 7);
    return dtype_is_signed(dtype) ? (bits ^ sign) - sign : bits;
}

static void store_bits(enum farmer_dtype dtype, uint64_t bits, void *element)
{
    if (dtype == FARMER_BOOL)
        bits = bits != 0;
    memcpy(element, &bits, dtype_size(dtype));
}

double dtype_load(enum farmer_dtype dtype, const void *element)
{
    if (dtype == FARMER_FLOAT64) {
        double number;
        memcpy(&number, element, sizeof number);
        return number;
    }
    if (dtype == FARMER_FLOAT32) {
        float number;
        memcpy(&number, element, sizeof number);
        return number;
    }
    uint64_t bits = load_bits(dtype, element);
    if (dtype == FARMER_FLOAT16)
        return half_to_double((uint16_t)bits);
    return dtype_is_signed(dtype) ? (double)(int64_t)bits : (double)bits;
}

static uint64_t bits_from_real(double number)
{
    if (isnan(number))
        return 0;
    if (number < 0)
        return (uint64_t)(number <= -0x1p63 ? INT64_MIN : (int64_t)number);
    return number >= 0x1p64 ? UINT64_MAX : (uint64_t)number;
}

void dtype_store(enum farmer_dtype dtype, double number, void *element)
{
    if (dtype == FARMER_FLOAT64) {
        memcpy(element, &number, sizeof number);
    } else if (dtype == FARMER_FLOAT32) {
        float narrow = (float)number;
        memcpy(element, &narrow, sizeof narrow);
    } else if (dtype == FARMER_FLOAT16) {
        store_bits(dtype, half_from_double(number), element);
    } else {
        store_bits(dtype, dtype == FARMER_BOOL ? number != 0 : bits_from_real(number), element);
    }
}

void dtype_convert(enum farmer_dtype from, const void *source, enum farmer_dtype to, void *target,
                   size_t count)
{
    if (from == to && count) {
        memcpy(target, source, count * dtype_size(to));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const uint8_t *in = (const uint8_t *)source + i * dtype_size(from);
        uint8_t *out = (uint8_t *)target + i * dtype_size(to);
        if (dtype_is_real(from) || dtype_is_real(to))
            dtype_store(to, dtype_load(from, in), out);
        else
            store_bits(to, load_bits(from, in), out);
    }
}

/* Reads the rank and dimensions that follow the dtype, and returns where the elements start. */
static size_t read_dims(struct span bytes, struct typed_array *array)
{
    if (bytes.size < 2 || bytes.data[1] > VALUE_MAX_RANK)
        return 0;
    array->rank = bytes.data[1];
    size_t start = 2 + array->rank * sizeof(uint32_t);
    if (bytes.size < start)
        return 0;
    for (size_t i = 0; i < array->rank; i++) {
        array->dims[i] = load_bits(FARMER_UINT32, bytes.data + 2 + i * sizeof(uint32_t));
        if (__builtin_mul_overflow(array->count, array->dims[i], &array->count))
            return 0;
    }
    return start;
}

bool value_as_array(const struct wire_token *token, struct typed_array *array)
{
    if (token->type != WIRE_EXT || (token->ext != EXT_ARRAY && token->ext != EXT_SCALAR))
        return false;
    struct span bytes = token->bytes;
    if (!bytes.size || bytes.data[0] >= DTYPE_COUNT)
        return false;

    array->dtype = (enum farmer_dtype)bytes.data[0];
    array->rank = 0;
    array->count = 1;
    size_t start = token->ext == EXT_ARRAY ? read_dims(bytes, array) : 1;
    array->data = bytes.data + start;
    return start && array->count <= bytes.size &&
           array->count * dtype_size(array->dtype) == bytes.size - start;
}

bool value_read_array(struct span value, struct typed_array *array)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);

    return !reader.failed && value_as_array(&token, array);
}

bool value_as_number(struct span value, double *number)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);
    struct typed_array array;

    if (token.type == WIRE_BOOL)
        *number = token.truth;
    else if (token.type == WIRE_UINT || token.type == WIRE_NEGATIVE || token.type == WIRE_FLOAT)
        *number = wire_real(value, 0);
    else if (value_as_array(&token, &array) && array.count == 1)
        *number = dtype_load(array.dtype, array.data);
    else
        return false;
    return true;
}

void value_pack_array(struct buffer *out, enum farmer_dtype dtype, size_t rank, const size_t *dims,
                      const void *data)
{
    uint8_t head[2 + VALUE_MAX_RANK * sizeof(uint32_t)];
    size_t head_size = 2 + rank * sizeof(uint32_t);
    size_t size = dtype_size(dtype);

    if (rank > VALUE_MAX_RANK) {
        out->failed = true;
        return;
    }
    head[0] = (uint8_t)dtype;
    head[1] = (uint8_t)rank;
    for (size_t i = 0; i < rank; i++) {
        uint32_t dim = (uint32_t)dims[i];
        pack_fits(out, dims[i]);
        memcpy(head + 2 + i * sizeof dim, &dim, sizeof dim);
        size *= dims[i];
    }
    pack_ext_header(out, EXT_ARRAY, head_size + size);
    buffer_append(out, head, head_size);
    buffer_append(out, data, size);
}

void value_pack_scalar(struct buffer *out, enum farmer_dtype dtype, const void *element)
{
    uint8_t code = (uint8_t)dtype;
    pack_ext_header(out, EXT_SCALAR, 1 + dtype_size(dtype));
    buffer_append(out, &code, 1);
    buffer_append(out, element, dtype_size(dtype));
}
