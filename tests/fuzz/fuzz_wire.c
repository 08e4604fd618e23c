/* The scanner and the reader against msgpack-c, and what a farmer reads of a reply: the envelope,
 * errors, wrapped payloads and transitions. The input is a byte that seeds the splitting, then a
 * message. */
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/msgpack/scanner.h"
#include "common/msgpack/writer.h"
#include "common/protocol/arena_ref.h"
#include "common/protocol/compression.h"
#include "common/protocol/rpc.h"
#include "farmer/core/episode.h"
#include "farmer/core/recorder.h"
#include "tests/fuzz/fuzz.h"

#define MAX_SIZE 4096
#define NOTHING ((struct span){NULL, 0})

static bool same_bytes(struct span ours, const char *theirs, size_t size)
{
    return span_equal(ours, (struct span){(const uint8_t *)theirs, size});
}

static bool same_value(struct reader *reader, const msgpack_object *object);

static bool same_children(struct reader *reader, const msgpack_object *object)
{
    bool same = true;
    if (object->type == MSGPACK_OBJECT_ARRAY) {
        for (size_t i = 0; same && i < object->via.array.size; i++)
            same = same_value(reader, &object->via.array.ptr[i]);
        return same;
    }
    for (size_t i = 0; same && i < object->via.map.size; i++)
        same = same_value(reader, &object->via.map.ptr[i].key) &&
               same_value(reader, &object->via.map.ptr[i].val);
    return same;
}

static bool same_value(struct reader *reader, const msgpack_object *object)
{
    struct wire_token token = read_token(reader);
    const msgpack_object_union *via = &object->via;

    switch (object->type) {
    case MSGPACK_OBJECT_NIL:
        return token.type == WIRE_NIL;
    case MSGPACK_OBJECT_BOOLEAN:
        return token.type == WIRE_BOOL && token.truth == via->boolean;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return token.type == WIRE_UINT && token.natural == via->u64;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return token.type == WIRE_NEGATIVE && token.negative == via->i64;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return token.type == WIRE_FLOAT && token.natural == via->u64;
    case MSGPACK_OBJECT_STR:
        return token.type == WIRE_STR && same_bytes(token.bytes, via->str.ptr, via->str.size);
    case MSGPACK_OBJECT_BIN:
        return token.type == WIRE_BIN && same_bytes(token.bytes, via->bin.ptr, via->bin.size);
    case MSGPACK_OBJECT_EXT:
        return token.type == WIRE_EXT && token.ext == via->ext.type &&
               same_bytes(token.bytes, via->ext.ptr, via->ext.size);
    case MSGPACK_OBJECT_ARRAY:
        return token.type == WIRE_ARRAY && token.count == via->array.size &&
               same_children(reader, object);
    case MSGPACK_OBJECT_MAP:
        return token.type == WIRE_MAP && token.count == via->map.size &&
               same_children(reader, object);
    }
    return false;
}

/* msgpack-c allocates whatever a header claims, so it is spared those that claim too much. */
static bool claims_too_much(struct span input)
{
    struct wire_token token;
    for (size_t at = 0, length; at < input.size; at += length + wire_content_size(&token)) {
        length = wire_header((struct span){input.data + at, input.size - at}, &token);
        if (!length)
            break;
        if (wire_children(&token) > MAX_SIZE || wire_content_size(&token) > MAX_SIZE)
            return true;
    }
    return false;
}

static void compare_with_msgpack_c(struct span input)
{
    struct reader reader = reader_of(input);
    struct span value = read_value(&reader);
    msgpack_unpacked theirs;
    size_t size = 0;

    if (claims_too_much(input))
        return;
    msgpack_unpacked_init(&theirs);
    int verdict = msgpack_unpack_next(&theirs, (const char *)input.data, input.size, &size);
    if (verdict == MSGPACK_UNPACK_SUCCESS) {
        INVARIANT(!reader.failed && value.size == size);
        reader = reader_of(value);
        INVARIANT(same_value(&reader, &theirs.data) && reader.at == reader.end);
    } else if (verdict != MSGPACK_UNPACK_NOMEM_ERROR) { /* Its word for more than 32 levels. */
        INVARIANT(reader.failed);
    }
    msgpack_unpacked_destroy(&theirs);
}

static enum farm_status scan_in_pieces(struct span input, uint64_t seed, size_t *size)
{
    struct scanner scanner = {0};
    enum farm_status status = FARM_OK;
    size_t longest = 1 + seed + input.size / 32;

