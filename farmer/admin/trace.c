/* The topic "trace": the farms' spans as one Chrome trace, with a process for each farm and a
 * thread for each worker. Events are written as text as they come, since there can be millions. */
#include <inttypes.h>

#include "common/msgpack/writer.h"
#include "farmer/admin/query.h"

#define LONGEST_TRACE_MS 60000
#define COLLECT_INTERVAL_MS 250
#define MOST_SPANS 200000 /* From one farm. */

static size_t process_of(const struct query *query, const struct dialogue *dialogue)
{
    return (size_t)(dialogue - query->fanout.dialogues) + 1;
}

static void begin_event(struct buffer *out, const char *phase, size_t process, uint64_t worker)
{
    bool first = out->size && out->data[out->size - 1] == '[';

    buffer_printf(out,
                  "%s\n{\"ph\":\"%s\",\"pid\":%zu,\"tid\":%" PRIu64 ",\"name\":", first ? "" : ",",
                  phase, process, worker);
}

/* Takes over `label`. */
static void name_track(struct buffer *out, size_t process, uint64_t worker, const char *kind,
                       json_t *label)
{
    begin_event(out, "M", process, worker);
    buffer_printf(out, "\"%s\",\"args\":{\"name\":", kind);
    document_append(out, label);
    buffer_printf(out, "}}");
    json_decref(label);
}

struct worker_key {
    char text[48];
};

/* The scratch object has each worker's summary under this. */
static struct worker_key key_of(size_t process, uint64_t worker)
{
    struct worker_key key;
    (void)snprintf(key.text, sizeof key.text, "%zu %" PRIu64, process, worker);
    return key;
}

static void take_worker(struct query *query, const struct dialogue *dialogue, struct span packed)
{
    size_t process = process_of(query, dialogue);
    struct worker_key key = key_of(process, wire_uint(wire_get(packed, "worker"), 0));
    json_t *known = json_object_get(query->scratch, key.text);
    json_t *worker = document_from_wire(packed);

    if (known) { /* It had no pid while it was starting. */
        json_object_set(known, "pid", json_object_get(worker, "pid"));
    } else if (json_is_object(worker)) {
        json_object_update_new(
            worker, json_pack("{ss sI si sf sf}", "farm", text_at(dialogue->row, "farm"), "process",
                              (json_int_t)process, "steps", 0, "stepping", 0.0, "longest", 0.0));
        json_object_set(query->scratch, key.text, worker);
    }
    json_decref(worker);
}

static void count_steps(json_t *worker, uint32_t steps, double seconds)
{
    json_t *count = json_object_get(worker, "steps");

    json_integer_set(count, json_integer_value(count) + steps);
    json_real_set(json_object_get(worker, "stepping"), number_at(worker, "stepping") + seconds);
    if (seconds > number_at(worker, "longest"))
        json_real_set(json_object_get(worker, "longest"), seconds);
}

static void take_span(struct query *query, const struct dialogue *dialogue, struct span span)
{
    uint64_t worker = wire_uint(wire_at(span, 0), 0), duration = wire_uint(wire_at(span, 3), 0);
    uint32_t items = (uint32_t)wire_uint(wire_at(span, 4), 0);
    struct span kind = wire_text(wire_at(span, 1));
    json_t *name = document_text(kind);
    size_t process = process_of(query, dialogue);

    begin_event(&query->trace_events, "X", process, worker);
    document_append(&query->trace_events, name);
    buffer_printf(&query->trace_events,
                  ",\"ts\":%" PRIu64 ",\"dur\":%" PRIu64 ",\"args\":{\"items\":%" PRIu32 "}}",
                  wire_uint(wire_at(span, 2), 0), duration, items);
    json_decref(name);
    if (span_is(kind, "step"))
        count_steps(json_object_get(query->scratch, key_of(process, worker).text), items,
                    (double)duration / 1e6);
}

/* False if the farm has sent more spans than it may. */
static bool take_page(struct query *query, struct dialogue *dialogue, struct span page)
{
    struct reader workers = reader_of(wire_get(page, "workers"));
    struct reader spans = reader_of(wire_get(page, "spans"));
    json_t *taken = json_object_get(dialogue->row, "spans");
    size_t count = read_array(&spans);

    json_integer_set(taken, json_integer_value(taken) + (json_int_t)count);
    if (json_integer_value(taken) > MOST_SPANS)
        return false;
    for (size_t left = size_min(read_array(&workers), count); left; left--)
        take_worker(query, dialogue, read_value(&workers));
    for (; count; count--)
        take_span(query, dialogue, read_value(&spans));
    if (wire_is_true(wire_get(page, "full")))
        json_object_set_new(dialogue->row, "full", json_true());
    return true;
}

