/* The topics "status" and "leases": what each farm is doing, and for whom. */
#include "farmer/admin/query.h"

/* An env is slow on a farm where its median step takes this many times as long as on the fastest,
 * and this much longer. */
#define SLOW_FACTOR 3
#define SLOW_MARGIN 0.002
#define LARGEST_TOTAL 0x1p53

static enum farm_status ask_once(void *context, struct dialogue *dialogue,
                                 const struct rpc_message *answer)
{
    const struct query *query = context;

    if (answer)
        return dialogue_take(dialogue, answer);
    dialogue_ask(dialogue, query->topic->name, 0);
    return FARM_OK;
}

static void add_up(json_t *totals, const json_t *part, const char *const *keys)
{
    for (; *keys; keys++) {
        double sum = number_at(totals, *keys) + number_at(part, *keys);
        json_object_set_new(totals, *keys,
                            json_integer(sum > 0 && sum < LARGEST_TOTAL ? (json_int_t)sum : 0));
    }
}

static json_t *totals_of(const json_t *farms)
{
    static const char *const amounts[] = {"capacity", "free",    "leased", "recovering",
                                          "waiting",  "workers", "memory", NULL};
    static const char *const counts[] = {"steps",    "episodes",   "restarts", "faults",
                                         "timeouts", "exceptions", "recycles", NULL};
    json_t *totals = json_object(), *counters = json_object();
    const json_t *row;
    json_int_t reachable = 0;
    double rate = 0;

    document_each (row, farms) {
        reachable += json_is_null(json_object_get(row, "error"));
        rate += number_at(row, "steps_per_second");
        add_up(totals, row, amounts);
        add_up(counters, json_object_get(row, "counters"), counts);
    }
    json_object_set_new(totals, "farms", json_integer((json_int_t)json_array_size(farms)));
    json_object_set_new(totals, "reachable", json_integer(reachable));
    json_object_set_new(totals, "steps_per_second", document_real(rate));
    json_object_set_new(totals, "counters", counters);
    return totals;
}

static void judge_speed(struct query *query, const json_t *row, const json_t *env)
{
    const char *name = text_at(env, "name");
    const json_t *other, *fastest = row;
    double own = number_at(env, "step_p50"), best = own;

    document_each (other, json_object_get(query->document, "farms")) {
        double median = number_at(diagnosis_env(other, name), "step_p50");
        if (median > 0 && median < best) {
            best = median;
            fastest = other;
        }
    }
    if (own > SLOW_FACTOR * best && own > best + SLOW_MARGIN)
        diagnosis_add(
            query, HINT, "slow", row, name,
            document_printf("%s takes %.3g ms a step, against %.3g ms on %s", name, own * 1000,
                            best * 1000, text_at(fastest, "farm")),
            json_string("`farmer leases` and `farmer trace` show which workers are slow."));
}

static void judge_failures(struct query *query, const json_t *row, const json_t *env)
{
    const json_t *counters = json_object_get(env, "counters");
    double faults = number_at(counters, "faults"), exceptions = number_at(counters, "exceptions");

    if (faults > 0 || exceptions > 0)
        diagnosis_add(query, HINT, "failing", row, text_at(env, "name"),
                      document_printf("%s has had %.0f fault%s and %.0f exception%s",
                                      text_at(env, "name"), faults, faults == 1 ? "" : "s",
                                      exceptions, exceptions == 1 ? "" : "s"),
                      json_string("`farmer errors` shows them."));
}

static void conclude_status(struct query *query)
{
    json_t *farms = json_object_get(query->document, "farms"), *row, *env;

    document_each (row, farms) {
        if (!json_is_null(json_object_get(row, "error")))
            json_object_set_new(row, "state", json_string("unreachable"));
        diagnosis_judge_room(query, HINT, row, row);
        document_each (env, json_object_get(row, "envs")) {
            diagnosis_judge_code(query, HINT, row, env);
            judge_speed(query, row, env);
            judge_failures(query, row, env);
        }
    }
    json_object_set_new(query->document, "totals", totals_of(farms));
}

static void conclude_leases(struct query *query)
{
    json_t *row;

    document_each (row, json_object_get(query->document, "farms")) {
        double hidden = number_at(row, "hidden");
        if (hidden > 0)
            diagnosis_add(query, HINT, "hidden", row, NULL,
                          document_printf("leases of other keys are left out: %.0f", hidden),
                          json_string("An administrator's key shows them."));
    }
    query_merge(query, "leases", "leases");
}

const struct topic status_topic = {
    .name = "status", .next_request = ask_once, .conclude = conclude_status};
const struct topic leases_topic = {
    .name = "leases", .next_request = ask_once, .conclude = conclude_leases};
