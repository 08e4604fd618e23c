/* Holds a dialogue with many farms at once. One that fails or is silent ends only its own. */
#ifndef FARMER_ADMIN_FANOUT_H
#define FARMER_ADMIN_FANOUT_H

#include "common/config/json_document.h"
#include "farmer/admin/selection.h"
#include "farmer/net/connection.h"

/* The dialogue with one farm. */
struct dialogue {
    struct fanout *fanout;
    struct task task;
    struct remote_farm *farm;
    struct connection *connection; /* NULL once it is over. */
    json_t *row;                   /* What has been learnt. */
    size_t turn;                   /* How many answers have come. */
    uint64_t mark;                 /* For the dialogue's own use. */

    /* A dialogue may change these two after dialogue_ask(). */
    mono_ms patience;
    mono_ms send_at; /* By the clock of the task's loop. */

    uint32_t request;
    mono_ms asked_at;
    uint64_t asked_us;
    bool sent;

    struct farm_error failure; /* Its status is FARM_OK unless the dialogue was cut short. */
    enum connection_state reached;
    bool was_refused;
};

/* Called with NULL once the farm has answered hello, then with each answer. The dialogue goes on
 * for as long as it calls dialogue_ask(). It describes a failure in `dialogue->failure`. */
typedef enum farm_status dialogue_step(void *context, struct dialogue *dialogue,
                                       const struct rpc_message *answer);

struct fanout {
    struct selection selection;
    struct dialogue *dialogues;
    size_t count, unfinished;
    mono_ms patience;
    dialogue_step *next_request;
    void *context;
};

/* `name` is as selection_make() takes it. `patience` is for finding the farms, for reaching each,
 * and then for each answer. Free it on failure too. */
FARM_MUST_CHECK enum farm_status fanout_init(struct fanout *fanout, struct farmer *farmer,
                                             const char *name, mono_ms patience,
                                             struct farm_error *err);
/* A farm's failure is in its dialogue, and is not the call's. */
FARM_MUST_CHECK enum farm_status fanout_run(struct fanout *fanout, dialogue_step *next_request,
                                            void *context, struct farm_error *err);
void fanout_free(struct fanout *fanout);

/* Begins a request. Append its `params` values to the buffer that this returns. */
struct buffer *dialogue_ask(struct dialogue *dialogue, const char *method, size_t params);
/* Fails the dialogue unless the answer is a map of a size that is fit to convert. */
FARM_MUST_CHECK enum farm_status dialogue_check(struct dialogue *dialogue,
                                                const struct rpc_message *answer);
/* As dialogue_check(), and adds the answer's members to the row. */
FARM_MUST_CHECK enum farm_status dialogue_take(struct dialogue *dialogue,
                                               const struct rpc_message *answer);

#endif