static enum farm_status ask_for_page(const struct query *query, struct dialogue *dialogue,
                                     struct span last_page)
{
    const struct question *question = &query->question;
    struct buffer *out = dialogue_ask(dialogue, "trace", 1);
    mono_ms now = loop_now(dialogue->task.loop);

    pack_map(out, 2);
    pack_field_uint(out, "trace", dialogue->mark);
    pack_field_uint(out, "after", wire_uint(wire_get(last_page, "cursor"), 0));
    if (!wire_is_true(wire_get(last_page, "more")))
        dialogue->send_at =
            now + clock_min(COLLECT_INTERVAL_MS, connection_patience(dialogue->connection) / 4);
    if (now > dialogue->connection->began + question->seconds + 4 * question->timeout)
        return farm_fail(&dialogue->failure, FARM_ETIMEOUT, "its trace does not end");
    return FARM_OK;
}

static enum farm_status next_request(void *context, struct dialogue *dialogue,
                                     const struct rpc_message *answer)
{
    struct query *query = context;

    if (!answer) {
        struct buffer *out = dialogue_ask(dialogue, "trace", 1);
        pack_map(out, 1);
        pack_field_real(out, "seconds", clock_to_seconds(query->question.seconds));
        return FARM_OK;
    }
    enum farm_status status = dialogue_check(dialogue, answer);
    struct span page = answer->result;
    if (status != FARM_OK)
        return status;

    if (dialogue->turn == 1) {
        dialogue->mark = wire_uint(wire_get(page, "trace"), 0);
        json_object_update_new(dialogue->row, json_pack("{si sb}", "spans", 0, "full", false));
        name_track(&query->trace_events, process_of(query, dialogue), 0, "process_name",
                   json_string(text_at(dialogue->row, "farm")));
    } else if (!take_page(query, dialogue, page)) {
        return farm_fail(&dialogue->failure, FARM_EPROTOCOL, "its trace has too many spans");
    } else if (!wire_is_true(wire_get(page, "more")) &&
               !wire_is_true(wire_get(page, "recording"))) {
        return FARM_OK;
    }
    return ask_for_page(query, dialogue, page);
}

static enum farm_status prepare(struct query *query, struct farm_error *err)
{
    if (!query->question.seconds || query->question.seconds > LONGEST_TRACE_MS)
        return farm_fail(err, FARM_EINVAL, "seconds: it must be above 0, and at most %d",
                         LONGEST_TRACE_MS / 1000);
    query->scratch = json_object();
    buffer_printf(&query->trace_events, "{\"traceEvents\":[");
    return FARM_OK;
}

static void conclude(struct query *query)
{
    json_t *workers = json_array(), *worker, *row;
    const char *key;

    json_object_foreach(query->scratch, key, worker)
    {
        double steps = number_at(worker, "steps");
        json_object_set_new(worker, "step_time",
                            steps > 0 ? document_real(number_at(worker, "stepping") / steps)
                                      : json_null());
        json_array_append(workers, worker);
        name_track(&query->trace_events, (size_t)number_at(worker, "process"),
                   (uint64_t)json_integer_value(json_object_get(worker, "worker")), "thread_name",
                   document_printf("%s, slot %.0f, pid %.0f", text_at(worker, "env"),
                                   number_at(worker, "slot"), number_at(worker, "pid")));
    }
    buffer_printf(&query->trace_events, "]\n");
    document_sort(workers, "step_time", true);
    json_object_set_new(query->document, "workers", workers);
    document_each (row, json_object_get(query->document, "farms")) {
        if (json_is_true(json_object_get(row, "full")))
            diagnosis_add(query, HINT, "full", row, NULL,
                          json_string("its trace ended early, at the limit on spans"),
                          json_string("A shorter trace would be whole."));
    }
}

const struct topic trace_topic = {.name = "trace",
                                  .options = {"seconds"},
                                  .prepare = prepare,
                                  .next_request = next_request,
                                  .conclude = conclude};
