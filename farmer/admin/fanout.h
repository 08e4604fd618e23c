/* Holds a dialogue with many farms at once. One that fails or is silent ends only its own. */
#ifndef FARMER_ADMIN_FANOUT_H
#define FARMER_ADMIN_FANOUT_H

#include "farmer/admin/json.h"
#include "farmer/net/connection.h"

/* The dialogue with one farm. */
struct inquiry {
    struct site *site;
    struct link *link; /* NULL once it is over. */
    json_t *row;       /* What has been learnt. */
    size_t turn;       /* How many answers have come. */
    uint64_t mark;     /* For the dialogue's own use. */

    /* A dialogue may change these two after inquiry_ask(). */
    mono_ms patience;
    mono_ms send_at;

    uint32_t request;
    mono_ms asked_at;
    uint64_t asked_us;
    bool sent;

    struct farm_error failure; /* Its status is FARM_OK unless the dialogue was cut short. */
    enum link_state reached;
    bool was_refused;
};

/* Called with NULL once the farm has answered hello, then with each answer. The dialogue goes on
 * for as long as it calls inquiry_ask(). It describes a failure in `inquiry->failure`. */
typedef enum farm_status dialogue(void *context, struct inquiry *inquiry,
                                  const struct rpc_message *answer);

struct canvass {
    struct farmer *farmer;
    struct inquiry *inquiries;
    size_t count;
    bool more_may_come; /* These two are as in struct search. */
    struct buffer gaps;
};

/* Takes the listed farm called `name`, or all of them if it is NULL. `patience` is for a folder or
 * a DNS name that has not answered yet. Free it on failure too. */
FARM_MUST_CHECK enum farm_status canvass_init(struct canvass *canvass, struct farmer *farmer,
                                              const char *name, mono_ms patience,
                                              struct farm_error *err);
/* `patience` is for reaching a farm, and then for each answer. Fails only if it is interrupted. */
FARM_MUST_CHECK enum farm_status canvass_run(struct canvass *canvass, mono_ms patience,
                                             dialogue *converse, void *context,
                                             struct farm_error *err);
void canvass_free(struct canvass *canvass);

/* Begins a request. Append its `params` values to the buffer that this returns. */
struct buffer *inquiry_ask(struct inquiry *inquiry, const char *method, size_t params);
/* Fails the inquiry unless the answer is a map of a size that is fit to convert. */
FARM_MUST_CHECK enum farm_status inquiry_check(struct inquiry *inquiry,
                                               const struct rpc_message *answer);
/* As inquiry_check(), and adds the answer's members to the row. */
FARM_MUST_CHECK enum farm_status inquiry_take(struct inquiry *inquiry,
                                              const struct rpc_message *answer);

#endif
