#include "common/protocol/shard.h"

/* False if a leaf has no room for another axis. */
static bool add_axis(struct farmer_space *space, size_t rows)
{
    space->size *= rows;
    space->offset *= rows;
    if (!space_is_leaf(space)) {
        for (size_t i = 0; i < space->count; i++) {
            if (!add_axis(&space->parts[i], rows))
                return false;
        }
        return true;
    }
    if (space->rank == VALUE_MAX_RANK)
        return false;
    memmove(space->dims + 1, space->dims, space->rank++ * sizeof *space->dims);
    space->dims[0] = rows;
    space->count *= rows;
    space->kind = FARMER_SPACE_BOX;
    return true;
}

static enum farm_status make_batched(struct farmer_space *space, size_t rows, const char *key,
                                     struct farm_error *err)
{
    if (rows > MAX_SHARD_ROWS)
        return farm_fail(err, FARM_EINVAL, "a shard has at most %d rows, not %zu", MAX_SHARD_ROWS,
                         rows);
    if (!space->fixed)
        return farm_fail(err, FARM_EINVAL,
                         "a shard's %s must be made of Box, Discrete, MultiDiscrete and "
                         "MultiBinary, in Dicts and Tuples",
                         key);
    if (space->size > UINT32_MAX / rows || !add_axis(space, rows))
        return farm_fail(err, FARM_EINVAL, "%zu rows of this %s are too large for one shard", rows,
                         key);
    return FARM_OK;
}

enum farm_status shard_parse_space(struct span description, const char *key,
                                   struct farmer_space **out, struct farm_error *err)
{
    size_t rows = shard_rows(description);
    enum farm_status status = space_parse(wire_get(description, key), out, err);

    if (status != FARM_OK || !rows || (status = make_batched(*out, rows, key, err)) == FARM_OK)
        return status;
    space_free(*out);
    *out = NULL;
    return status;
}
