#include "common/protocol/snapshot.h"

#include "common/msgpack/writer.h"

enum {
    HANDOVER_STATE,
    HANDOVER_SEED,
    HANDOVER_OPTIONS,
    HANDOVER_LAST,
    HANDOVER_ENDED,
    HANDOVER_OMITTED,
    HANDOVER_FIELD_COUNT
};

void snapshot_pack_operation(struct buffer *out, const struct snapshot_operation *operation)
{
    pack_array(out, operation->has_status ? 3 : 2);
    pack_text(out, op_name(operation->op));
    pack_raw(out, operation->argument);
    if (operation->has_status)
        pack_uint(out, operation->status);
}

bool snapshot_read_operation(struct reader *reader, struct snapshot_operation *operation)
{
    size_t fields = read_array(reader);
    struct span name = read_text(reader);

    operation->argument = read_value(reader);
    operation->has_status = fields > 2;
    uint64_t status = operation->has_status ? read_uint(reader) : FARM_OK;
    operation->status = status < STATUS_COUNT ? (enum farm_status)status : FARM_EPROTOCOL;
    for (size_t field = 3; field < fields && !reader->failed; field++)
        read_value(reader);
    return fields >= 2 && !reader->failed && op_from_name(name, &operation->op) &&
           operation->op <= OP_CALL;
}

void snapshot_pack_items(struct buffer *out, const char *key, struct snapshot_items items)
{
    pack_text(out, key);
    pack_array(out, items.count);
    buffer_append(out, items.bytes.data, items.bytes.size);
}

struct snapshot_items snapshot_read_items(struct span array)
{
    struct reader reader = reader_of(array);
    size_t count = read_array(&reader);

    return (struct snapshot_items){count, {reader.at, count ? reader_left(&reader) : 0}};
}

void snapshot_pack_restore(struct buffer *out, const struct snapshot *snapshot)
{
    pack_map(out, (snapshot->replays ? 6 : 4) + (snapshot->effects.size > 0));
    pack_field_raw(out, "state", snapshot->state);
    pack_field_bool(out, "mid_episode", snapshot->mid_episode);
    pack_field_bool(out, "diverge", snapshot->diverge);
    snapshot_pack_items(out, "calls", snapshot->setters);
    if (snapshot->effects.size)
        pack_field_raw(out, "effects", snapshot->effects);
    if (!snapshot->replays)
        return;
    snapshot_pack_items(out, "replay", snapshot->operations);
    pack_field_bool(out, "details", snapshot->takes_details);
}

struct snapshot snapshot_read_restore(struct span packed)
{
    struct span state = wire_get(packed, "state");
    struct span effects = wire_get(packed, "effects");
    struct span operations = wire_get(packed, "replay");

    return (struct snapshot){.state = wire_is_nil(state) ? (struct span){NULL, 0} : state,
                             .mid_episode = wire_is_true(wire_get(packed, "mid_episode")),
                             .diverge = wire_is_true(wire_get(packed, "diverge")),
                             .setters = snapshot_read_items(wire_get(packed, "calls")),
                             .effects = wire_is_nil(effects) ? (struct span){NULL, 0} : effects,
                             .takes_details = wire_is_true(wire_get(packed, "details")),
                             .replays = !wire_is_nil(operations),
                             .operations = snapshot_read_items(operations)};
}

void snapshot_pack_handover(struct buffer *out, const struct snapshot *snapshot)
{
    pack_array(out, HANDOVER_FIELD_COUNT);
    pack_raw(out, snapshot->state);
    pack_raw(out, snapshot->seed);
    pack_raw(out, snapshot->options);
    pack_raw(out, snapshot->last);
    pack_bool(out, snapshot->ended);
    pack_uint(out, snapshot->omitted);
}

struct snapshot snapshot_read_handover(struct span packed)
{
    return (struct snapshot){.state = wire_or_nil(wire_at(packed, HANDOVER_STATE)),
                             .seed = wire_at(packed, HANDOVER_SEED),
                             .options = wire_at(packed, HANDOVER_OPTIONS),
                             .omitted = wire_uint(wire_at(packed, HANDOVER_OMITTED), OMIT_NOTHING),
                             .last = wire_at(packed, HANDOVER_LAST),
                             .ended = wire_is_true(wire_at(packed, HANDOVER_ENDED))};
}

void snapshot_pack_answer(struct buffer *out, const struct snapshot *snapshot,
                          struct digests digests, struct span warning)
{
    if (snapshot->takes_details)
        pack_array(out, 3);
    pack_uint(out, digests.results);
    if (!snapshot->takes_details)
        return;
    pack_uint(out, digests.infos);
    pack_raw(out, warning);
}

struct snapshot_answer snapshot_read_answer(struct span packed)
{
    bool has_details = wire_type_of(packed) == WIRE_ARRAY;
    struct span results = has_details ? wire_at(packed, 0) : packed;

    return (struct snapshot_answer){
        .is_sound = wire_type_of(results) == WIRE_UINT,
        .has_infos = has_details,
        .digests = {wire_uint(results, 0), wire_uint(wire_at(packed, 1), 0)},
        .warning = wire_text(wire_at(packed, 2))};
}
