/* Values in a space: checking them, and moving them between packed form and the layout. */
#include "common/msgpack/writer.h"
#include "common/protocol/space.h"

struct walk {
    space_visitor *visit;
    void *context;
    struct farm_error *err;
};

/* Enters an array or an EXT_TUPLE, and returns its length. */
static size_t enter_sequence(struct reader *reader, struct span value)
{
    *reader = reader_of(value);
    struct wire_token token = read_token(reader);
    *reader = reader_of(token.type == WIRE_EXT && token.ext == EXT_TUPLE ? token.bytes : value);
    return read_array(reader);
}

static bool same_key(struct span a, struct span b)
{
    return span_equal(a, b) || (wire_text(a).size && span_equal(wire_text(a), wire_text(b)));
}

/* Starts where the last search ended, since keys mostly come in the space's order. */
static struct span find_part(struct span map, struct reader *cursor, struct span key)
{
    struct reader start = reader_of(map);
    for (size_t left = read_map(&start); left; left--) {
        if (cursor->at == cursor->end)
            *cursor = start;
        struct span name = read_value(cursor);
        struct span value = read_value(cursor);
        if (same_key(name, key))
            return value;
    }
    return (struct span){NULL, 0};
}

static enum farm_status walk_node(const struct walk *walk, const struct farmer_space *space,
                                  size_t offset, struct span value);

static enum farm_status walk_dict(const struct walk *walk, const struct farmer_space *space,
                                  size_t offset, struct span value)
{
    struct reader cursor = reader_of(value);
    read_map(&cursor);
    if (cursor.failed)
        return farm_fail(walk->err, FARM_EINVAL, "a Dict space takes a dict");

    for (size_t i = 0; i < space->count; i++) {
        const struct farmer_space *part = &space->parts[i];
        struct span found = find_part(value, &cursor, part->key);
        enum farm_status status = found.size ? walk_node(walk, part, offset + part->offset, found)
                                             : farm_fail(walk->err, FARM_EINVAL, "missing");
        if (status != FARM_OK) {
            error_prefix(walk->err, "key \"%s\"", part->key_text);
            return status;
        }
    }
    return FARM_OK;
}

static enum farm_status walk_tuple(const struct walk *walk, const struct farmer_space *space,
                                   size_t offset, struct span value)
{
    struct reader reader;
    if (enter_sequence(&reader, value) != space->count || reader.failed)
        return farm_fail(walk->err, FARM_EINVAL, "the Tuple space takes a tuple of %zu parts",
                         space->count);

    for (size_t i = 0; i < space->count; i++) {
        const struct farmer_space *part = &space->parts[i];
        enum farm_status status = walk_node(walk, part, offset + part->offset, read_value(&reader));
        if (status != FARM_OK) {
            error_prefix(walk->err, "part %zu", i);
            return status;
        }
    }
    return FARM_OK;
}

static enum farm_status walk_node(const struct walk *walk, const struct farmer_space *space,
                                  size_t offset, struct span value)
{
    if (space_is_leaf(space))
        return walk->visit(walk->context, space, offset, value, walk->err);
    if (space->kind == FARMER_SPACE_DICT)
        return walk_dict(walk, space, offset, value);
    if (space->kind == FARMER_SPACE_TUPLE)
        return walk_tuple(walk, space, offset, value);
    return FARM_OK;
}

enum farm_status space_walk(const struct farmer_space *space, struct span value,
                            space_visitor *visit, void *context, struct farm_error *err)
{
    if (space_is_leaf(space))
        return visit(context, space, 0, value, err);
    return walk_node(&(struct walk){visit, context, err}, space, 0, value);
}

/* Takes in the elements of one leaf, in order. */
struct filler {
    const struct farmer_space *leaf;
    uint8_t *next; /* NULL when only checking. */
    struct farm_error *err;
};

static void print_shape(struct buffer *out, size_t rank, const size_t *dims)
{
    buffer_printf(out, "(");
    for (size_t i = 0; i < rank; i++)
        buffer_printf(out, "%s%zu", i ? ", " : "", dims[i]);
    buffer_printf(out, rank == 1 ? ",)" : ")");
}

/* The value matched the leaf's first `level` dimensions, and then had `dims`. */
static enum farm_status wrong_shape(const struct filler *filler, size_t level, size_t rank,
                                    const size_t *dims)
{
    size_t found[2 * VALUE_MAX_RANK];
    struct buffer text = {0};

    for (size_t i = 0; i < level + rank; i++)
        found[i] = i < level ? filler->leaf->dims[i] : dims[i - level];
    print_shape(&text, level + rank, found);
    buffer_printf(&text, ", but the space has ");
    print_shape(&text, filler->leaf->rank, filler->leaf->dims);
    error_set(filler->err, FARM_EINVAL, "the shape is %s", buffer_text(&text));
    buffer_free(&text);
    return FARM_EINVAL;
}

