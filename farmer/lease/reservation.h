/* One farm's part in one acquisition: reserving slots there, watching the grant, and committing. */
#ifndef FARMER_LEASE_RESERVATION_H
#define FARMER_LEASE_RESERVATION_H

#include "farmer/net/connection.h"

/* What all the bids of an acquisition ask for. */
struct terms {
    const char *env;
    uint64_t ticket;
    struct id token;
};

/* UNASKED -> ASKING -> ANSWERED -> COMMITTING -> COMMITTED.  A failure -> DOWN, which is worth
 * waiting out, or REFUSED, which is not. From both it asks again later, if the acquisition lasts
 * that long. */
enum reservation_state {
    RESERVATION_UNASKED,
    RESERVATION_ASKING,
    RESERVATION_ANSWERED,
    RESERVATION_COMMITTING,
    RESERVATION_COMMITTED,
    RESERVATION_DOWN,
    RESERVATION_REFUSED
};

struct reservation {
    struct remote_farm *farm;
    bool listed, passed_over;
    size_t list_capacity;
    enum reservation_state state;
    struct connection *connection;
    unsigned epoch; /* Of the commit, as is the token. */
    struct id token;
    uint32_t request;  /* The one that is unanswered, or 0. */
    mono_ms deadline;  /* For its answer; or, after a failure, to ask again. */
    uint64_t moved;    /* The link's count of bytes, as last seen. */
    bool redialled;    /* A link that broke has been replaced without counting as a failure. */
    bool judged;       /* The site's back-off has been told. */
    unsigned failures; /* In a row. */
    mono_ms asked_at;

    size_t want;
    size_t granted, unleased, held, capacity, most, cpus; /* As the farm last said. */
    bool draining;
    size_t allowance; /* As the list last said. */
    size_t share;

    enum farm_status status; /* While DOWN or REFUSED. */
    struct buffer said;      /* Then, why. While COMMITTED, the packed ids. */
};

void reservation_ask(struct reservation *reservation, mono_ms now);
void reservation_watch(struct reservation *reservation, struct poll_set *watch);
/* After the wait: takes the farm's answers. */
void reservation_advance(struct reservation *reservation, const struct poll_set *watch,
                         mono_ms now);
/* Keeps a reservation for `want` slots open, with a request that is answered when its grant
 * changes. */
void reservation_keep_open(struct reservation *reservation, const struct terms *terms, size_t want,
                           mono_ms now);
/* Commits `reservation->share` slots. `codes` is NULL or has one for each. On failure it is not
 * COMMITTING.
 */
void reservation_send_commit(struct reservation *reservation, const struct terms *terms,
                             struct span options, const struct span *codes, mono_ms now);
/* Gives up whatever it has reserved or committed. One that was under way is UNASKED again. */
void reservation_withdraw(struct reservation *reservation, const struct terms *terms);
/* Its state, except that one which is asking again is still DOWN or REFUSED. */
enum reservation_state reservation_verdict(const struct reservation *reservation);
/* The farm is not asked again. */
void reservation_refuse(struct reservation *reservation, enum farm_status status, const char *why);
/* Appends what stands in the way at this farm. */
void reservation_explain(const struct reservation *reservation, struct buffer *out, mono_ms now);

#endif
