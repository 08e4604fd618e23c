/* farmer_ask(): reads the question, asks the farms, and writes the document. */
#include "farmer/admin/query.h"

#include "common/config/suggest.h"
#include "common/config/units.h"
#include "farmer/net/context.h"

#define DEFAULT_TIMEOUT_MS 5000
#define SHARED_RULES 2

static const struct topic *const topics[] = {&status_topic, &leases_topic, &logs_topic,
                                             &errors_topic, &trace_topic,  &check_topic,
                                             &drain_topic,  &restart_topic};
#define TOPIC_COUNT (sizeof topics / sizeof topics[0])

static enum farm_status option_serial(const char *text, void *field, struct farm_error *err)
{
    return units_parse_count(text, 1, INT64_MAX, field, err);
}

static enum farm_status option_limit(const char *text, void *field, struct farm_error *err)
{
    return units_parse_count(text, 1, 10000, field, err);
}

static enum farm_status option_capacity(const char *text, void *field, struct farm_error *err)
{
    return units_parse_count(text, 1, MAX_FARM_CAPACITY, field, err);
}

static const struct option_rule all_rules[] = {
    {"farm", option_text, offsetof(struct question, farm)},
    {"timeout", option_duration, offsetof(struct question, timeout)},
    {"env", option_text, offsetof(struct question, env)},
    {"after", option_text, offsetof(struct question, after)},
    {"seconds", option_duration, offsetof(struct question, seconds)},
    {"lease", option_serial, offsetof(struct question, lease)},
    {"limit", option_limit, offsetof(struct question, limit)},
    {"capacity", option_capacity, offsetof(struct question, capacity)},
    {"undo", option_bool, offsetof(struct question, undo)},
    {"force", option_bool, offsetof(struct question, force)},
};
#define RULE_COUNT (sizeof all_rules / sizeof *all_rules)

static bool takes_option(const struct topic *topic, const char *name)
{
    for (const char *const *option = topic->options; *option; option++)
        if (strcmp(*option, name) == 0)
            return true;
    return false;
}

static enum farm_status read_question(struct query *query, const char *what,
                                      const struct farmer_option *options, struct farm_error *err)
{
    const char *names[TOPIC_COUNT];
    struct option_rule rules[RULE_COUNT];
    size_t index, count = 0;

    for (size_t i = 0; i < TOPIC_COUNT; i++)
        names[i] = topics[i]->name;
    enum farm_status status =
        suggest_choose(what ? what : "", "topic", names, TOPIC_COUNT, &index, err);
    if (status != FARM_OK)
        return status;

    const struct topic *topic = query->topic = topics[index];
    for (size_t i = 0; i < RULE_COUNT; i++)
        if (i < SHARED_RULES || takes_option(topic, all_rules[i].name))
            rules[count++] = all_rules[i];
    status = options_read(options, rules, count, &query->question, err);
    if (status == FARM_OK && topic->changes_farm && !query->question.farm)
        return farm_fail(err, FARM_EINVAL, "%s needs the name of a farm", topic->name);
    return status == FARM_OK && topic->prepare ? topic->prepare(query, err) : status;
}

json_t *query_merge(struct query *query, const char *from, const char *to)
{
    json_t *all = json_array(), *row, *item;

    document_each (row, json_object_get(query->document, "farms")) {
        document_each (item, json_object_get(row, from)) {
            if (json_object_set(item, "farm", json_object_get(row, "farm")) == 0)
                json_array_append(all, item);
        }
        json_object_del(row, from);
    }
    return json_object_set_new(query->document, to, all) == 0 ? all : NULL;
}

static enum farm_status conclude(struct query *query, struct farm_error *err)
{
    json_t *document = query->document;

    for (size_t i = 0; i < query->fanout.count; i++) {
        const struct dialogue *dialogue = &query->fanout.dialogues[i];
        enum farm_status status = dialogue->failure.status;
        if (status != FARM_OK && query->topic->changes_farm)
            return farm_fail(err, status, "%s: %s", dialogue->farm->name,
                             dialogue->failure.message);
        if (status != FARM_OK)
            diagnosis_add_failure(query, dialogue);
        json_array_append(json_object_get(document, "farms"), dialogue->row);
    }
    diagnosis_add_gaps(query);
    if (query->topic->conclude)
        query->topic->conclude(query);
    return FARM_OK;
}

/* Trace viewers want the events first. The rest is on the last line. */
static enum farm_status write_out(struct query *query, char **out, struct farm_error *err)
{
    struct buffer *text = &query->trace_events;
    size_t start = text->size;

    if (document_append(text, query->document) && start)
        text->data[start] = ',';
    buffer_append(text, "", 1);
    if (text->failed)
        return farm_out_of_memory(err);
    *out = (char *)text->data;
    *text = (struct buffer){0};
    return FARM_OK;
}

enum farm_status farmer_ask(struct farmer *farmer, const char *topic,
                            const struct farmer_option *options, char **json,
                            struct farm_error *err)
{
    struct query query = {
        .question.timeout = DEFAULT_TIMEOUT_MS,
        .document = json_pack("{sb s[] s[] s[]}", "ok", true, "problems", "hints", "farms")};
    enum farm_status status =
        query.document ? farmer_check_usable(farmer, err) : farm_out_of_memory(err);

    *json = NULL;
    farmer_retain(farmer); /* Another thread may close it during the wait. */
    if (status == FARM_OK)
        status = read_question(&query, topic, options, err);
    if (status == FARM_OK)
        status =
            fanout_init(&query.fanout, farmer, query.question.farm, query.question.timeout, err);
    if (status == FARM_OK)
        status = fanout_run(&query.fanout, query.topic->next_request, &query, err);
    if (status == FARM_OK)
        status = conclude(&query, err);
    if (status == FARM_OK)
        status = write_out(&query, json, err);
    fanout_free(&query.fanout);
    json_decref(query.document);
    json_decref(query.scratch);
    buffer_free(&query.trace_events);
    farmer_drop(farmer);
    return status;
}