    *size = 0;
    for (size_t known = 0; known < input.size && status == FARM_OK && !*size;) {
        known = size_min(input.size, known + 1 + random_next(&seed) % longest);
        struct span part = exact_copy((struct span){input.data, known});
        status = scanner_scan(&scanner, part, MAX_SIZE, size, NULL);
        free((void *)part.data);
    }
    return status;
}

/* The message at the start of `input`, or nothing. */
static struct span scan(struct span input, uint64_t seed)
{
    struct reader reader = reader_of(input);
    struct span value = read_value(&reader);
    struct farm_error err;
    size_t size;
    size_t size_in_pieces;

    enum farm_status status = scanner_scan(&(struct scanner){0}, input, MAX_SIZE, &size, &err);
    INVARIANT(scan_in_pieces(input, seed, &size_in_pieces) == status && size_in_pieces == size);
    if (accepted(status, &err))
        INVARIANT(size ? size == value.size && size <= MAX_SIZE : reader.failed);
    else if (status != FARM_ELIMIT)
        INVARIANT(reader.failed || wire_type_of(value) != WIRE_ARRAY);
    return (struct span){input.data, size};
}

static void read_error(struct span error)
{
    struct farm_error err;
    struct buffer safe = {0};

    INVARIANT(!accepted(rpc_read_error(error, &err), &err));
    text_append_safe(&safe, span_of_text(err.message));
    INVARIANT(span_is(buffer_span(&safe), err.message));
    buffer_free(&safe);
}

/* Whatever has been recorded, the snapshots and the reset that it gives are well formed. */
static void record(const struct transition *transition, struct span argument)
{
    struct recorder recorder = {.limit = 512};
    struct buffer packed = {0};

    recorder_note_reset(&recorder, argument, transition);
    recorder_note_other(&recorder, OP_CALL, transition->observation, FARM_OK);
    recorder_note_step(&recorder, transition->info, transition);
    recorder_note_other(&recorder, OP_CALL, transition->info, FARM_OK);
    pack_array(&packed, 4);
    transition_pack(&packed, transition);
    recorder_pack_replay(&recorder, &packed);
    recorder_pack_restart(&recorder, &packed);
    recorder_pack_first_reset(&recorder, argument, &packed);
    INVARIANT(is_one_value(buffer_span(&packed)));
    recorder_free(&recorder);
    buffer_free(&packed);
}

static void play_episode(struct span payload, struct span next)
{
    struct span fault = span_of_text("lost");
    struct episode episode = {0};

    if (episode_take_reset(&episode, payload, 1)) {
        INVARIANT(episode_take_step(&episode, payload, 2));
        record(&episode.transition, next);

        if (!episode_truncate(&episode, fault, span_of_text("episode"), next, 3))
            INVARIANT(episode_truncate(&episode, fault, NOTHING, NOTHING, 3));
        INVARIANT(episode.transition.truncated &&
                  span_equal(wire_text(wire_get(episode.transition.info, "fault")), fault));
    }
    episode_free(&episode);
}

static void unwrap(struct span payload)
{
    struct buffer squeezed = {0};
    struct buffer room = {0};
    struct span inside = payload;
    struct arena_ref place;

    if (arena_ref_read(payload, &place, &inside))
        INVARIANT(inside.data + inside.size == payload.data + payload.size);
    inside = payload;
    if (compression_unpack(&inside, MAX_SIZE, &room))
        INVARIANT(is_one_value(inside) && inside.size <= MAX_SIZE);
    if (wire_type_of(payload) != WIRE_EXT) {
        compression_pack(&squeezed, payload);
        inside = buffer_span(&squeezed);
        INVARIANT(compression_unpack(&inside, MAX_SIZE, &room) && span_equal(inside, payload));
    }
    buffer_free(&squeezed);
    buffer_free(&room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rpc_message rpc;

    if (!size)
        return 0;
    struct span input = {data + 1, size - 1};
    compare_with_msgpack_c(input);
    struct span message = exact_copy(scan(input, data[0]));
    bool understood = message.size && rpc_read(message, &rpc);
    if (understood && rpc.kind == RPC_RESPONSE) {
        INVARIANT(is_one_value(rpc.error) && is_one_value(rpc.result));
        read_error(rpc.error);
        unwrap(rpc.result);
        play_episode(wire_at(rpc.result, 0), wire_at(rpc.result, 1));
    } else if (understood) {
        INVARIANT(is_one_value(rpc.params));
    }
    free((void *)message.data);
    return 0;
}
