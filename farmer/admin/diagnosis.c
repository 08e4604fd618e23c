/* What is wrong with a pool, and how to mend it. */
#include "farmer/admin/query.h"
#include "farmer/discovery/finder.h"

struct diagnosis {
    const char *kind, *remedy;
};

void diagnosis_add(struct query *query, enum severity severity, const char *kind, const json_t *row,
                   const char *env, json_t *message, json_t *remedy)
{
    json_t *finding = json_pack("{ss ss so so so}", "kind", kind, "farm", text_at(row, "farm"),
                                "env", env ? document_text(span_of_text(env)) : json_null(),
                                "message", message, "remedy", remedy);

    json_array_append_new(json_object_get(query->document, severity == HINT ? "hints" : "problems"),
                          finding);
    if (severity == PROBLEM)
        json_object_set_new(query->document, "ok", json_false());
}

static struct diagnosis diagnose_greeted(enum farm_status status)
{
    if (status == FARM_ETIMEOUT || status == FARM_ELOST)
        return (struct diagnosis){"silent",
                                  "It answered hello and no more. Look at its log, and at "
                                  "its machine's load and memory."};
    if (status == FARM_EBUSY)
        return (struct diagnosis){"refused", "Try again in a while."};
    if (status == FARM_EDENIED)
        return (struct diagnosis){"key", "Use an administrator's key."};
    return (struct diagnosis){"refused", "See that the farm runs the same release as this farmer."};
}

static struct diagnosis diagnose(const struct dialogue *dialogue)
{
    enum farm_status status = dialogue->failure.status;

    if (status == FARM_ESYSTEM)
        return (struct diagnosis){
            "local",
            "The trouble is on this machine. Each farm takes a descriptor: see `ulimit -n`."};
    if (dialogue->fanout->selection.are_private && dialogue->was_refused)
        return (struct diagnosis){"port", "Its trainer has closed it, or has ended."};
    if (dialogue->reached == CONNECTION_READY)
        return diagnose_greeted(status);
    if (dialogue->reached == CONNECTION_READING_KEY && status != FARM_ECONFIG)
        return (struct diagnosis){"key", "See that this machine can read the key file."};
    if (status == FARM_EDENIED || status == FARM_ECONFIG)
        return (struct diagnosis){
            "key", "Give the farm and the farmer copies of one key file, each with --key-file."};
    if (status == FARM_EVERSION)
        return (struct diagnosis){"version", "Install one release of envfarm on both machines."};
    if (dialogue->reached == CONNECTION_LOOKING_UP)
        return (struct diagnosis){
            "name", "Correct the host's name in the farm list, or give its address instead."};
    if (dialogue->reached == CONNECTION_CONNECTING && dialogue->was_refused)
        return (struct diagnosis){"port", "Start `farm serve` there, or correct the port in the "
                                          "list. For other machines it needs --listen 0.0.0.0."};
    if (dialogue->reached == CONNECTION_CONNECTING)
        return (struct diagnosis){
            "network", "See that the machine is up, and that no firewall blocks the port."};
    if (status == FARM_ETIMEOUT || status == FARM_EUNREACHABLE)
        return (struct diagnosis){"silent", "The port is open, so the farm is stopped or "
                                            "overloaded, or another program has the port."};
    if (status == FARM_ELIMIT)
        return (struct diagnosis){"refused", "Close some of its connections, or try again later."};
    return (struct diagnosis){"port", "What listens there does not behave as a farm. Correct the "
                                      "port in the list, or look at the farm's log."};
}

void diagnosis_add_failure(struct query *query, const struct dialogue *dialogue)
{
    struct diagnosis diagnosis = diagnose(dialogue);
    json_t *message = document_text(span_of_text(dialogue->failure.message));

    json_object_set(dialogue->row, "error", message);
    diagnosis_add(query, PROBLEM, diagnosis.kind, dialogue->row, NULL, message,
                  json_string(diagnosis.remedy));
}

void diagnosis_add_gaps(struct query *query)
{
    const struct fanout *fanout = &query->fanout;
    const struct gap *gaps = (const struct gap *)fanout->selection.gaps.data;

    for (size_t i = 0; i < fanout->selection.gaps.size / sizeof *gaps; i++) {
        json_t *row = json_pack("{so}", "farm", document_text(span_of_text(gaps[i].place)));
        diagnosis_add(query, gaps[i].is_fault || !fanout->count ? PROBLEM : HINT, "search", row,
                      NULL, document_text(span_of_text(gaps[i].message)),
                      json_string(gaps[i].remedy));
        json_decref(row);
    }
}

void diagnosis_judge_room(struct query *query, enum severity severity, const json_t *row,
                          const json_t *status)
{
    const json_t *room = json_object_get(status, "room");

    if (json_is_object(room))
        diagnosis_add(
            query, severity, "limit", row, NULL,
            document_printf("it can start workers for only %.0f of its %.0f slots, under %s",
                            number_at(room, "workers"), number_at(status, "capacity"),
                            text_at(room, "limit")),
            json_string(text_at(room, "remedy")));
}

json_t *diagnosis_env(const json_t *row, const char *name)
{
    json_t *env;

    document_each (env, json_object_get(row, "envs")) {
        if (strcmp(text_at(env, "name"), name) == 0)
            return env;
    }
    return NULL;
}

static size_t count_votes(const json_t *farms, const char *name, const char *key, const char *text)
{
    const json_t *row;
    size_t votes = 0;

    document_each (row, farms)
        votes += *text && strcmp(text_at(diagnosis_env(row, name), key), text) == 0;
    return votes;
}

const json_t *diagnosis_outvoted_by(const struct query *query, const json_t *env, const char *key)
{
    const json_t *farms = json_object_get(query->document, "farms"), *row, *winner = NULL;
    const char *name = text_at(env, "name"), *own = text_at(env, key), *commonest = own;
    size_t most = 0;

    if (!*own || 2 * count_votes(farms, name, key, own) > json_array_size(farms))
        return NULL;
    document_each (row, farms) {
        const char *text = text_at(diagnosis_env(row, name), key);
        size_t votes = count_votes(farms, name, key, text);
        if (votes > most) {
            most = votes;
            winner = row;
            commonest = text;
        }
    }
    return strcmp(commonest, own) != 0 ? winner : NULL;
}

void diagnosis_judge_code(struct query *query, enum severity severity, const json_t *row,
                          const json_t *env)
{
    const char *name = text_at(env, "name");
    const json_t *other = query->fanout.selection.are_private
                              ? NULL
                              : diagnosis_outvoted_by(query, env, "fingerprint");

    if (*text_at(env, "problem"))
        diagnosis_add(query, PROBLEM, "load", row, name,
                      document_printf("%s does not load: %s", name, text_at(env, "problem")),
                      json_string("Mend its source on that machine. `farmer errors` has more."));
    if (other)
        diagnosis_add(query, severity, "code", row, name,
                      document_printf("the code of %s is %s here, but %s on %s", name,
                                      text_at(env, "fingerprint"),
                                      text_at(diagnosis_env(other, name), "fingerprint"),
                                      text_at(other, "farm")),
                      json_string("Put the same source on both machines. New leases then get it."));
}
