#include "farmer/core/recorder.h"

#include "common/msgpack/writer.h"
#include "common/protocol/call.h"

/* The most that the log takes for an operation, beside its argument. */
#define OPERATION_OVERHEAD 16

static bool is_setter(const struct snapshot_operation *operation)
{
    return operation->op == OP_CALL && operation->status == FARM_OK &&
           call_effect_of(operation->argument) == CALL_SETS;
}

/* `calls` is an array of struct span. */
static void supersede(struct buffer *calls, struct span call)
{
    struct span *earlier = (struct span *)calls->data;
    size_t kept = 0;

    for (size_t i = 0; i < calls->size / sizeof call; i++) {
        if (!call_sets_the_same(earlier[i], call))
            earlier[kept++] = earlier[i];
    }
    calls->size = kept * sizeof call;
    buffer_append(calls, &call, sizeof call);
}

typedef void call_packer(struct buffer *out, struct span call);

/* Appends the last call that set each attribute, in their order, and returns how many there are. */
static size_t pack_setters(const struct recorder *recorder, call_packer *pack, struct buffer *out)
{
    struct reader log = reader_of(buffer_span(&recorder->log));
    struct snapshot_operation operation;
    struct buffer calls = {0};

    for (size_t left = recorder->has_setters ? recorder->count : 0; left; left--) {
        if (snapshot_read_operation(&log, &operation) && is_setter(&operation))
            supersede(&calls, operation.argument);
    }
    size_t count = calls.size / sizeof(struct span);
    for (size_t i = 0; i < count; i++)
        pack(out, ((const struct span *)calls.data)[i]);
    out->failed |= calls.failed || recorder->log.failed;
    buffer_free(&calls);
    return count;
}

static void pack_as_operation(struct buffer *out, struct span call)
{
    snapshot_pack_operation(out, &(struct snapshot_operation){OP_CALL, call, true, FARM_OK});
}

/* Leaves only the last value of each attribute, so that an endless episode takes bounded memory. */
static void compact(struct recorder *recorder)
{
    struct buffer kept = {0};

    recorder->count = pack_setters(recorder, pack_as_operation, &kept);
    buffer_swap(&recorder->log, &kept);
    buffer_free(&kept);
    recorder->older_count = recorder->count;
    recorder->older_size = recorder->log.size;
}

static struct span state_of(const struct recorder *recorder)
{
    return buffer_span(recorder->checkpoint.size ? &recorder->checkpoint : &recorder->start);
}

static size_t replay_size(const struct recorder *recorder)
{
    return state_of(recorder).size + recorder->log.size - recorder->older_size;
}

static bool has_room(const struct recorder *recorder, struct span argument)
{
    return replay_size(recorder) + argument.size + OPERATION_OVERHEAD <= recorder->limit;
}

static void add(struct recorder *recorder, const struct snapshot_operation *operation)
{
    bool could_replay = recorder_can_replay(recorder);
    bool sets = is_setter(operation);

    if (!could_replay && !sets)
        return;
    recorder->overflowed |= could_replay && !has_room(recorder, operation->argument);
    recorder->has_setters |= sets;
    snapshot_pack_operation(&recorder->log, operation);
    recorder->count++;
    recorder->overflowed |= recorder->log.failed;
    if (!recorder_can_replay(recorder))
        compact(recorder);
}

static void start_afresh(struct recorder *recorder, struct span start)
{
    buffer_assign(&recorder->start, start);
    buffer_clear(&recorder->effects);
    buffer_clear(&recorder->checkpoint);
    buffer_clear(&recorder->log);
    recorder->count = recorder->older_count = recorder->older_size = 0;
    recorder->digests = (struct digests){0};
    recorder->skips_infos = false;
    recorder->has_setters = recorder->incomplete = false;
    recorder->overflowed = recorder->start.failed;
}

void recorder_note_reset(struct recorder *recorder, struct span argument,
                         const struct transition *transition)
{
    struct span seed = wire_at(argument, 0);

    start_afresh(recorder, transition->start);
    recorder->seed_hash = wire_is_nil(seed) ? 0 : span_hash(seed, 0);
    if (!recorder->limit)
        return;
    add(recorder, &(struct snapshot_operation){.op = OP_RESET, .argument = argument});
    digests_add(&recorder->digests, transition);
}

