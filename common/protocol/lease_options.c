#include "common/protocol/lease_options.h"

#include <strings.h>

#include "common/base/quote.h"
#include "common/config/json_to_msgpack.h"
#include "common/config/units.h"
#include "common/msgpack/writer.h"
#include "common/protocol/rpc.h"
#include "common/protocol/shard.h"

#define AUTORESET_NAMES "\"next_step\", \"same_step\" or \"disabled\""

static bool is_map(struct span value)
{
    return wire_type_of(value) == WIRE_MAP;
}

static enum farm_status parse_json_object(const char *text, struct buffer *out,
                                          struct farm_error *err)
{
    return json_to_msgpack(text, "the JSON", out, err);
}

static bool is_autoreset(struct span value)
{
    enum autoreset mode;
    return autoreset_from_name(wire_text(value), &mode);
}

static enum farm_status parse_autoreset(const char *text, struct buffer *out,
                                        struct farm_error *err)
{
    enum autoreset mode;

    if (!autoreset_from_name(span_of_text(text), &mode))
        return farm_fail(err, FARM_EINVAL, "%s is not " AUTORESET_NAMES, quote(text).text);
    pack_text(out, text);
    return FARM_OK;
}

static bool is_array(struct span value)
{
    return wire_type_of(value) == WIRE_ARRAY;
}

static enum farm_status parse_class_names(const char *text, struct buffer *out,
                                          struct farm_error *err)
{
    size_t mark = pack_array_open(out);
    size_t count = 0;
    (void)err;

    for (; *(text += strspn(text, ", ")); text += strcspn(text, ", "), count++)
        pack_str(out, (struct span){(const uint8_t *)text, strcspn(text, ", ")});
    pack_array_close(out, mark, count);
    return FARM_OK;
}

static bool is_positive(struct span value)
{
    return wire_real(value, 0) > 0;
}

static enum farm_status parse_timeout(const char *text, struct buffer *out, struct farm_error *err)
{
    mono_ms timeout = 0;
    enum farm_status status = units_parse_duration(text, &timeout, err);

    if (status == FARM_OK && timeout == 0)
        return farm_fail(err, FARM_EINVAL, "it must be above 0");
    pack_real(out, clock_to_seconds(timeout));
    return status;
}

static bool is_packing(struct span value)
{
    return wire_uint(value, 0) > 0 || span_is(wire_text(value), "auto");
}

static enum farm_status parse_packing(const char *text, struct buffer *out, struct farm_error *err)
{
    uint64_t count;

    if (strcasecmp(text, "auto") == 0)
        pack_text(out, "auto");
    else if (units_parse_count(text, 1, MAX_ITEMS_IN_FLIGHT, &count, NULL) == FARM_OK)
        pack_uint(out, count);
    else
        return farm_fail(err, FARM_EINVAL, "%s is neither \"auto\" nor a whole number from 1 to %d",
                         quote(text).text, MAX_ITEMS_IN_FLIGHT);
    return FARM_OK;
}

static bool is_not_negative(struct span value)
{
    return wire_real(value, -1) >= 0;
}

static bool is_text(struct span value)
{
    return wire_text(value).size > 0;
}

static enum farm_status parse_on_fault(const char *text, struct buffer *out, struct farm_error *err)
{
    static const char *const names[] = {
        [ON_FAULT_TRUNCATE] = "truncate", [ON_FAULT_RAISE] = "raise", [ON_FAULT_REPLAY] = "replay"};

    for (size_t policy = 0; policy < sizeof names / sizeof *names; policy++) {
        if (strcmp(text, names[policy]) == 0) {
            pack_uint(out, policy);
            return FARM_OK;
        }
    }
    return farm_fail(err, FARM_EINVAL, "%s is not \"truncate\", \"raise\" or \"replay\"",
                     quote(text).text);
}

static bool is_shard(struct span value)
{
    return wire_type_of(value) == WIRE_BOOL || wire_uint(value, UINT64_MAX) <= MAX_SHARD_ROWS;
}

static enum farm_status parse_shard(const char *text, struct buffer *out, struct farm_error *err)
{
    uint64_t rows;

    if (strcasecmp(text, "true") == 0)
        pack_bool(out, true);
    else if (units_parse_count(text, 1, MAX_SHARD_ROWS, &rows, NULL) == FARM_OK)
        pack_uint(out, rows);
    else
        return farm_fail(err, FARM_EINVAL, "a shard has 1 to %d rows, not %s", MAX_SHARD_ROWS,
                         quote(text).text);
    return FARM_OK;
}

static bool is_off(struct span value)
{
    return span_is(wire_text(value), "off");
}

static enum farm_status parse_check(const char *text, struct buffer *out, struct farm_error *err)
{
    enum farm_status status = option_kind_bool.parse(text, out, err);
    bool checks = wire_is_true(buffer_span(out));

    buffer_clear(out);
    if (!checks)
        pack_text(out, "off");
    return status;
}

static const struct option_kind kind_check = {is_off, "\"off\"", parse_check};
static const struct option_kind kind_shard = {is_shard, "true, or at most 65536 rows", parse_shard};
static const struct option_kind kind_map = {is_map, "a map", parse_json_object};
static const struct option_kind kind_autoreset = {is_autoreset, AUTORESET_NAMES, parse_autoreset};
static const struct option_kind kind_classes = {is_array, "an array of class names",
                                                parse_class_names};
