#include "farmer/core/stored_snapshot.h"

#include <inttypes.h>

#include "common/msgpack/writer.h"

#define MAGIC "envfarm snapshot"

enum { FIELD_MAGIC, FIELD_FORMAT, FIELD_BODY, FIELD_CHECKSUM, FIELD_COUNT };

static void pack_field_str(struct buffer *out, const char *key, struct span text)
{
    pack_text(out, key);
    pack_str(out, text);
}

/* The record has the saved states already. With "same_step", the transition that begins an episode
 * also tells how the one before it ended, which is no part of this one. */
static void pack_last(struct buffer *out, const struct transition *transition)
{
    struct transition last = *transition;

    last.start = last.checkpoint = last.timing = last.warning = (struct span){NULL, 0};
    if (last.final_observation.size)
        last = (struct transition){.observation = last.observation, .info = last.info};
    transition_pack(out, &last);
}

void stored_snapshot_pack(struct buffer *out, const struct snapshot_origin *origin,
                          const struct recorder *recorder, const struct episode *episode,
                          struct span fault)
{
    pack_array(out, FIELD_COUNT);
    pack_text(out, MAGIC);
    pack_uint(out, STORED_SNAPSHOT_FORMAT);

    size_t body = out->size;
    size_t mark = pack_map_open(out);
    pack_field_str(out, "env", origin->env);
    pack_field_str(out, "identity", origin->identity);
    pack_field_str(out, "fingerprint", origin->fingerprint);
    pack_field_uint(out, "spaces", origin->spaces);
    pack_field_uint(out, "arguments", origin->arguments);
    pack_text(out, "record");
    recorder_pack(recorder, out);
    pack_text(out, "last");
    pack_last(out, &episode->transition);
    pack_field_uint(out, "length", episode->length);
    pack_field_str(out, "fault", fault);
    pack_map_close(out, mark);
    if (!out->failed)
        pack_uint(out, span_hash((struct span){out->data + body, out->size - body}, 0));
}

static enum farm_status check_header(struct span bytes, struct farm_error *err)
{
    struct wire_token token;
    size_t header = wire_header(bytes, &token);
    struct reader reader = reader_of(bytes);

    if (!header || token.type != WIRE_ARRAY || !read_array(&reader) ||
        !span_is(read_text(&reader), MAGIC))
        return farm_fail(err, FARM_EINVAL, "these bytes are not an envfarm snapshot");

    uint64_t format = read_uint(&reader);
    if (format > STORED_SNAPSHOT_FORMAT)
        return farm_fail(err, FARM_EINVAL,
                         "the snapshot has format %" PRIu64 ", and this envfarm reads only up to "
                         "format %d: upgrade it",
                         format, STORED_SNAPSHOT_FORMAT);
    return FARM_OK;
}

/* The scanner holds the bytes to the limits of a message, since their parts go into one. */
static bool is_whole(struct span bytes)
{
    struct scanner scanner = {0};
    size_t size = 0;

    return scanner_scan(&scanner, bytes, bytes.size, &size, NULL) == FARM_OK &&
           size == bytes.size && wire_uint(wire_at(bytes, FIELD_FORMAT), 0) &&
           wire_uint(wire_at(bytes, FIELD_CHECKSUM), 0) == span_hash(wire_at(bytes, FIELD_BODY), 0);
}

static bool read_body(struct span body, struct stored_snapshot *out)
{
    struct transition last;

    *out =
        (struct stored_snapshot){.origin = {.env = wire_text(wire_get(body, "env")),
                                            .identity = wire_text(wire_get(body, "identity")),
                                            .fingerprint = wire_text(wire_get(body, "fingerprint")),
                                            .spaces = wire_uint(wire_get(body, "spaces"), 0),
                                            .arguments = wire_uint(wire_get(body, "arguments"), 0)},
                                 .record = wire_get(body, "record"),
                                 .last = wire_get(body, "last"),
                                 .length = wire_uint(wire_get(body, "length"), 0),
                                 .fault = wire_text(wire_get(body, "fault"))};
    if (!transition_read(out->last, &last) || last.final_observation.size)
        return false;
    out->over = last.terminated || last.truncated;
    return recorder_can_unpack(out->record, !out->fault.size);
}

enum farm_status stored_snapshot_read(struct span bytes, struct stored_snapshot *out,
                                      struct farm_error *err)
{
    enum farm_status status = check_header(bytes, err);

    if (status != FARM_OK)
        return status;
    if (!is_whole(bytes) || !read_body(wire_at(bytes, FIELD_BODY), out))
        return farm_fail(err, FARM_EINVAL, "the snapshot is damaged or cut short");
    return FARM_OK;
}
