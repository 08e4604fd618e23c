/* Reading a space's description, and what the public header tells about it. */
#include "common/protocol/space.h"

#include <math.h>

#include "common/base/random.h"

#define MAX_LAYOUT_SIZE ((size_t)UINT32_MAX)
#define MAX_PARTS 65536 /* In one space, at all depths together. */

static enum farmer_space_kind kind_of(struct span type)
{
    static const char *const names[] = {
        [FARMER_SPACE_BOX] = "box",
        [FARMER_SPACE_DISCRETE] = "discrete",
        [FARMER_SPACE_MULTI_DISCRETE] = "multi_discrete",
        [FARMER_SPACE_MULTI_BINARY] = "multi_binary",
        [FARMER_SPACE_TUPLE] = "tuple",
        [FARMER_SPACE_DICT] = "dict",
    };
    for (int kind = FARMER_SPACE_BOX; kind <= FARMER_SPACE_DICT; kind++) {
        if (span_is(type, names[kind]))
            return (enum farmer_space_kind)kind;
    }
    return FARMER_SPACE_OTHER;
}

static bool parse_shape(struct farmer_space *space, struct span shape)
{
    struct reader reader = reader_of(shape);
    size_t rank = read_array(&reader);
    if (rank > VALUE_MAX_RANK)
        return false;
    for (space->rank = 0; space->rank < rank; space->rank++) {
        uint64_t dim = read_uint(&reader);
        space->dims[space->rank] = dim;
        space->count *= dim;
        if (dim > MAX_LAYOUT_SIZE || space->count > MAX_LAYOUT_SIZE)
            return false;
    }
    return !reader.failed;
}

static bool parse_bound(const struct farmer_space *space, struct span packed, struct span *bound)
{
    size_t element = dtype_size(space->dtype);
    *bound = wire_text(packed);
    return bound->size == element || bound->size == element * space->count;
}

static bool parse_int64(struct span packed, int64_t *number)
{
    struct reader reader = reader_of(packed);
    struct wire_token token = read_token(&reader);
    *number = token.negative;
    return token.type == WIRE_NEGATIVE || (token.type == WIRE_UINT && token.natural <= INT64_MAX);
}

static bool parse_leaf(struct farmer_space *space, struct span packed)
{
    space->count = 1;
    if (!dtype_from_name(wire_text(wire_get(packed, "dtype")), &space->dtype))
        return false;
    if (space->kind != FARMER_SPACE_DISCRETE && !parse_shape(space, wire_get(packed, "shape")))
        return false;
    space->fixed = true;
    space->size = space->count * dtype_size(space->dtype);

    if (space->kind == FARMER_SPACE_DISCRETE)
        return parse_int64(wire_get(packed, "n"), &space->n) && space->n > 0 &&
               parse_int64(wire_get(packed, "start"), &space->start);
    if (space->kind == FARMER_SPACE_MULTI_BINARY)
        return true;
    bool box = space->kind == FARMER_SPACE_BOX;
    return parse_bound(space, wire_get(packed, box ? "low" : "start"), &space->low) &&
           parse_bound(space, wire_get(packed, box ? "high" : "nvec"), &space->high);
}

static size_t round_up(size_t size, size_t multiple)
{
    return (size + multiple - 1) / multiple * multiple;
}

/* Parts are laid out as the members of a C struct would be. */
static size_t alignment_of(const struct farmer_space *space)
{
    if (space_is_leaf(space))
        return dtype_size(space->dtype);
    size_t alignment = 1;
    for (size_t i = 0; i < space->count; i++) {
        size_t part = alignment_of(&space->parts[i]);
        alignment = part > alignment ? part : alignment;
    }
    return alignment;
}

static void lay_out_parts(struct farmer_space *space)
{
    space->fixed = true;
    for (size_t i = 0; i < space->count; i++) {
        struct farmer_space *part = &space->parts[i];
        part->offset = round_up(space->size, alignment_of(part));
        space->size = part->offset + part->size;
        space->fixed &= part->fixed;
    }
    space->size = space->fixed ? round_up(space->size, alignment_of(space)) : 0;
}

static bool parse_key(struct farmer_space *part, struct reader *keys)
{
    part->key = read_value(keys);
    struct span text = wire_text(part->key);
    part->key_text = strndup((const char *)text.data, text.size);
    return part->key_text && !keys->failed;
}

