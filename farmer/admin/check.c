/* The topic "check": whether each farm can be reached, and has the same envs as the others. */
#include <inttypes.h>

#include "common/config/suggest.h"
#include "common/msgpack/writer.h"
#include "farmer/admin/query.h"
#include "farmer/base/spaces_hash.h"

/* The round trip is the quickest of these heartbeats. Then come the status and each env's spaces.
 */
#define PINGS 3
#define BUILD_PATIENCE_MS 60000

static bool is_wanted(const struct query *query, const char *name)
{
    if (query->question.env)
        return strcmp(query->question.env, name) == 0;
    return strncmp(name, CODE_ENV_NAME, strlen(CODE_ENV_NAME)) != 0;
}

static void note_round_trip(struct dialogue *dialogue)
{
    double seconds = (double)(clock_us() - dialogue->asked_us) / 1e6;

    if (dialogue->turn == 1 || seconds < number_at(dialogue->row, "round_trip"))
        json_object_set_new(dialogue->row, "round_trip", json_real(seconds));
}

/* Leaves the name of an env that is near the one asked for in the row, for judge_offer(). */
static void note_if_meant(const struct query *query, json_t *row, const char *name)
{
    if (query->question.env && suggest_nearest(query->question.env, &name, 1))
        json_object_set_new(row, "meant", json_string(name));
}

/* The farm's status, cut down to what a check is about. */
static enum farm_status take_status(struct query *query, struct dialogue *dialogue,
                                    const struct rpc_message *answer)
{
    enum farm_status status = dialogue_check(dialogue, answer);
    if (status != FARM_OK)
        return status;

    json_t *all = document_from_wire(answer->result), *envs = json_array(), *env;
    document_each (env, json_object_get(all, "envs")) {
        note_if_meant(query, dialogue->row, text_at(env, "name"));
        if (is_wanted(query, text_at(env, "name")))
            json_array_append_new(envs,
                                  json_pack("{ss sO? sO? sn}", "name", text_at(env, "name"),
                                            "fingerprint", json_object_get(env, "fingerprint"),
                                            "problem", json_object_get(env, "problem"), "spaces"));
    }
    json_object_update_new(dialogue->row,
                           json_pack("{ss ss so}", "state", text_at(all, "state"), "release",
                                     text_at(all, "release"), "envs", envs));
    diagnosis_judge_room(query, PROBLEM, dialogue->row, all);
    json_decref(all);
    return FARM_OK;
}

/* The status came before the farm had loaded any changed files. The spaces come after. */
static void take_loaded_code(json_t *env, struct span fingerprint)
{
    if (!fingerprint.size)
        return;
    json_object_set_new(env, "fingerprint", document_text(fingerprint));
    json_object_set_new(env, "problem", json_null());
}

static void take_spaces(struct query *query, const json_t *row, json_t *env,
                        const struct rpc_message *answer)
{
    const char *name = text_at(env, "name");
    struct farm_error refusal;

    if (wire_is_nil(answer->error)) {
        uint64_t hash = spaces_hash(answer->result);
        json_object_set_new(env, "spaces", document_printf("%016" PRIx64, hash));
        take_loaded_code(env, wire_text(wire_get(answer->result, "fingerprint")));
        return;
    }
    enum farm_status status = rpc_read_error(answer->error, &refusal);
    if (status == FARM_EFULL || status == FARM_ENOFIT)
        diagnosis_add(
            query, HINT, "unchecked", row, name,
            document_printf("the spaces of %s were not compared: %s", name, refusal.message),
            json_string("Check again when the farm has a slot to give."));
    else if (!*text_at(env, "problem"))
        diagnosis_add(
            query, PROBLEM, "build", row, name,
            document_printf("%s cannot be built: %s", name, refusal.message),
            json_string("It was built without arguments. `farmer errors` has the traceback."));
}

static enum farm_status next_request(void *context, struct dialogue *dialogue,
                                     const struct rpc_message *answer)
{
    struct query *query = context;
    size_t turn = dialogue->turn;

    if (turn && turn <= PINGS)
        note_round_trip(dialogue);
    if (turn <= PINGS) {
        dialogue_ask(dialogue, turn < PINGS ? "heartbeat" : "status", 0);
        return FARM_OK;
    }

    size_t next = turn - PINGS - 1;
    enum farm_status status = next ? FARM_OK : take_status(query, dialogue, answer);
    json_t *envs = json_object_get(dialogue->row, "envs");
    if (next)
        take_spaces(query, dialogue->row, json_array_get(envs, next - 1), answer);
    /* A private farm builds envs only for its trainer. */
    if (next < json_array_size(envs) && !query->fanout.selection.are_private) {
        pack_text(dialogue_ask(dialogue, "spaces", 1), text_at(json_array_get(envs, next), "name"));
        dialogue->patience += BUILD_PATIENCE_MS;
    }
    return status;
}

static void judge_spaces(struct query *query, const json_t *row, const json_t *env)
{
    const json_t *other = diagnosis_outvoted_by(query, env, "spaces");

    if (other)
        diagnosis_add(
            query, PROBLEM, "spaces", row, text_at(env, "name"),
            document_printf("%s has other observation or action spaces than on %s",
                            text_at(env, "name"), text_at(other, "farm")),
            json_string("Give both farms the same --env, arguments and package versions."));
}

static json_t *remedy_for_missing_env(const struct query *query, const json_t *row)
{
    if (*text_at(row, "meant"))
        return document_printf("Did you mean \"%s\"? If not, add it to that farm with --env.",
                               text_at(row, "meant"));
    return document_printf(
        "Add it to that farm with --env.%s",
        query->question.env ? "" : " If it is not meant to, check one env at a time.");
}

static void judge_offer(struct query *query, json_t *row, const char *name)
{
    if (json_object_get(row, "envs") && !diagnosis_env(row, name))
        diagnosis_add(query, PROBLEM, "env", row, name,
                      document_printf("it does not offer %s", name),
                      remedy_for_missing_env(query, row));
    json_object_del(row, "meant");
}

static void conclude(struct query *query)
{
    json_t *farms = json_object_get(query->document, "farms"), *row, *env;
    json_t *names = query->scratch = json_object();
    const char *name;

    if (query->question.env)
        json_object_set_new_nocheck(names, query->question.env, json_null());
    document_each (row, farms) {
        document_each (env, json_object_get(row, "envs")) {
            if (!query->fanout.selection.are_private)
                json_object_set_new(names, text_at(env, "name"), json_null());
            diagnosis_judge_code(query, PROBLEM, row, env);
            judge_spaces(query, row, env);
        }
        if (strcmp(text_at(row, "state"), "draining") == 0)
            diagnosis_add(
                query, HINT, "draining", row, NULL,
                json_string("it is draining, and grants no leases"),
                document_printf("`farmer drain %s --undo` ends that.", text_at(row, "farm")));
    }
    json_object_foreach(names, name, env)
    {
        document_each (row, farms)
            judge_offer(query, row, name);
    }
}

const struct topic check_topic = {
    .name = "check", .options = {"env"}, .next_request = next_request, .conclude = conclude};