/* A checkpoint is from before its step, so that there is always a result to verify it by. */
static void start_from_checkpoint(struct recorder *recorder, struct span checkpoint)
{
    compact(recorder);
    buffer_assign(&recorder->checkpoint, checkpoint);
    recorder->overflowed = recorder->checkpoint.failed;
    recorder->incomplete = false;
    recorder->digests = (struct digests){0};
    recorder->skips_infos = false;
}

void recorder_note_step(struct recorder *recorder, struct span action,
                        const struct transition *transition)
{
    if (transition->start.size) {
        recorder_note_reset(recorder, (struct span){NULL, 0}, transition);
        return;
    }
    if (recorder->limit && transition->checkpoint.size)
        start_from_checkpoint(recorder, transition->checkpoint);
    if (!recorder_can_replay(recorder))
        return;
    add(recorder, &(struct snapshot_operation){.op = OP_STEP, .argument = action});
    digests_add(&recorder->digests, transition);
}

void recorder_note_other(struct recorder *recorder, enum op op, struct span argument,
                         enum farm_status status)
{
    if (op != OP_CALL || call_effect_of(argument) != CALL_READS)
        add(recorder, &(struct snapshot_operation){op, argument, true, status});
}

void recorder_note_partial(struct recorder *recorder)
{
    recorder->incomplete = true;
}

void recorder_keep_only_setters(struct recorder *recorder)
{
    compact(recorder);
    recorder->older_count = recorder->older_size = 0;
    recorder->overflowed = recorder->log.failed;
    recorder->incomplete = false;
}

/* The state held the generator, so a seed that follows from it keeps a seeded run repeatable. */
void recorder_forget_state(struct recorder *recorder)
{
    if (!recorder->seed_hash && recorder->start.size)
        recorder->seed_hash = span_hash(buffer_span(&recorder->start), 0);
    start_afresh(recorder, (struct span){NULL, 0});
}

/* The part of the log that follows the checkpoint. */
static struct snapshot_items operations_of(const struct recorder *recorder)
{
    struct span log = buffer_span(&recorder->log);

    if (recorder->older_size)
        log = (struct span){log.data + recorder->older_size, log.size - recorder->older_size};
    return (struct snapshot_items){recorder_replay_length(recorder), log};
}

static bool has_failed(const struct recorder *recorder)
{
    return recorder->start.failed || recorder->checkpoint.failed || recorder->log.failed;
}

void recorder_pack_replay(const struct recorder *recorder, struct buffer *out)
{
    snapshot_pack_restore(out, &(struct snapshot){.state = state_of(recorder),
                                                  .mid_episode = recorder->checkpoint.size > 0,
                                                  .replays = true,
                                                  .takes_details = true,
                                                  .operations = operations_of(recorder)});
    out->failed |= has_failed(recorder);
}

const char *recorder_difference(const struct recorder *recorder, struct span answer,
                                bool compares_infos)
{
    struct snapshot_answer given = snapshot_read_answer(answer);

    if (!given.is_sound || given.digests.results != recorder->digests.results)
        return "its steps gave other results the second time";
    if (compares_infos && given.has_infos && !recorder->skips_infos &&
        given.digests.infos != recorder->digests.infos)
        return "its steps gave other infos the second time (compare_infos=False allows that)";
    return NULL;
}

void recorder_pack_restart(const struct recorder *recorder, struct buffer *out)
{
    struct buffer setters = {0};
    size_t count = pack_setters(recorder, pack_raw, &setters);

    snapshot_pack_restore(out, &(struct snapshot){.state = buffer_span(&recorder->start),
                                                  .diverge = true,
                                                  .effects = buffer_span(&recorder->effects),
                                                  .setters = {count, buffer_span(&setters)}});
    out->failed |= setters.failed || recorder->start.failed || recorder->effects.failed;
    buffer_free(&setters);
}

/* The saved state is from before the seed took effect, so by itself it would give an episode that
 * differs from run to run. A seed that follows from the last one gives another, repeatably. */
void recorder_pack_first_reset(const struct recorder *recorder, struct span wanted,
                               struct buffer *out)
{
    struct span seed = wire_at(wanted, 0);

