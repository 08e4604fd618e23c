/* Finds the farms that a "dir" or "dns" entry of the list stands for, and keeps on looking. */
#ifndef FARMER_DISCOVERY_FINDER_H
#define FARMER_DISCOVERY_FINDER_H

#include "farmer/discovery/farmlist.h"
#include "farmer/net/context.h"

struct report {
    struct buffer addresses; /* Of struct address, in an order that does not vary. */
    struct gap gap;
    bool pending; /* A look that was asked for is not over. */
};

struct finder;

/* Called on a finder's thread when it has a new report. It may come after finder_stop(). */
typedef void finder_listener(struct farmer *farmer);

FARM_MUST_CHECK enum farm_status finder_start(struct farmer *farmer,
                                              const struct farmlist_entry *entry,
                                              finder_listener *on_news, struct finder **out,
                                              struct farm_error *err);
/* Reports are pending until a look that begins after this call is over. So is the first. */
void finder_look_again(struct finder *finder);
/* Overwrites `*report` and returns true if there is a new one. */
bool finder_take_report(struct finder *finder, struct report *report);
/* Waits no longer than `patience` for a look that is under way. Accepts NULL. */
void finder_stop(struct finder *finder, mono_ms patience);

#endif