static bool parse_node(struct farmer_space *space, struct span packed, size_t depth,
                       size_t *parts_left)
{
    struct span type = wire_text(wire_get(packed, "type"));
    space->kind = kind_of(type);
    if (space->kind == FARMER_SPACE_OTHER)
        return type.size > 0;
    if (space_is_leaf(space))
        return parse_leaf(space, packed);

    struct reader parts = reader_of(wire_get(packed, "parts"));
    struct reader keys = reader_of(wire_get(packed, "keys"));
    bool keyed = space->kind == FARMER_SPACE_DICT;
    size_t count = read_array(&parts);
    if (parts.failed || count > *parts_left || depth == VALUE_MAX_DEPTH ||
        (keyed && read_array(&keys) != count))
        return false;

    *parts_left -= count;
    space->parts = calloc(count + 1, sizeof *space->parts);
    if (!space->parts)
        return false;
    space->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!parse_node(&space->parts[i], read_value(&parts), depth + 1, parts_left) ||
            (keyed && !parse_key(&space->parts[i], &keys)))
            return false;
    }
    lay_out_parts(space);
    return true;
}

enum farm_status space_parse(struct span packed, struct farmer_space **out, struct farm_error *err)
{
    size_t parts_left = MAX_PARTS;
    struct farmer_space *space = calloc(1, sizeof *space);

    *out = NULL;
    if (!space)
        return farm_out_of_memory(err);
    buffer_assign(&space->packed, packed);
    if (!parse_node(space, buffer_span(&space->packed), 0, &parts_left) ||
        space->size > MAX_LAYOUT_SIZE) {
        space_free(space);
        return farm_fail(err, FARM_EPROTOCOL,
                         "a space is malformed, or has more than %d parts or 4 GiB in a value",
                         MAX_PARTS);
    }
    *out = space;
    return FARM_OK;
}

static void free_content(struct farmer_space *space)
{
    for (size_t i = 0; space->parts && i < space->count; i++)
        free_content(&space->parts[i]);
    free(space->parts);
    free(space->key_text);
    buffer_free(&space->packed);
}

void space_free(struct farmer_space *space)
{
    if (space)
        free_content(space);
    free(space);
}

enum farmer_space_kind farmer_space_kind(const struct farmer_space *space)
{
    return space->kind;
}

enum farmer_dtype farmer_space_dtype(const struct farmer_space *space)
{
    return space->dtype;
}

size_t farmer_space_size(const struct farmer_space *space)
{
    return space->size;
}

size_t farmer_space_count(const struct farmer_space *space)
{
    return space->count;
}

size_t farmer_space_shape(const struct farmer_space *space, const size_t **dims)
{
    if (dims)
        *dims = space->dims;
    return space->rank;
}

static double bound_at(const struct farmer_space *space, struct span bound, size_t element)
{
    size_t width = dtype_size(space->dtype);
    return dtype_load(space->dtype, bound.data + (bound.size == width ? 0 : element * width));
}

void farmer_space_bounds(const struct farmer_space *space, size_t element, double *low,
                         double *high)
{
    if (!space_is_leaf(space) || element >= space->count) {
        *low = *high = NAN;
    } else if (space->kind == FARMER_SPACE_DISCRETE) {
        *low = (double)space->start;
        *high = *low + (double)space->n - 1;
    } else if (space->kind == FARMER_SPACE_MULTI_BINARY) {
        *low = 0;
        *high = 1;
    } else {
        *low = bound_at(space, space->low, element);
        *high = bound_at(space, space->high, element);
        if (space->kind == FARMER_SPACE_MULTI_DISCRETE)
            *high += *low - 1;
    }
}

const struct farmer_space *farmer_space_part(const struct farmer_space *space, size_t index,
                                             const char **key, size_t *offset)
{
    if (!space->parts || index >= space->count)
        return NULL;
    if (key)
        *key = space->parts[index].key_text;
    if (offset)
        *offset = space->parts[index].offset;
    return &space->parts[index];
}

/* Uniform between finite bounds, exponential beside one, and normal without any. */
static double sample_between(double low, double high, bool whole, uint64_t *state)
{
    double unit = random_unit(state);
    double tail = -log1p(-unit);

    if (isfinite(low) && isfinite(high)) {
        double number = low * (1 - unit) + (high + whole) * unit;
        return fmax(low, fmin(high, whole ? floor(number) : number));
    }
    if (isfinite(low))
        return low + tail;
    if (isfinite(high))
        return high - tail;
    return sqrt(2 * tail) * cos(2 * M_PI * random_unit(state));
}

void farmer_space_sample(const struct farmer_space *space, uint64_t *random_state, void *value)
{
    for (size_t i = 0; space->fixed && i < space->count; i++) {
        double low;
        double high;
        if (space->parts) {
            farmer_space_sample(&space->parts[i], random_state,
                                (uint8_t *)value + space->parts[i].offset);
            continue;
        }
        farmer_space_bounds(space, i, &low, &high);
        dtype_store(space->dtype,
                    sample_between(low, high, !dtype_is_real(space->dtype), random_state),
                    (uint8_t *)value + i * dtype_size(space->dtype));
    }
}