    pack_array(out, 3);
    if (wire_is_nil(seed) && recorder->seed_hash)
        pack_uint(out, recorder->seed_hash % INT32_MAX);
    else
        pack_raw(out, seed);
    pack_raw(out, wire_at(wanted, 1));
    pack_uint(out, wanted.size ? wire_uint(wire_at(wanted, 2), OMIT_NOTHING) : OMIT_BOTH);
}

/* ---- The stored form ---- */

void recorder_pack(const struct recorder *recorder, struct buffer *out)
{
    struct snapshot_items older = {recorder->older_count,
                                   {recorder->log.data, recorder->older_size}};
    size_t mark = pack_map_open(out);

    pack_field_raw(out, "start", buffer_span(&recorder->start));
    pack_field_uint(out, "seed_hash", recorder->seed_hash);
    snapshot_pack_items(out, "before_checkpoint", older);
    pack_field_raw(out, "checkpoint", buffer_span(&recorder->checkpoint));
    snapshot_pack_items(out, "operations", operations_of(recorder));
    pack_field_uint(out, "digest", recorder->digests.results);
    if (!recorder->skips_infos)
        pack_field_uint(out, "info_digest", recorder->digests.infos);
    if (recorder->effects.size)
        pack_field_raw(out, "effects", buffer_span(&recorder->effects));
    out->failed |= recorder->effects.failed;
    pack_map_close(out, mark);
    out->failed |= has_failed(recorder);
}

/* What a list of operations holds. */
struct contents {
    bool is_sound, has_setters, has_results;
};

static struct contents contents_of(struct span array)
{
    struct contents contents = {.is_sound = wire_type_of(array) == WIRE_ARRAY};
    struct reader reader = reader_of(array);
    struct snapshot_operation operation;

    for (size_t left = read_array(&reader); left && contents.is_sound; left--) {
        contents.is_sound = snapshot_read_operation(&reader, &operation);
        contents.has_setters |= contents.is_sound && is_setter(&operation);
        contents.has_results |= contents.is_sound && !operation.has_status;
    }
    return contents;
}

bool recorder_can_unpack(struct span packed, bool replays)
{
    struct contents operations = contents_of(wire_get(packed, "operations"));

    return contents_of(wire_get(packed, "before_checkpoint")).is_sound && operations.is_sound &&
           (operations.has_results || !replays);
}

static void unpack_state(struct buffer *state, struct span packed)
{
    if (!wire_is_nil(packed))
        buffer_assign(state, packed);
}

static void unpack_operations(struct recorder *recorder, struct span array)
{
    struct snapshot_items items = snapshot_read_items(array);

    buffer_append(&recorder->log, items.bytes.data, items.bytes.size);
    recorder->count += items.count;
    recorder->has_setters |= contents_of(array).has_setters;
}

void recorder_unpack(struct recorder *recorder, struct span packed)
{
    recorder_free(recorder);
    recorder->limit = SIZE_MAX;
    unpack_state(&recorder->start, wire_get(packed, "start"));
    recorder->seed_hash = wire_uint(wire_get(packed, "seed_hash"), 0);
    unpack_operations(recorder, wire_get(packed, "before_checkpoint"));
    recorder->older_count = recorder->count;
    recorder->older_size = recorder->log.size;
    unpack_state(&recorder->checkpoint, wire_get(packed, "checkpoint"));
    unpack_operations(recorder, wire_get(packed, "operations"));
    unpack_state(&recorder->effects, wire_get(packed, "effects"));
    recorder->digests.results = wire_uint(wire_get(packed, "digest"), 0);
    recorder->digests.infos = wire_uint(wire_get(packed, "info_digest"), 0);
    recorder->skips_infos = wire_is_nil(wire_get(packed, "info_digest"));
}

void recorder_set_limit(struct recorder *recorder, size_t limit)
{
    recorder->limit = limit;
    recorder->overflowed |= replay_size(recorder) > limit;
    if (!recorder_can_replay(recorder))
        compact(recorder);
}

void recorder_free(struct recorder *recorder)
{
    buffer_free(&recorder->start);
    buffer_free(&recorder->effects);
    buffer_free(&recorder->checkpoint);
    buffer_free(&recorder->log);
    *recorder = (struct recorder){0};
}
