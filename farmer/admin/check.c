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

static bool is_wanted(const struct survey *survey, const char *name)
{
    if (survey->question.env)
        return strcmp(survey->question.env, name) == 0;
    return strcmp(name, CODE_ENV_NAME) != 0;
}

static void note_round_trip(struct inquiry *inquiry)
{
    double seconds = (double)(clock_us() - inquiry->asked_us) / 1e6;

    if (inquiry->turn == 1 || seconds < number_at(inquiry->row, "round_trip"))
        json_object_set_new(inquiry->row, "round_trip", json_real(seconds));
}

/* Leaves the name of an env that is near the one asked for in the row, for judge_offer(). */
static void note_if_meant(const struct survey *survey, json_t *row, const char *name)
{
    if (survey->question.env && suggest_nearest(survey->question.env, &name, 1))
        json_object_set_new(row, "meant", json_string(name));
}

/* The farm's status, cut down to what a check is about. */
static enum farm_status take_status(const struct survey *survey, struct inquiry *inquiry,
                                    const struct rpc_message *answer)
{
    enum farm_status status = inquiry_check(inquiry, answer);
    if (status != FARM_OK)
        return status;

    json_t *all = document_from_wire(answer->result), *envs = json_array(), *env;
    document_each (env, json_object_get(all, "envs")) {
        note_if_meant(survey, inquiry->row, text_at(env, "name"));
        if (is_wanted(survey, text_at(env, "name")))
            json_array_append_new(envs,
                                  json_pack("{ss sO? sO? sn}", "name", text_at(env, "name"),
                                            "fingerprint", json_object_get(env, "fingerprint"),
                                            "problem", json_object_get(env, "problem"), "spaces"));
    }
    json_object_update_new(inquiry->row,
                           json_pack("{ss ss so}", "state", text_at(all, "state"), "release",
                                     text_at(all, "release"), "envs", envs));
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

static void take_spaces(struct survey *survey, const json_t *row, json_t *env,
                        const struct rpc_message *answer)
{
    const char *name = text_at(env, "name");
    struct farm_error refusal;

    if (wire_is_nil(answer->error)) {
        uint64_t hash = likeness_of_spaces(answer->result);
        json_object_set_new(env, "spaces", document_printf("%016" PRIx64, hash));
        take_loaded_code(env, wire_text(wire_get(answer->result, "fingerprint")));
        return;
    }
    enum farm_status status = rpc_read_error(answer->error, &refusal);
    if (status == FARM_EFULL || status == FARM_ENOFIT)
        findings_add(
            survey, HINT, "unchecked", row, name,
            document_printf("the spaces of %s were not compared: %s", name, refusal.message),
            json_string("Check again when the farm has a slot to give."));
    else if (!*text_at(env, "problem"))
        findings_add(
            survey, PROBLEM, "build", row, name,
            document_printf("%s cannot be built: %s", name, refusal.message),
            json_string("It was built without arguments. `farmer errors` has the traceback."));
}

static enum farm_status converse(void *context, struct inquiry *inquiry,
                                 const struct rpc_message *answer)
{
    struct survey *survey = context;
    size_t turn = inquiry->turn;

    if (turn && turn <= PINGS)
        note_round_trip(inquiry);
    if (turn <= PINGS) {
        inquiry_ask(inquiry, turn < PINGS ? "heartbeat" : "status", 0);
        return FARM_OK;
    }

    size_t next = turn - PINGS - 1;
    enum farm_status status = next ? FARM_OK : take_status(survey, inquiry, answer);
    json_t *envs = json_object_get(inquiry->row, "envs");
    if (next)
        take_spaces(survey, inquiry->row, json_array_get(envs, next - 1), answer);
    if (next < json_array_size(envs)) {
        pack_text(inquiry_ask(inquiry, "spaces", 1), text_at(json_array_get(envs, next), "name"));
        inquiry->patience += BUILD_PATIENCE_MS;
    }
    return status;
}

static void judge_spaces(struct survey *survey, const json_t *row, const json_t *env)
{
    const json_t *other = findings_outvoted_by(survey, env, "spaces");

    if (other)
        findings_add(
            survey, PROBLEM, "spaces", row, text_at(env, "name"),
            document_printf("%s has other observation or action spaces than on %s",
                            text_at(env, "name"), text_at(other, "farm")),
            json_string("Give both farms the same --env, arguments and package versions."));
}

static json_t *remedy_for_missing_env(const struct survey *survey, const json_t *row)
{
    if (*text_at(row, "meant"))
        return document_printf("Did you mean \"%s\"? If not, add it to that farm with --env.",
                               text_at(row, "meant"));
    return document_printf(
        "Add it to that farm with --env.%s",
        survey->question.env ? "" : " If it is not meant to, check one env at a time.");
}

static void judge_offer(struct survey *survey, json_t *row, const char *name)
{
    if (json_object_get(row, "envs") && !findings_env(row, name))
        findings_add(survey, PROBLEM, "env", row, name,
                     document_printf("it does not offer %s", name),
                     remedy_for_missing_env(survey, row));
    json_object_del(row, "meant");
}

static void conclude(struct survey *survey)
{
    json_t *farms = json_object_get(survey->document, "farms"), *row, *env;
    json_t *names = survey->scratch = json_object();
    const char *name;

    if (survey->question.env)
        json_object_set_new_nocheck(names, survey->question.env, json_null());
    document_each (row, farms) {
        document_each (env, json_object_get(row, "envs")) {
            json_object_set_new(names, text_at(env, "name"), json_null());
            findings_judge_code(survey, PROBLEM, row, env);
            judge_spaces(survey, row, env);
        }
        if (strcmp(text_at(row, "state"), "draining") == 0)
            findings_add(
                survey, HINT, "draining", row, NULL,
                json_string("it is draining, and grants no leases"),
                document_printf("`farmer drain %s --undo` ends that.", text_at(row, "farm")));
    }
    json_object_foreach(names, name, env)
    {
        document_each (row, farms)
            judge_offer(survey, row, name);
    }
}

const struct topic check_topic = {
    .name = "check", .options = {"env"}, .converse = converse, .conclude = conclude};
