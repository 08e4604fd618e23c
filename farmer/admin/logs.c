/* The topics "logs" and "errors": the farms' entries, merged by time.
 *
 * The document's cursor is the text of a JSON object that gives each farm's [boot, cursor]. */
#include "common/msgpack/writer.h"
#include "farmer/admin/query.h"

static enum farm_status read_cursor(struct survey *survey, struct farm_error *err)
{
    const char *after = survey->question.after;

    survey->scratch = json_loads(after ? after : "{}", 0, NULL);
    if (!json_is_object(survey->scratch))
        return farm_fail(err, FARM_EINVAL, "after: it is not the cursor of an earlier answer");
    return FARM_OK;
}

static void ask_for_entries(const struct survey *survey, struct inquiry *inquiry)
{
    const struct question *question = &survey->question;
    const json_t *place = json_object_get(survey->scratch, text_at(inquiry->row, "farm"));
    json_t *boot = document_text(span_of_text(inquiry->link->facts.boot.text));
    struct buffer *out = inquiry_ask(inquiry, survey->topic->name, 1);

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

static enum farm_status converse(void *context, struct inquiry *inquiry,
                                 const struct rpc_message *answer)
{
    const struct survey *survey = context;

    if (!answer) {
        ask_for_entries(survey, inquiry);
        return FARM_OK;
    }
    enum farm_status status = inquiry_take(inquiry, answer);
    if (status != FARM_OK)
        return status;
    json_object_set_new(survey->scratch, text_at(inquiry->row, "farm"),
                        json_pack("[oI]",
                                  document_text(span_of_text(inquiry->link->facts.boot.text)),
                                  json_integer_value(json_object_get(inquiry->row, "cursor"))));
    json_object_del(inquiry->row, "cursor");
    return FARM_OK;
}

static void conclude_logs(struct survey *survey)
{
    struct buffer cursor = {0};
    const json_t *row;
    bool more = false;

    document_sort(survey_merge(survey, "entries", "entries"), "time", false);
    document_each (row, json_object_get(survey->document, "farms"))
        more |= json_is_true(json_object_get(row, "more"));
    document_append(&cursor, survey->scratch);
    json_object_set_new(survey->document, "cursor", json_string(buffer_text(&cursor)));
    json_object_set_new(survey->document, "more", json_boolean(more));
    buffer_free(&cursor);
}

static void conclude_errors(struct survey *survey)
{
    conclude_logs(survey);
    if (json_array_size(json_object_get(survey->document, "entries")))
        json_object_set_new(survey->document, "ok", json_false());
}

const struct topic logs_topic = {.name = "logs",
                                 .options = {"lease", "limit", "after"},
                                 .prepare = read_cursor,
                                 .converse = converse,
                                 .conclude = conclude_logs};
const struct topic errors_topic = {.name = "errors",
                                   .options = {"lease", "limit", "after"},
                                   .prepare = read_cursor,
                                   .converse = converse,
                                   .conclude = conclude_errors};
