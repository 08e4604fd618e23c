/* The public reader of packed values. It reads in place, and trusts nothing in the bytes. */
#include "common/protocol/space.h"

/* A value without the wrapping that tells Python's types apart. */
struct view {
    enum farmer_value_kind kind;
    struct wire_token token;
    struct typed_array array; /* Of an array, and of a number that came with a dtype. */
    struct reader items;      /* Of a list or map: at its first item. */
};

/* The objects of docs/values.md whose first field is all that C needs. */
static bool is_wrapping(struct span kind)
{
    static const char *const kinds[] = {"bytes", "bytearray",    "set",       "frozenset",  "deque",
                                        "path",  "ordered_dict", "numpy_str", "numpy_bytes"};

    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (span_is(kind, kinds[i]))
            return true;
    }
    return false;
}

/* Moves the view from an ext to the plain value in it. False if there is none. */
static bool unwrap(struct view *view)
{
    int8_t ext = view->token.ext;

    if (ext != EXT_TUPLE && ext != EXT_OBJECT)
        return false;
    view->items = reader_of(view->token.bytes);
    if (ext == EXT_OBJECT) {
        size_t fields = read_array(&view->items);
        struct span kind = read_text(&view->items);
        if (span_is(kind, "graph") && fields) {
            view->token = (struct wire_token){.type = WIRE_ARRAY, .count = fields - 1};
            return true;
        }
        if (!is_wrapping(kind))
            return false;
    }
    view->token = read_token(&view->items);
    return true;
}

/* At a leaf of a space, a bin is an array of the leaf's dtype and shape. */
static bool read_leaf(const struct farmer_space *space, struct view *view)
{
    if (!space || !space_is_leaf(space) || view->token.type != WIRE_BIN ||
        view->token.bytes.size != space->size)
        return false;
    view->array = (struct typed_array){.dtype = space->dtype,
                                       .rank = space->rank,
                                       .count = space->count,
                                       .data = view->token.bytes.data};
    memcpy(view->array.dims, space->dims, sizeof space->dims);
    return true;
}

static struct view view_of(struct farmer_value value)
{
    static const enum farmer_value_kind kinds[] = {
        [WIRE_BAD] = FARMER_VALUE_OTHER,       [WIRE_NIL] = FARMER_VALUE_NONE,
        [WIRE_BOOL] = FARMER_VALUE_NUMBER,     [WIRE_UINT] = FARMER_VALUE_NUMBER,
        [WIRE_NEGATIVE] = FARMER_VALUE_NUMBER, [WIRE_FLOAT] = FARMER_VALUE_NUMBER,
        [WIRE_STR] = FARMER_VALUE_TEXT,        [WIRE_BIN] = FARMER_VALUE_BYTES,
        [WIRE_EXT] = FARMER_VALUE_OTHER,       [WIRE_ARRAY] = FARMER_VALUE_LIST,
        [WIRE_MAP] = FARMER_VALUE_MAP};
    struct view view = {.items = reader_of((struct span){value.data, value.size})};

    if (!value.size)
        return view;
    view.token = read_token(&view.items);
    if (read_leaf(value.space, &view) || value_as_array(&view.token, &view.array)) {
        view.kind = view.array.rank ? FARMER_VALUE_ARRAY : FARMER_VALUE_NUMBER;
        return view;
    }
    view.array = (struct typed_array){0};
    bool is_plain = view.token.type != WIRE_EXT || unwrap(&view);
    view.kind = is_plain && !view.items.failed ? kinds[view.token.type] : FARMER_VALUE_OTHER;
    return view;
}

/* The elements of an array or a number. Those of a plain number point into the view. */
static bool elements_of(const struct view *view, struct typed_array *array)
{
    static const enum farmer_dtype dtypes[] = {[WIRE_BOOL] = FARMER_BOOL,
                                               [WIRE_UINT] = FARMER_UINT64,
                                               [WIRE_NEGATIVE] = FARMER_INT64,
                                               [WIRE_FLOAT] = FARMER_FLOAT64};

    if (view->kind != FARMER_VALUE_ARRAY && view->kind != FARMER_VALUE_NUMBER)
        return false;
    *array = view->array;
    if (view->token.type == WIRE_BIN || view->token.type == WIRE_EXT)
        return true;
    bool is_signed = view->token.type == WIRE_UINT && view->token.natural <= INT64_MAX;
    array->dtype = is_signed ? FARMER_INT64 : dtypes[view->token.type];
    array->count = 1;
    array->data = (const uint8_t *)&view->token.natural;
    return true;
}

enum farmer_value_kind farmer_value_kind(struct farmer_value value)
{
    return view_of(value).kind;
}

size_t farmer_value_count(struct farmer_value value)
{
    struct view view = view_of(value);
    struct typed_array array;

    if (elements_of(&view, &array))
        return array.count;
    if (view.kind == FARMER_VALUE_TEXT || view.kind == FARMER_VALUE_BYTES)
        return view.token.bytes.size;
    return view.kind == FARMER_VALUE_LIST || view.kind == FARMER_VALUE_MAP ? view.token.count : 0;
}

