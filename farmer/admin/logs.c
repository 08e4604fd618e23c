/* The topics "logs" and "errors": the farms' entries, merged by time.
 *
 * The document's cursor is the text of a JSON object that gives each farm's [boot, cursor]. */
#include "common/msgpack/writer.h"
#include "farmer/admin/query.h"

static enum farm_status read_cursor(struct query *query, struct farm_error *err)
{
    const char *after = query->question.after;

    query->scratch = json_loads(after ? after : "{}", 0, NULL);
    if (!json_is_object(query->scratch))
        return farm_fail(err, FARM_EINVAL, "after: it is not the cursor of an earlier answer");
    return FARM_OK;
}

static void ask_for_entries(const struct query *query, struct dialogue *dialogue)
{
    const struct question *question = &query->question;
    const json_t *place = json_object_get(query->scratch, text_at(dialogue->row, "farm"));
    json_t *boot = document_text(span_of_text(dialogue->connection->facts.boot.text));
    struct buffer *out = dialogue_ask(dialogue, query->topic->name, 1);

    pack_map(out, (size_t)(place != NULL) + (question->lease != 0) + (question->limit != 0));
    if (place) { /* All that a farm has written since it started again is new. */
        bool same_boot = json_equal(json_array_get(place, 0), boot);
        pack_field_uint(out, "after",
                        same_boot ? (uint64_t)json_integer_value(json_array_get(place, 1)) : 0);
    }
    if (question->lease)
        pack_field_uint(out, "lease", question->lease);
    if (question->limit)
        pack_field_uint(out, "limit", question->limit);
    json_decref(boot);
}

static enum farm_status next_request(void *context, struct dialogue *dialogue,
                                     const struct rpc_message *answer)
{
    const struct query *query = context;

    if (!answer) {
        ask_for_entries(query, dialogue);
        return FARM_OK;
    }
    enum farm_status status = dialogue_take(dialogue, answer);
    if (status != FARM_OK)
        return status;
    json_object_set_new(
        query->scratch, text_at(dialogue->row, "farm"),
        json_pack("[oI]", document_text(span_of_text(dialogue->connection->facts.boot.text)),
                  json_integer_value(json_object_get(dialogue->row, "cursor"))));
    json_object_del(dialogue->row, "cursor");
    return FARM_OK;
}

static void conclude_logs(struct query *query)
{
    struct buffer cursor = {0};
    const json_t *row;
    bool more = false;

    document_sort(query_merge(query, "entries", "entries"), "time", false);
    document_each (row, json_object_get(query->document, "farms"))
        more |= json_is_true(json_object_get(row, "more"));
    document_append(&cursor, query->scratch);
    json_object_set_new(query->document, "cursor", json_string(buffer_text(&cursor)));
    json_object_set_new(query->document, "more", json_boolean(more));
    buffer_free(&cursor);
}

static void conclude_errors(struct query *query)
{
    conclude_logs(query);
    if (json_array_size(json_object_get(query->document, "entries")))
        json_object_set_new(query->document, "ok", json_false());
}

const struct topic logs_topic = {.name = "logs",
                                 .options = {"lease", "limit", "after"},
                                 .prepare = read_cursor,
                                 .next_request = next_request,
                                 .conclude = conclude_logs};
const struct topic errors_topic = {.name = "errors",
                                   .options = {"lease", "limit", "after"},
                                   .prepare = read_cursor,
                                   .next_request = next_request,
                                   .conclude = conclude_errors};