static enum farm_status take_elements(struct filler *filler, const struct typed_array *array)
{
    const struct farmer_space *leaf = filler->leaf;
    if (!filler->next)
        return FARM_OK;
    if (dtype_is_real(array->dtype) && !dtype_is_real(leaf->dtype))
        return farm_fail(filler->err, FARM_EINVAL, "the dtype is %s, but the space has %s",
                         dtype_name(array->dtype), dtype_name(leaf->dtype));
    dtype_convert(array->dtype, array->data, leaf->dtype, filler->next, array->count);
    filler->next += array->count * dtype_size(leaf->dtype);
    return FARM_OK;
}

static enum farm_status fill_from_array(struct filler *filler, size_t level,
                                        const struct typed_array *array)
{
    const struct farmer_space *leaf = filler->leaf;
    if (array->rank != leaf->rank - level ||
        memcmp(array->dims, leaf->dims + level, array->rank * sizeof *array->dims) != 0)
        return wrong_shape(filler, level, array->rank, array->dims);
    return take_elements(filler, array);
}

/* The array points into the token. */
static bool number_as_array(const struct wire_token *token, struct typed_array *array)
{
    if (token->type == WIRE_BOOL)
        array->dtype = FARMER_BOOL;
    else if (token->type == WIRE_UINT)
        array->dtype = FARMER_UINT64;
    else if (token->type == WIRE_NEGATIVE)
        array->dtype = FARMER_INT64;
    else if (token->type == WIRE_FLOAT)
        array->dtype = FARMER_FLOAT64;
    else
        return false;
    array->rank = 0;
    array->count = 1;
    array->data = (const uint8_t *)&token->natural;
    return true;
}

static enum farm_status fill(struct filler *filler, size_t level, struct span value)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);
    struct typed_array array;

    if (value_as_array(&token, &array) || number_as_array(&token, &array))
        return fill_from_array(filler, level, &array);
    /* Only the env can look inside an object, such as a tensor, so a check lets it pass. */
    if (!filler->next && token.type == WIRE_EXT &&
        (token.ext == EXT_OBJECT || token.ext == EXT_PICKLE))
        return FARM_OK;

    size_t count = enter_sequence(&reader, value);
    if (reader.failed)
        return farm_fail(filler->err, FARM_EINVAL, "the space takes numbers, but this is %s",
                         token.type == WIRE_NIL ? "None" : "no number or array of numbers");
    if (level == filler->leaf->rank || count != filler->leaf->dims[level])
        return wrong_shape(filler, level, 1, &count);

    enum farm_status status = FARM_OK;
    for (size_t i = 0; i < count && status == FARM_OK; i++)
        status = fill(filler, level + 1, read_value(&reader));
    return status;
}

static enum farm_status fill_leaf(void *layout, const struct farmer_space *leaf, size_t offset,
                                  struct span value, struct farm_error *err)
{
    struct filler filler = {leaf, layout ? (uint8_t *)layout + offset : NULL, err};
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);

    if (token.type != WIRE_BIN)
        return fill(&filler, 0, value);
    if (token.bytes.size != leaf->size)
        return farm_fail(err, FARM_EINVAL, "it has %zu bytes, but the space takes %zu (%zu of %s)",
                         token.bytes.size, leaf->size, leaf->count, dtype_name(leaf->dtype));
    if (filler.next)
        memcpy(filler.next, token.bytes.data, leaf->size);
    return FARM_OK;
}

/* The first of the leaf's axes from `level` on whose length is not 1, or its rank. */
static size_t skip_ones(const struct farmer_space *leaf, size_t level)
{
    while (level < leaf->rank && leaf->dims[level] == 1)
        level++;
    return level;
}

/* Moves `*level` past an axis of this length. False if the leaf has another there. */
static bool take_axis(const struct farmer_space *leaf, size_t *level, size_t length)
{
    if (length == 1)
        return true;
    *level = skip_ones(leaf, *level);
    return *level < leaf->rank && leaf->dims[(*level)++] == length;
}

/* Whether the value has the leaf's shape from `level` on, axes of length 1 apart. */
static bool fits_squeezed(const struct farmer_space *leaf, size_t level, struct span value,
                          size_t depth)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);
    struct typed_array array;
    bool fits = true;

    if (value_as_array(&token, &array) || number_as_array(&token, &array)) {
        for (size_t i = 0; fits && i < array.rank; i++)
            fits = take_axis(leaf, &level, array.dims[i]);
        return fits && skip_ones(leaf, level) == leaf->rank;
    }
    size_t count = enter_sequence(&reader, value);
    fits = !reader.failed && depth < VALUE_MAX_RANK && take_axis(leaf, &level, count);
    for (size_t i = 0; fits && i < count; i++)
        fits = fits_squeezed(leaf, level, read_value(&reader), depth + 1);
    return fits;
}

