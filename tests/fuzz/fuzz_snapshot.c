/* Stored snapshots. The input is read as it is, and again with its checksum put right. */
#include "common/msgpack/writer.h"
#include "farmer/core/stored_snapshot.h"
#include "tests/fuzz/fuzz.h"

/* What goes to a farm must be exactly one value, or it would spoil the items after it. */
static void check_item(const struct recorder *recorder,
                       void (*pack)(const struct recorder *, struct buffer *))
{
    struct buffer item = {0};

    pack(recorder, &item);
    struct reader reader = reader_of(buffer_span(&item));
    INVARIANT(read_value(&reader).size == item.size && !reader.failed);
    buffer_free(&item);
}

static void check_snapshot(struct span bytes)
{
    struct stored_snapshot stored, again;
    struct farm_error err;
    struct recorder recorder = {0};
    struct episode episode = {0};
    struct buffer packed = {0};

    if (!accepted(stored_snapshot_read(bytes, &stored, &err), &err))
        return;
    recorder_unpack(&recorder, stored.record);
    INVARIANT(episode_take_reset(&episode, stored.last, 0));
    check_item(&recorder, recorder_pack_replay);
    stored_snapshot_pack(&packed, &stored.origin, &recorder, &episode, stored.fault);
    INVARIANT(stored_snapshot_read(buffer_span(&packed), &again, NULL) == FARM_OK);
    INVARIANT(again.over == stored.over && span_equal(again.fault, stored.fault));
    recorder_set_limit(&recorder, 0);
    check_item(&recorder, recorder_pack_restart);
    buffer_free(&packed);
    episode_free(&episode);
    recorder_free(&recorder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = {data, size};
    struct span body = wire_at(input, 2);
    struct buffer mended = {0};

    check_snapshot(input);
    if (!body.size)
        return 0;
    buffer_append(&mended, data, (size_t)(body.data - data) + body.size);
    pack_uint(&mended, span_hash(body, 0));
    check_snapshot(buffer_span(&mended));
    buffer_free(&mended);
    return 0;
}
