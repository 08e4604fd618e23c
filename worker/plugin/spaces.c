/* Turning a plug-in's declarations into spaces. */
#include <math.h>

#include "common/msgpack/writer.h"
#include "worker/plugin/instance.h"

#define SAME_DTYPE(name) ((int)FARM_ENV_##name == (int)FARMER_##name)
_Static_assert(SAME_DTYPE(INT8) && SAME_DTYPE(INT16) && SAME_DTYPE(INT32) && SAME_DTYPE(INT64) &&
                   SAME_DTYPE(UINT8) && SAME_DTYPE(UINT16) && SAME_DTYPE(UINT32) &&
                   SAME_DTYPE(UINT64) && SAME_DTYPE(FLOAT32) && SAME_DTYPE(FLOAT64),
               "both public headers number the dtypes alike");

const char *role_name(enum farm_env_role role)
{
    return role == FARM_ENV_OBSERVATION ? "observation" : "action";
}

static bool may_declare(struct farm_env *env, enum farm_env_role role)
{
    struct instance *instance = instance_of(env);
    if ((unsigned)role >= ROLE_COUNT)
        farm_env_error(env, "a space's role must be FARM_ENV_OBSERVATION or FARM_ENV_ACTION");
    else if (instance->spaces[role])
        farm_env_error(env, "the %s space is declared already", role_name(role));
    return !farm_env_failed(env);
}

/* Frees `packed`. */
static void declare(struct farm_env *env, enum farm_env_role role, struct buffer *packed)
{
    struct farm_error err;
    enum farm_status status =
        packed->failed ? farm_out_of_memory(&err)
                       : space_parse(buffer_span(packed), &instance_of(env)->spaces[role], &err);
    if (status != FARM_OK)
        farm_env_error(env, "the %s space: %s", role_name(role), err.message);
    buffer_free(packed);
}

/* The caller appends `more` fields. */
static void pack_head(struct buffer *out, const char *type, enum farmer_dtype dtype, size_t more)
{
    pack_map(out, 2 + more);
    pack_field_text(out, "type", type);
    pack_field_text(out, "dtype", dtype_name(dtype));
}

static void pack_shape(struct buffer *out, size_t rank, const size_t *shape)
{
    pack_text(out, "shape");
    pack_array(out, rank);
    for (size_t i = 0; i < rank; i++)
        pack_uint(out, shape[i]);
}

static void pack_bounds(struct buffer *out, const char *key, enum farmer_dtype dtype, size_t count,
                        const double *bounds)
{
    size_t size = dtype_size(dtype);
    pack_text(out, key);
    pack_bin_header(out, count * size);
    uint8_t *room = buffer_extend(out, count * size);
    for (size_t i = 0; room && i < count; i++)
        dtype_store(dtype, bounds[i], room + i * size);
}

void declare_box(struct farm_env *env, enum farm_env_role role, enum farm_env_dtype dtype,
                 size_t rank, const size_t *shape, size_t bounds, const double *low,
                 const double *high)
{
    if ((unsigned)dtype >= DTYPE_COUNT)
        farm_env_error(env, "the %s space: %d is not a dtype", role_name(role), (int)dtype);
    for (size_t i = 0; i < bounds; i++)
        if (!islessequal(low[i], high[i]))
            farm_env_error(env, "the %s space: the bounds %g and %g are not in order",
                           role_name(role), low[i], high[i]);
    if (!may_declare(env, role))
        return;

    struct buffer packed = {0};
    pack_head(&packed, "box", (enum farmer_dtype)dtype, 3);
    pack_shape(&packed, rank, shape);
    pack_bounds(&packed, "low", (enum farmer_dtype)dtype, bounds, low);
    pack_bounds(&packed, "high", (enum farmer_dtype)dtype, bounds, high);
    declare(env, role, &packed);
}

static void require_choices(struct farm_env *env, enum farm_env_role role, int64_t n)
{
    if (n < 1)
        farm_env_error(env, "the %s space: n must be at least 1", role_name(role));
}

void declare_discrete(struct farm_env *env, enum farm_env_role role, int64_t n)
{
    require_choices(env, role, n);
    if (!may_declare(env, role))
        return;

    struct buffer packed = {0};
    pack_head(&packed, "discrete", FARMER_INT64, 2);
    pack_field_uint(&packed, "n", (uint64_t)n);
    pack_field_uint(&packed, "start", 0);
    declare(env, role, &packed);
}

void declare_multi_discrete(struct farm_env *env, enum farm_env_role role, size_t count,
                            const int64_t *n)
{
    for (size_t i = 0; i < count; i++)
        require_choices(env, role, n[i]);
    if (!may_declare(env, role))
        return;

    struct buffer packed = {0};
    pack_head(&packed, "multi_discrete", FARMER_INT64, 3);
    pack_shape(&packed, 1, &count);
    pack_text(&packed, "nvec");
    pack_bin(&packed, n, count * sizeof *n);
    pack_bounds(&packed, "start", FARMER_INT64, 1, &(double){0});
    declare(env, role, &packed);
}

void declare_multi_binary(struct farm_env *env, enum farm_env_role role, size_t count)
{
    if (!may_declare(env, role))
        return;

    struct buffer packed = {0};
    pack_head(&packed, "multi_binary", FARMER_INT8, 1);
    pack_shape(&packed, 1, &count);
    declare(env, role, &packed);
}
