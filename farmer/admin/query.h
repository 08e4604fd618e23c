/* What farmer_ask() shares with its topics. docs/operations.md describes the documents. */
#ifndef FARMER_ADMIN_QUERY_H
#define FARMER_ADMIN_QUERY_H

#include "farmer/admin/fanout.h"
#include "farmer/base/options.h"

/* A count that was not given is 0. */
struct question {
    const char *farm, *env, *after;
    mono_ms timeout, seconds;
    uint64_t lease, limit, capacity;
    bool undo, force;
};

struct query {
    const struct topic *topic;
    struct question question;
    struct fanout fanout;
    json_t *document; /* Has "farms", "problems" and "hints" by the time of `conclude`. */
    json_t *scratch;  /* The topic's own. */
    struct buffer trace_events;
};

struct topic {
    const char *name;
    const char *options[4]; /* Beside "farm" and "timeout". */
    bool changes_farm;      /* It needs a farm's name, and that farm's failure is the call's. */
    /* Both may be NULL. */
    enum farm_status (*prepare)(struct query *query, struct farm_error *err);
    void (*conclude)(struct query *query);
    dialogue_step *next_request; /* Its context is the survey. */
};

extern const struct topic status_topic, leases_topic, logs_topic, errors_topic, trace_topic,
    check_topic, drain_topic, restart_topic;

/* Moves the objects in each row's array `from` to one array `to` in the document, which it returns.
 * Each gains its farm's name. */
json_t *query_merge(struct query *query, const char *from, const char *to);

/* ---- findings.c ---- */

/* A problem makes the document's "ok" false. A hint does not. */
enum severity { HINT, PROBLEM };

/* Takes over `message` and `remedy`. `env` may be NULL. */
void diagnosis_add(struct query *query, enum severity severity, const char *kind, const json_t *row,
                   const char *env, json_t *message, json_t *remedy);
/* Says why an inquiry was cut short, in its row and as a problem. */
void diagnosis_add_failure(struct query *query, const struct dialogue *dialogue);
/* Tells of each folder and DNS name that gives no farms, or not all that it might. */
void diagnosis_add_gaps(struct query *query);
/* Notes if the limits in a farm's `status` leave room for fewer workers than it has slots. */
void diagnosis_judge_room(struct query *query, enum severity severity, const json_t *row,
                          const json_t *status);
/* The env of this name in a farm's status, or NULL. */
json_t *diagnosis_env(const json_t *row, const char *name);
/* Notes if `env` does not load on the farm of `row`, or has other code than on most farms. */
void diagnosis_judge_code(struct query *query, enum severity severity, const json_t *row,
                          const json_t *env);
/* A farm with the commonest text under `key` for this env, if that is not its own. Or NULL. */
const json_t *diagnosis_outvoted_by(const struct query *query, const json_t *env, const char *key);

#endif
