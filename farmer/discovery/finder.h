/* Finds the farms that a "dir" or "dns" entry of the list stands for, and keeps on looking. */
#ifndef FARMER_DISCOVERY_FINDER_H
#define FARMER_DISCOVERY_FINDER_H

#include "common/base/buffer.h"
#include "farmer/discovery/farmlist.h"

/* Why a place gives no farms, or not all that it might. */
struct gap {
    char place[512];
    char message[512]; /* Empty if nothing is amiss. */
    const char *remedy;
    bool is_fault; /* It is more than that no farm is there yet. */
};

struct report {
    struct buffer addresses; /* Of struct address, in an order that does not vary. */
    struct gap gap;
    bool pending; /* A look that was asked for is not over. */
};

struct finder;

/* Writes to the eventfd `bell` whenever there is a new report. */
FARM_MUST_CHECK enum farm_status finder_start(const struct farmlist_entry *entry, int bell,
                                              struct finder **out, struct farm_error *err);
/* Reports are pending until a look that begins after this call is over. So is the first. */
void finder_look_again(struct finder *finder);
/* Overwrites `*report` and returns true if there is a new one. */
bool finder_take_report(struct finder *finder, struct report *report);
/* Does not wait for a look that hangs. Accepts NULL. */
void finder_stop(struct finder *finder);

#endif
