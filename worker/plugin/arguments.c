/* A plug-in's view of its env_kwargs and of a reset's options. */
#include <inttypes.h>

#include "common/msgpack/writer.h"
#include "worker/plugin/instance.h"

#define LONGEST_NAME_SHOWN 100

static const char *kind_of(struct farm_env *env)
{
    return instance_of(env)->callback.creating ? "kwarg" : "reset option";
}

static bool was_asked(const struct instance *instance, struct span name)
{
    struct reader reader = reader_of(buffer_span(&instance->asked));
    while (reader.at != reader.end && !reader.failed)
        if (span_equal(read_text(&reader), name))
            return true;
    return false;
}

/* False if the argument is absent or nil. */
static bool find(struct farm_env *env, const char *name, struct span *value)
{
    struct instance *instance = instance_of(env);
    if (instance->callback.creating && !was_asked(instance, span_of_text(name)))
        pack_text(&instance->asked, name);
    if (!instance->callback.arguments.size)
        return false;
    *value = wire_get(instance->callback.arguments, name);
    return !wire_is_nil(*value);
}

static struct wire_token first_token(struct span value)
{
    struct reader reader = reader_of(value);
    return read_token(&reader);
}

double argument_number(struct farm_env *env, const char *name, double fallback)
{
    struct span value;
    double number;
    if (!find(env, name, &value))
        return fallback;
    if (value_as_number(value, &number))
        return number;
    farm_env_error(env, "%s \"%s\" must be a number", kind_of(env), name);
    return fallback;
}

/* Plain integers stay exact. Others, such as 1e6, count while a double holds them exactly. */
static bool as_integer(struct span value, int64_t *integer)
{
    struct wire_token token = first_token(value);
    double number;
    if (token.type == WIRE_NEGATIVE || (token.type == WIRE_UINT && token.natural <= INT64_MAX)) {
        *integer = token.type == WIRE_NEGATIVE ? token.negative : (int64_t)token.natural;
        return true;
    }
    if (!value_as_number(value, &number) || !(number > -0x1p53 && number < 0x1p53))
        return false;
    *integer = (int64_t)number;
    return (double)*integer == number;
}

int64_t argument_integer(struct farm_env *env, const char *name, int64_t fallback, int64_t least,
                         int64_t most)
{
    struct span value;
    int64_t integer;
    if (!find(env, name, &value))
        return fallback;
    if (as_integer(value, &integer) && integer >= least && integer <= most)
        return integer;
    farm_env_error(env, "%s \"%s\" must be a whole number from %" PRId64 " to %" PRId64,
                   kind_of(env), name, least, most);
    return fallback;
}

bool argument_truth(struct farm_env *env, const char *name, bool fallback)
{
    struct span value;
    int64_t integer;
    if (!find(env, name, &value))
        return fallback;
    if (as_integer(value, &integer) && (integer == 0 || integer == 1))
        return integer == 1;
    farm_env_error(env, "%s \"%s\" must be true or false", kind_of(env), name);
    return fallback;
}

const char *argument_text(struct farm_env *env, const char *name, const char *fallback)
{
    struct span value;
    if (!find(env, name, &value))
        return fallback;
    struct span text = wire_text(value);
    if (wire_type_of(value) != WIRE_STR || (text.size && memchr(text.data, '\0', text.size))) {
        farm_env_error(env, "%s \"%s\" must be text, with no NUL in it", kind_of(env), name);
        return fallback;
    }
    char *copy = must_allocate(text.size + 1, 1);
    span_copy_text(text, copy, text.size + 1);
    buffer_append(&instance_of(env)->owned, (const void *)&copy, sizeof copy);
    return copy;
}

void arguments_free_text(struct instance *instance)
{
    char **texts = (char **)instance->owned.data;
    for (size_t i = 0; i < instance->owned.size / sizeof *texts; i++)
        free(texts[i]);
    buffer_clear(&instance->owned);
}

/* Takes a list, a tuple or a typed array. False if it is none, or holds more than `most`. */
static bool as_numbers(struct span value, double *out, size_t most, size_t *count)
{
    struct wire_token token = first_token(value);
    struct typed_array array;
    if (value_as_array(&token, &array)) {
        *count = array.count;
        if (array.count <= most)
            dtype_convert(array.dtype, array.data, FARMER_FLOAT64, out, array.count);
        return array.count <= most;
    }

    bool is_tuple = token.type == WIRE_EXT && token.ext == EXT_TUPLE;
    struct reader reader = reader_of(is_tuple ? token.bytes : value);
    *count = read_array(&reader);
    if (reader.failed || *count > most)
        return false;
    for (size_t i = 0; i < *count; i++)
        if (!value_as_number(read_value(&reader), &out[i]))
            return false;
    return true;
}

size_t argument_numbers(struct farm_env *env, const char *name, double *out, size_t least,
                        size_t most)
{
    struct span value;
    size_t count;
    if (!find(env, name, &value))
        return 0;
    if (as_numbers(value, out, most, &count) && count >= least)
        return count;
    if (least == most)
        farm_env_error(env, "%s \"%s\" must be an array of %zu numbers", kind_of(env), name, most);
    else
        farm_env_error(env, "%s \"%s\" must be an array of %zu to %zu numbers", kind_of(env), name,
                       least, most);
    return 0;
}

static void refuse_kwarg(struct instance *instance, struct span name)
{
    char shown[LONGEST_NAME_SHOWN];
    span_copy_text(name, shown, sizeof shown);

    struct buffer known = {0};
    struct reader reader = reader_of(buffer_span(&instance->asked));
    while (reader.at != reader.end && !reader.failed) {
        struct span asked = read_text(&reader);
        buffer_printf(&known, "%s%.*s", known.size ? ", " : "", (int)asked.size,
                      (const char *)asked.data);
    }
    farm_env_error(&instance->env, "unknown kwarg \"%s\"; this env takes %s", shown,
                   known.size ? buffer_text(&known) : "none");
    buffer_free(&known);
}

void arguments_refuse_unasked(struct instance *instance)
{
    struct reader reader = reader_of(instance->callback.arguments);
    for (size_t pairs = read_map(&reader); pairs > 0; pairs--) {
        struct span name = wire_text(read_value(&reader));
        read_value(&reader);
        if (!was_asked(instance, name)) {
            refuse_kwarg(instance, name);
            return;
        }
    }
}