/* fits_squeezed() has accepted the value, which bounds its depth and the count of its elements. */
static enum farm_status fill_in_order(struct filler *filler, struct span value)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);
    struct typed_array array;
    enum farm_status status = FARM_OK;

    if (value_as_array(&token, &array) || number_as_array(&token, &array))
        return take_elements(filler, &array);
    for (size_t left = enter_sequence(&reader, value); left && status == FARM_OK; left--)
        status = fill_in_order(filler, read_value(&reader));
    return status;
}

static enum farm_status fill_squeezed(void *layout, const struct farmer_space *leaf, size_t offset,
                                      struct span value, struct farm_error *err)
{
    enum farm_status status = fill_leaf(layout, leaf, offset, value, err);
    if (status == FARM_OK || !fits_squeezed(leaf, 0, value, 0))
        return status;
    struct filler filler = {leaf, layout ? (uint8_t *)layout + offset : NULL, err};
    return fill_in_order(&filler, value);
}

enum farm_status space_check(const struct farmer_space *space, struct span value,
                             struct farm_error *err)
{
    return space_walk(space, value, fill_squeezed, NULL, err);
}

enum farm_status space_store(const struct farmer_space *space, struct span value, void *layout,
                             struct farm_error *err)
{
    if (!space->fixed)
        return farm_fail(err, FARM_EINVAL, "the space has no fixed layout");
    return space_walk(space, value, fill_leaf, layout, err);
}

enum farm_status space_store_action(const struct farmer_space *space, struct span value,
                                    void *layout, struct farm_error *err)
{
    if (!space->fixed)
        return farm_fail(err, FARM_EINVAL, "the space has no fixed layout");
    return space_walk(space, value, fill_squeezed, layout, err);
}

void space_pack_value(const struct farmer_space *space, const void *layout, struct buffer *out)
{
    if (space->kind == FARMER_SPACE_DISCRETE) {
        int64_t number;
        dtype_convert(space->dtype, layout, FARMER_INT64, &number, 1);
        pack_int(out, number);
    } else if (space_is_leaf(space)) {
        pack_bin(out, layout, space->size);
    } else if (space->kind == FARMER_SPACE_DICT) {
        pack_map(out, space->count);
        for (size_t i = 0; i < space->count; i++) {
            pack_raw(out, space->parts[i].key);
            space_pack_value(&space->parts[i], (const char *)layout + space->parts[i].offset, out);
        }
    } else {
        size_t mark = pack_ext_open(out, EXT_TUPLE);
        pack_array(out, space->count);
        for (size_t i = 0; i < space->count; i++)
            space_pack_value(&space->parts[i], (const char *)layout + space->parts[i].offset, out);
        pack_ext_close(out, mark);
    }
}

static enum farm_status pack_typed_leaf(const struct farmer_space *leaf, struct span value,
                                        struct buffer *out, struct farm_error *err)
{
    void *layout = malloc(leaf->size + 1);
    enum farm_status status =
        layout ? space_store_action(leaf, value, layout, err) : farm_out_of_memory(err);

    if (status == FARM_OK)
        space_pack_value(leaf, layout, out);
    free(layout);
    return status;
}

/* The value has passed space_check(), so all its parts are there. */
static enum farm_status pack_typed(const struct farmer_space *space, struct span value,
                                   struct buffer *out, struct farm_error *err)
{
    enum farm_status status = FARM_OK;
    struct reader reader = reader_of(value);

    if (space_is_leaf(space))
        return pack_typed_leaf(space, value, out, err);
    if (space->kind == FARMER_SPACE_DICT) {
        if (read_map(&reader) != space->count)
            return farm_fail(err, FARM_EINVAL, "it has a key that the Dict space lacks");
        pack_map(out, space->count);
        for (size_t i = 0; i < space->count && status == FARM_OK; i++) {
            const struct farmer_space *part = &space->parts[i];
            pack_raw(out, part->key);
            status = pack_typed(part, find_part(value, &reader, part->key), out, err);
        }
    } else if (space->kind == FARMER_SPACE_TUPLE) {
        size_t mark = pack_ext_open(out, EXT_TUPLE);
        pack_array(out, enter_sequence(&reader, value));
        for (size_t i = 0; i < space->count && status == FARM_OK; i++)
            status = pack_typed(&space->parts[i], read_value(&reader), out, err);
        pack_ext_close(out, mark);
    } else {
        pack_raw(out, value);
    }
    return status;
}

enum farm_status space_pack_typed(const struct farmer_space *space, struct span value,
                                  struct buffer *out, struct farm_error *err)
{
    enum farm_status status = space_check(space, value, err);

    return status == FARM_OK ? pack_typed(space, value, out, err) : status;
}