static const struct option_kind kind_timeout = {is_positive, "seconds, above 0", parse_timeout};
static const struct option_kind kind_packing = {is_packing, "a whole number above 0, or \"auto\"",
                                                parse_packing};
static const struct option_kind kind_seconds = {is_not_negative, "seconds", NULL};
static const struct option_kind kind_text = {is_text, "text", NULL};
static const struct option_kind kind_on_fault = {.parse = parse_on_fault};

const struct option_spec lease_options[LEASE_OPTION_COUNT] = {
    [OPTION_ENV_KWARGS] = {"env_kwargs", &kind_map, OPTION_REUSE_KEY},
    [OPTION_AUTORESET] = {"autoreset", &kind_autoreset, OPTION_REUSE_KEY},
    [OPTION_FAULT_ON] = {"fault_on", &kind_classes, OPTION_REUSE_KEY},
    [OPTION_CONSTRUCT_TIMEOUT] = {"construct_timeout", &kind_timeout, OPTION_REUSE_KEY},
    [OPTION_RESET_TIMEOUT] = {"reset_timeout", &kind_timeout, OPTION_REUSE_KEY},
    [OPTION_STEP_TIMEOUT] = {"step_timeout", &kind_timeout, OPTION_REUSE_KEY},
    [OPTION_RECYCLE_EPISODES] = {"recycle_episodes", &option_kind_count, OPTION_REUSE_KEY},
    [OPTION_RECYCLE_STEPS] = {"recycle_steps", &option_kind_count, OPTION_REUSE_KEY},
    [OPTION_RECYCLE_MEMORY] = {"recycle_memory", &option_kind_size, OPTION_REUSE_KEY},
    [OPTION_CHECKPOINT_STEPS] = {"checkpoint_steps", &option_kind_count, OPTION_REUSE_KEY},
    [OPTION_START_RECORDS] = {"start_records", &option_kind_bool,
                              OPTION_REUSE_KEY | OPTION_WIRE_ONLY},
    [OPTION_ENVS_PER_WORKER] = {"envs_per_worker", &kind_packing, 0},
    [OPTION_REUSE] = {"reuse", &option_kind_bool, 0},
    [OPTION_VECTOR_ENV] = {"vector_env", &kind_shard, OPTION_REUSE_KEY},
    [OPTION_CHECK_ACTIONS] = {"check_actions", &kind_check, OPTION_REUSE_KEY},
    [OPTION_WAIT] = {"wait", &kind_seconds, OPTION_WIRE_ONLY},
    [OPTION_TOKEN] = {"token", &kind_text, OPTION_WIRE_ONLY},
    [OPTION_PARENT] = {"parent", &kind_text, OPTION_WIRE_ONLY},
    [OPTION_ON_FAULT] = {"on_fault", &kind_on_fault, OPTION_CLIENT_ONLY},
    [OPTION_REPLAY_LIMIT] = {"replay_limit", &option_kind_size, OPTION_CLIENT_ONLY},
    [OPTION_COMPARE_INFOS] = {"compare_infos", &kind_check, OPTION_CLIENT_ONLY},
    [OPTION_SPARES] = {"spares", &option_kind_count, OPTION_CLIENT_ONLY},
    [OPTION_SNAPSHOTS] = {"snapshots", &option_kind_bool, OPTION_CLIENT_ONLY},
};

static enum farm_status parse_value(const struct option_spec *spec, const char *text,
                                    struct buffer *value, struct farm_error *err)
{
    buffer_clear(value);
    if (spec->kind->parse(text, value, err) != FARM_OK) {
        error_prefix(err, "%s", spec->name);
        return FARM_EINVAL;
    }
    return value->failed ? farm_out_of_memory(err) : FARM_OK;
}

enum farm_status lease_options_parse(const struct farmer_option *options,
                                     struct buffer values[LEASE_OPTION_COUNT],
                                     struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    for (; status == FARM_OK && options && options->name; options++) {
        size_t index;
        status = option_find(span_of_text(options->name), lease_options, LEASE_OPTION_COUNT,
                             OPTION_WIRE_ONLY, &index, err);
        if (status == FARM_OK && options->value)
            status = parse_value(&lease_options[index], options->value, &values[index], err);
    }
    return status;
}

static bool is_default(struct span value)
{
    if (wire_type_of(value) == WIRE_BOOL)
        return !wire_is_true(value);
    return wire_is_nil(value) || wire_real(value, 1) == 0;
}

void lease_options_pack(const struct span values[LEASE_OPTION_COUNT], struct buffer *out)
{
    size_t mark = pack_map_open(out);

    for (size_t i = 0; i < LEASE_OPTION_COUNT; i++) {
        if (!(lease_options[i].flags & OPTION_CLIENT_ONLY) && !is_default(values[i]))
            pack_field_raw(out, lease_options[i].name, values[i]);
    }
    pack_map_close(out, mark);
}

void lease_options_pack_reuse_key(const struct span values[LEASE_OPTION_COUNT], struct buffer *out)
{
    for (size_t i = 0; i < LEASE_OPTION_COUNT; i++) {
        if (lease_options[i].flags & OPTION_REUSE_KEY)
            pack_raw(out, values[i]);
    }
}
