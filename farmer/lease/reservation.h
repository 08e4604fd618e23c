/* One farm's part in one acquisition: reserving slots there, watching the grant, and committing. */
#ifndef FARMER_LEASE_RESERVATION_H
#define FARMER_LEASE_RESERVATION_H

#include "farmer/net/connection.h"

/* What all the bids of an acquisition ask for. */
struct wish {
    const char *env;
    uint64_t ticket;
    struct id token;
};

/* UNASKED -> ASKING -> ANSWERED -> COMMITTING -> COMMITTED.  A failure -> DOWN, which is worth
 * waiting out, or REFUSED, which is not. From both it asks again later, if the acquisition lasts
 * that long. */
enum bid_state {
    BID_UNASKED,
    BID_ASKING,
    BID_ANSWERED,
    BID_COMMITTING,
    BID_COMMITTED,
    BID_DOWN,
    BID_REFUSED
};

struct bid {
    struct site *site;
    bool listed, passed_over;
    size_t list_capacity;
    enum bid_state state;
    struct link *link;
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

void bid_ask(struct bid *bid, mono_ms now);
void bid_watch(struct bid *bid, struct watch *watch);
/* After the wait: takes the farm's answers. */
void bid_advance(struct bid *bid, const struct watch *watch, mono_ms now);
/* Keeps a reservation for `want` slots open, with a request that is answered when its grant
 * changes. */
void bid_reserve(struct bid *bid, const struct wish *wish, size_t want, mono_ms now);
/* Commits `bid->share` slots. `codes` is NULL or has one for each. On failure it is not COMMITTING.
 */
void bid_commit(struct bid *bid, const struct wish *wish, struct span options,
                const struct span *codes, mono_ms now);
/* Gives up whatever it has reserved or committed. One that was under way is UNASKED again. */
void bid_withdraw(struct bid *bid, const struct wish *wish);
/* Its state, except that one which is asking again is still DOWN or REFUSED. */
enum bid_state bid_verdict(const struct bid *bid);
/* The farm is not asked again. */
void bid_refuse(struct bid *bid, enum farm_status status, const char *why);
/* Appends what stands in the way at this farm. */
void bid_explain(const struct bid *bid, struct buffer *out, mono_ms now);

#endif
