#include "common/config/json_to_msgpack.h"

#include "common/config/json_file.h"
#include "common/msgpack/typed_value.h"
#include "common/msgpack/writer.h"

static bool pack_json(struct buffer *out, json_t *value, size_t levels_left);

static bool pack_members(struct buffer *out, json_t *object, size_t levels_left)
{
    const char *key;
    json_t *member;

    pack_map(out, json_object_size(object));
    json_object_foreach(object, key, member)
    {
        pack_text(out, key);
        if (!pack_json(out, member, levels_left))
            return false;
    }
    return true;
}

static bool pack_elements(struct buffer *out, json_t *array, size_t levels_left)
{
    pack_array(out, json_array_size(array));
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!pack_json(out, json_array_get(array, i), levels_left))
            return false;
    return true;
}

/* False if it is nested too deeply. */
static bool pack_json(struct buffer *out, json_t *value, size_t levels_left)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return levels_left > 0 && pack_members(out, value, levels_left - 1);
    case JSON_ARRAY:
        return levels_left > 0 && pack_elements(out, value, levels_left - 1);
    case JSON_STRING:
        pack_text(out, json_string_value(value));
        break;
    case JSON_INTEGER:
        pack_int(out, json_integer_value(value));
        break;
    case JSON_REAL:
        pack_real(out, json_real_value(value));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        pack_bool(out, json_is_true(value));
        break;
    case JSON_NULL:
        pack_nil(out);
        break;
    }
    return true;
}

static enum farm_status pack_root(struct buffer *out, json_t *root, bool needs_object,
                                  struct farm_error *err)
{
    if (needs_object && !json_is_object(root))
        return farm_fail(err, FARM_EINVAL, "expected a JSON object, such as {\"g\": 9.8}, not %s",
                         json_file_kind(root));
    if (!pack_json(out, root, VALUE_MAX_DEPTH))
        return farm_fail(err, FARM_EINVAL, "it is nested more than %d levels deep",
                         VALUE_MAX_DEPTH);
    return out->failed ? farm_out_of_memory(err) : FARM_OK;
}

static enum farm_status convert(const char *text, const char *what, bool needs_object,
                                struct buffer *out, struct farm_error *err)
{
    size_t start = out->size;
    json_t *root;
    enum farm_status status = json_file_parse(span_of_text(text), &root, err);

    if (status == FARM_OK)
        status = pack_root(out, root, needs_object, err);
    json_decref(root);
    if (status == FARM_OK)
        return FARM_OK;
    out->size = start;
    if (status == FARM_ENOMEM)
        return status;
    return farm_fail(err, FARM_EINVAL, "%s: %s", what, err ? err->message : "");
}

enum farm_status json_to_msgpack(const char *text, const char *what, struct buffer *out,
                                 struct farm_error *err)
{
    return convert(text, what, true, out, err);
}

enum farm_status json_value_to_msgpack(const char *text, const char *what, struct buffer *out,
                                       struct farm_error *err)
{
    return text ? convert(text, what, false, out, err)
                : farm_fail(err, FARM_EINVAL, "%s is NULL", what);
}
