/* farmer_ask(): reads the question, canvasses the farms, and writes the document. */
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

static enum farm_status read_question(struct survey *survey, const char *what,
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

    const struct topic *topic = survey->topic = topics[index];
    for (size_t i = 0; i < RULE_COUNT; i++)
        if (i < SHARED_RULES || takes_option(topic, all_rules[i].name))
            rules[count++] = all_rules[i];
    status = options_read(options, rules, count, &survey->question, err);
    if (status == FARM_OK && topic->steers && !survey->question.farm)
        return farm_fail(err, FARM_EINVAL, "%s needs the name of a farm", topic->name);
    return status == FARM_OK && topic->prepare ? topic->prepare(survey, err) : status;
}

json_t *survey_merge(struct survey *survey, const char *from, const char *to)
{
    json_t *all = json_array(), *row, *item;

    document_each (row, json_object_get(survey->document, "farms")) {
        document_each (item, json_object_get(row, from)) {
            if (json_object_set(item, "farm", json_object_get(row, "farm")) == 0)
                json_array_append(all, item);
        }
        json_object_del(row, from);
    }
    return json_object_set_new(survey->document, to, all) == 0 ? all : NULL;
}

static enum farm_status conclude(struct survey *survey, struct farm_error *err)
{
    json_t *document = survey->document;

    for (size_t i = 0; i < survey->canvass.count; i++) {
        const struct inquiry *inquiry = &survey->canvass.inquiries[i];
        enum farm_status status = inquiry->failure.status;
        if (status != FARM_OK && survey->topic->steers)
            return farm_fail(err, status, "%s: %s", inquiry->site->name, inquiry->failure.message);
        if (status != FARM_OK)
            findings_add_failure(survey, inquiry);
        json_array_append(json_object_get(document, "farms"), inquiry->row);
    }
    findings_add_gaps(survey);
    if (survey->topic->conclude)
        survey->topic->conclude(survey);
    return FARM_OK;
}

/* Trace viewers want the events first. The rest is on the last line. */
static enum farm_status write_out(struct survey *survey, char **out, struct farm_error *err)
{
    struct buffer *text = &survey->trace_events;
    size_t start = text->size;

    if (document_append(text, survey->document) && start)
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
    struct survey survey = {
        .question.timeout = DEFAULT_TIMEOUT_MS,
        .document = json_pack("{sb s[] s[] s[]}", "ok", true, "problems", "hints", "farms")};
    enum farm_status status =
        survey.document ? farmer_check_usable(farmer, err) : farm_out_of_memory(err);

    *json = NULL;
    if (status == FARM_OK)
        status = read_question(&survey, topic, options, err);
    if (status == FARM_OK)
        status = canvass_init(&survey.canvass, farmer, survey.question.farm,
                              survey.question.timeout, err);
    if (status == FARM_OK)
        status = canvass_run(&survey.canvass, survey.question.timeout, survey.topic->converse,
                             &survey, err);
    if (status == FARM_OK)
        status = conclude(&survey, err);
    if (status == FARM_OK)
        status = write_out(&survey, json, err);
    canvass_free(&survey.canvass);
    json_decref(survey.document);
    json_decref(survey.scratch);
    buffer_free(&survey.trace_events);
    return status;
}
