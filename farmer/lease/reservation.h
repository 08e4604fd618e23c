/* One farm's part in one acquisition: reserving slots there, watching the grant, and committing. */
#ifndef FARMER_LEASE_RESERVATION_H
#define FARMER_LEASE_RESERVATION_H

#include "farmer/lease/shipped_code.h"
#include "farmer/net/channel.h"

/* What all the reservations of an acquisition have in common. */
struct reservation_terms {
    const char *env;
    const struct shared_data *shared_data; /* Or NULL. */
    struct project *project;               /* Or NULL. */
    uint64_t ticket;
    mono_ms release_grace; /* Or 0. */
    struct id token;
    struct task *task; /* It is woken whenever one of them has news. */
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
    const struct reservation_terms *terms;
    bool listed, backed_off;
    size_t list_capacity;
    enum reservation_state state;
    struct channel *channel; /* While it is asking or committing. */
    struct channel_user user;
    unsigned epoch; /* Of the commit, as is the token. */
    struct id token;
    uint32_t request;  /* The one that is unanswered, or 0. */
    mono_ms deadline;  /* For its answer; or, after a failure, to ask again. */
    bool redialled;    /* A connection that broke has been replaced, which counts as no failure. */
    bool judged;       /* The farm's back-off has been told. */
    unsigned failures; /* In a row. */
    mono_ms asked_at;

    size_t want;
    size_t granted, unleased, held, capacity, most, cpus; /* As the farm last said. */
    bool draining, has_shared_data;
    size_t allowance; /* As the list last said. */
    size_t share;
    /* While COMMITTING: what the farm gets once it is no longer being sent the project. */
    struct span options;
    const struct span *codes;
    bool uploading;

    enum farm_status status; /* While DOWN or REFUSED. */
    struct buffer said;      /* Then, why. While COMMITTED, the packed ids. */
};

/* Needs the farmer's lock. NULL when out of memory. */
struct reservation *reservation_make(struct remote_farm *farm,
                                     const struct reservation_terms *terms);
/* Withdraws it first. */
void reservation_discard(struct reservation *reservation);

void reservation_ask(struct reservation *reservation, mono_ms now);
/* Acts on a deadline that has passed. */
void reservation_advance(struct reservation *reservation, mono_ms now);
/* When it next needs to be advanced, or NEVER. */
mono_ms reservation_due(const struct reservation *reservation);
/* Keeps `want` slots reserved, with a request that is answered when the grant changes. */
void reservation_keep_open(struct reservation *reservation, size_t want, mono_ms now);
/* Commits `reservation->share` slots. `codes` is NULL or has one for each. It and `options` are
 * borrowed while it is COMMITTING, which it is not after a failure. */
void reservation_send_commit(struct reservation *reservation, struct span options,
                             const struct span *codes, mono_ms now);
/* Gives up whatever it has reserved or committed. One that was under way is UNASKED again. */
void reservation_withdraw(struct reservation *reservation);
/* Its state, except that one which is asking again is still DOWN or REFUSED. */
enum reservation_state reservation_verdict(const struct reservation *reservation);
/* The farm counts as having refused, and is not asked before `until`. */
void reservation_refuse(struct reservation *reservation, const struct farm_error *why,
                        mono_ms until);
/* Appends what stands in the way at this farm. */
void reservation_explain(const struct reservation *reservation, struct buffer *out, mono_ms now);

#endif