static struct farmer_value next_item(struct view *view)
{
    struct span item = read_value(&view->items);
    return (struct farmer_value){item.data, view->items.failed ? 0 : item.size, NULL};
}

static struct farmer_value skip_to_item(struct view *view, size_t index)
{
    while (index-- && !view->items.failed)
        read_value(&view->items);
    return next_item(view);
}

static bool is_text(struct farmer_value value, const char *text)
{
    struct view view = view_of(value);
    return view.kind == FARMER_VALUE_TEXT && span_is(view.token.bytes, text);
}

/* Takes the value that follows `key` in a map, with its part of the map's space. */
static struct farmer_value value_under(struct view *view, const struct farmer_space *space,
                                       struct farmer_value key)
{
    struct farmer_value value = next_item(view);

    for (size_t i = 0; space && space->kind == FARMER_SPACE_DICT && i < space->count; i++) {
        const struct farmer_space *part = &space->parts[i];
        if (span_equal(part->key, (struct span){key.data, key.size}) ||
            is_text(key, part->key_text))
            value.space = part;
    }
    return value;
}

struct farmer_value farmer_value_get(struct farmer_value map, const char *key)
{
    struct view view = view_of(map);

    for (size_t i = 0; view.kind == FARMER_VALUE_MAP && i < view.token.count; i++) {
        struct farmer_value name = next_item(&view);
        if (is_text(name, key))
            return value_under(&view, map.space, name);
        next_item(&view);
    }
    return (struct farmer_value){0};
}

struct farmer_value farmer_value_at(struct farmer_value value, size_t index)
{
    const struct farmer_space *space = value.space;
    struct view view = view_of(value);

    if (view.kind == FARMER_VALUE_MAP && index < view.token.count)
        return value_under(&view, space, skip_to_item(&view, 2 * index));
    if (view.kind != FARMER_VALUE_LIST || index >= view.token.count)
        return (struct farmer_value){0};
    struct farmer_value item = skip_to_item(&view, index);
    if (space && space->kind == FARMER_SPACE_TUPLE && index < space->count)
        item.space = &space->parts[index];
    return item;
}

struct farmer_value farmer_value_key(struct farmer_value map, size_t index)
{
    struct view view = view_of(map);
    bool exists = view.kind == FARMER_VALUE_MAP && index < view.token.count;

    return exists ? skip_to_item(&view, 2 * index) : (struct farmer_value){0};
}

const char *farmer_value_text(struct farmer_value value, size_t *size)
{
    struct view view = view_of(value);
    bool has_bytes = view.kind == FARMER_VALUE_TEXT || view.kind == FARMER_VALUE_BYTES;

    *size = has_bytes ? view.token.bytes.size : 0;
    return has_bytes ? (const char *)view.token.bytes.data : NULL;
}

size_t farmer_value_shape(struct farmer_value value, enum farmer_dtype *dtype, size_t *dims,
                          size_t most)
{
    struct view view = view_of(value);
    struct typed_array array;

    if (!elements_of(&view, &array))
        return 0;
    if (dtype)
        *dtype = array.dtype;
    for (size_t i = 0; i < array.rank && i < most; i++)
        dims[i] = array.dims[i];
    return array.rank;
}

/* The caller's array, as far as it is not filled yet. */
struct target {
    enum farmer_dtype dtype;
    uint8_t *next;
    size_t left;
};

static bool keeps_integers(const struct typed_array *array, const struct target *target)
{
    size_t from = dtype_size(array->dtype), to = dtype_size(target->dtype);

    for (size_t i = 0; i < array->count; i++) {
        if (dtype_load(array->dtype, array->data + i * from) !=
            dtype_load(target->dtype, target->next + i * to))
            return false;
    }
    return true;
}

static bool fill(struct target *target, struct farmer_value value, size_t levels_left)
{
    struct view view = view_of(value);
    struct typed_array array;

    if (view.kind == FARMER_VALUE_LIST && levels_left) {
        for (size_t i = 0; i < view.token.count; i++) {
            if (!fill(target, next_item(&view), levels_left - 1))
                return false;
        }
        return true;
    }
    if (!elements_of(&view, &array) || array.count > target->left)
        return false;
    if (!array.count)
        return true;
    dtype_convert(array.dtype, array.data, target->dtype, target->next, array.count);
    if (array.dtype != target->dtype && !dtype_is_real(target->dtype) &&
        !keeps_integers(&array, target))
        return false;
    target->next += array.count * dtype_size(target->dtype);
    target->left -= array.count;
    return true;
}

bool farmer_value_read(struct farmer_value value, enum farmer_dtype dtype, void *out, size_t count)
{
    struct target target = {dtype, out, count};

    return (unsigned)dtype < DTYPE_COUNT && fill(&target, value, VALUE_MAX_DEPTH) && !target.left;
}
