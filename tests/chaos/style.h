/* One way of training: how its envs are leased, and the loop that steps them. Every result goes to
 * a ledger, and an error that the options do not allow ends the program. */
#ifndef TESTS_CHAOS_STYLE_H
#define TESTS_CHAOS_STYLE_H

#include <stdatomic.h>

#include "tests/chaos/ledger.h"

#define STYLE_ENVS 4
#define STYLE_MOST_OPTIONS 6
#define STYLE_TIMEOUT 60.0

enum style_loop { LOCK_STEP, FIRST_READY, SINGLE_LEASE };

struct style {
    const char *name;
    enum style_loop loop;
    unsigned episodes_per_lease; /* For SINGLE_LEASE. */
    struct farmer_option options[STYLE_MOST_OPTIONS + 1];

    struct farmer *farmer;
    struct farmer_batch *batch;
    size_t count;
    struct ledger ledgers[STYLE_ENVS];
    unsigned long raised;                    /* Calls that failed with a fault. */
    unsigned long replays, fallbacks, moves; /* The library's counters, of released handles. */
};

/* Once this is set, a style ends when each of its envs has stepped for a while without a fault. */
extern atomic_bool style_faults_over;

/* Acquires and resets its batch, if it has one. Its ledgers take STYLE_ENVS ids from `first_id`. */
void style_begin(struct style *style, struct farmer *farmer, unsigned first_id);
/* Trains to the end, releases the envs, and compares the library's counters with the ledgers. */
void style_train(struct style *style);
/* These print lines of a table, with tabs between the columns. */
void style_print_heading(void);
void style_print_figures(const struct style *style);

/* Ends the program unless the status is FARM_OK. */
void must(enum farm_status status, const char *who, const struct farm_error *err);

#endif
