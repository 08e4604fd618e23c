/* Spaces, and the values in them.
 *
 * A space travels as a map with a "type":
 *   box             dtype, shape, low, high  (bins in the dtype: every element, or one for all)
 *   discrete        dtype, n, start
 *   multi_discrete  dtype, shape, nvec, start  (bins, as a box's bounds)
 *   multi_binary    dtype, shape
 *   tuple           parts
 *   dict            keys, parts
 * These first four are leaves. Every other type is carried but not understood.
 *
 * A leaf's value is a bin in its layout, a typed array or scalar, a number, or nested arrays of
 * numbers. A tuple's is an array or EXT_TUPLE, and a dict's a map.
 */
#ifndef COMMON_PROTOCOL_SPACE_H
#define COMMON_PROTOCOL_SPACE_H

#include "common/base/error.h"
#include "common/msgpack/typed_value.h"

struct farmer_space {
    enum farmer_space_kind kind;
    bool fixed;    /* It has a layout: there is no FARMER_SPACE_OTHER in it. */
    size_t size;   /* Bytes in the layout. */
    size_t offset; /* Where it starts in its parent's layout. */
    size_t count;  /* Elements of a leaf, or parts. */

    enum farmer_dtype dtype;
    size_t rank;
    size_t dims[VALUE_MAX_RANK];
    struct span low, high; /* For multi_discrete: start and nvec. */
    int64_t start, n;      /* Of a discrete. */

    struct farmer_space *parts;
    struct span key; /* Packed, if this is a part of a dict. */
    char *key_text;

    struct buffer packed; /* Of the root: the description that the spans point into. */
};

FARM_MUST_CHECK enum farm_status space_parse(struct span packed, struct farmer_space **out,
                                             struct farm_error *err);
void space_free(struct farmer_space *space);

static inline bool space_is_leaf(const struct farmer_space *space)
{
    return space->kind >= FARMER_SPACE_BOX && space->kind <= FARMER_SPACE_MULTI_BINARY;
}

/* `offset` is the leaf's place in the root's layout. */
typedef enum farm_status space_visitor(void *context, const struct farmer_space *leaf,
                                       size_t offset, struct span value, struct farm_error *err);

/* Visits each leaf with its part of `value`, in the space's order. Skips what has no layout. */
FARM_MUST_CHECK enum farm_status space_walk(const struct farmer_space *space, struct span value,
                                            space_visitor *visit, void *context,
                                            struct farm_error *err);
/* FARM_EINVAL unless `value` has the space's structure and shapes. Axes of length 1, bounds and
 * dtypes are the env's own business. */
FARM_MUST_CHECK enum farm_status space_check(const struct farmer_space *space, struct span value,
                                             struct farm_error *err);
/* Writes `value` in the layout of a fixed space, which may be a leaf of another, and converts it to
 * the space's dtypes. Refuses any other shape, and reals where integers belong. */
FARM_MUST_CHECK enum farm_status space_store(const struct farmer_space *space, struct span value,
                                             void *layout, struct farm_error *err);
/* The same for an action, which may have axes of length 1 as space_check() allows. */
FARM_MUST_CHECK enum farm_status space_store_action(const struct farmer_space *space,
                                                    struct span value, void *layout,
                                                    struct farm_error *err);
/* The reverse: arrays as bins, a discrete as an integer. */
void space_pack_value(const struct farmer_space *space, const void *layout, struct buffer *out);
/* Repacks an action of plain values, as JSON gives, so that each leaf has its dtype and each tuple
 * is one. What has no layout stays as it is. */
FARM_MUST_CHECK enum farm_status space_pack_typed(const struct farmer_space *space,
                                                  struct span value, struct buffer *out,
                                                  struct farm_error *err);

#endif
