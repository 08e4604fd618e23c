#include "farmer/lease/upload.h"

#include "common/msgpack/writer.h"

/* More than the rest of a request takes. */
#define ROOM_FOR_FIELDS 128

/* `packed` is [file, offset, size]. False if the project has no such bytes. */
static bool find_part(const struct project *project, struct span packed, struct span *part)
{
    uint64_t file = wire_uint(wire_at(packed, 0), UINT64_MAX);
    uint64_t offset = wire_uint(wire_at(packed, 1), UINT64_MAX);
    uint64_t size = wire_uint(wire_at(packed, 2), UINT64_MAX);

    if (file >= project->manifest.count || offset > project->manifest.files[file].size ||
        size > project->manifest.files[file].size - offset)
        return false;
    *part = (struct span){project->content.data + project->offsets[file] + offset, size};
    return true;
}

/* Gives the size of the parts, and appends them unless `out` is NULL. SIZE_MAX if any is wrong. */
static size_t join_parts(const struct project *project, struct span parts, struct buffer *out)
{
    struct reader reader = reader_of(parts);
    size_t total = 0;

    for (size_t left = read_array(&reader); left; left--) {
        struct span part;
        if (!find_part(project, read_value(&reader), &part))
            return SIZE_MAX;
        if (out)
            buffer_append(out, part.data, part.size);
        total += part.size;
    }
    return total;
}

static uint32_t begin_request(const struct project *project, struct connection *connection,
                              size_t more_fields)
{
    uint32_t id = connection_request(connection, "ship", 1);

    pack_map(&connection->stream.out, 1 + more_fields);
    pack_field_text(&connection->stream.out, "name",
                    project_name_at(project, connection->farm).text);
    return id;
}

static enum farm_status send_manifest(const struct project *project, struct connection *connection,
                                      uint32_t *request, struct farm_error *err)
{
    if (project->packed_manifest.size + ROOM_FOR_FIELDS > connection->facts.max_message)
        return farm_fail(err, FARM_EINVAL,
                         "the list of the project's %zu files passes its --max-message",
                         project->manifest.count);
    *request = begin_request(project, connection, 1);
    pack_field_raw(&connection->stream.out, "manifest", buffer_span(&project->packed_manifest));
    return FARM_OK;
}

static enum farm_status send_piece(const struct project *project, struct connection *connection,
                                   struct span answer, uint32_t *request, struct farm_error *err)
{
    struct buffer *out = &connection->stream.out;
    struct span parts = wire_get(answer, "parts");
    size_t size = join_parts(project, parts, NULL);

    if (size > connection->facts.max_message - ROOM_FOR_FIELDS)
        return farm_fail(err, FARM_EPROTOCOL, "it asks for bytes that the project does not have");
    *request = begin_request(project, connection, 2);
    pack_field_uint(out, "piece", wire_uint(wire_get(answer, "piece"), 0));
    pack_text(out, "data");
    pack_bin_header(out, size);
    join_parts(project, parts, out);
    return FARM_OK;
}

enum farm_status upload_continue(struct project *project, struct connection *connection,
                                 struct span answer, uint32_t *request, struct farm_error *err)
{
    *request = 0;
    if (wire_is_true(wire_get(answer, "unknown")))
        return send_manifest(project, connection, request, err);
    if (!wire_is_nil(wire_get(answer, "parts")))
        return send_piece(project, connection, answer, request, err);
    if (!wire_is_true(wire_get(answer, "ready")))
        *request = begin_request(project, connection, 0);
    return FARM_OK;
}

enum farm_status upload_do_without(struct project *project, const struct connection *connection,
                                   struct farm_error *err)
{
    const struct farm_facts *facts = &connection->facts;
    struct farm_error warning;

    if (project->is_required)
        return project_explain_lack(facts, FARM_ENOENV, "take the files that `ship` names", err);
    if (project->manifest.count > 1) { /* One file is only the settings. */
        project_explain_lack(
            facts, FARM_ENOENV,
            "take the project, so it uses its own copies of your modules, unchecked", &warning);
        project_warn(project, connection->farm, span_of_text(warning.message));
    }
    return FARM_OK;
}
