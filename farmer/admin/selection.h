/* Which farms a query is for. */
#ifndef FARMER_ADMIN_SELECTION_H
#define FARMER_ADMIN_SELECTION_H

#include "farmer/net/context.h"

struct selection {
    struct farmer *farmer;
    struct remote_farm **farms;
    size_t count;
    bool are_private;   /* They belong to other trainers, and need not offer the same envs. */
    bool more_may_come; /* These two are as in struct search. */
    struct buffer gaps;
};

/* Takes the listed farm called `name`, or all of them if it is NULL. `patience` is for a folder or
 * a DNS name that has not answered yet. Free it on failure too. */
FARM_MUST_CHECK enum farm_status selection_make(struct selection *selection, struct farmer *farmer,
                                                const char *name, mono_ms patience,
                                                struct farm_error *err);
void selection_free(struct selection *selection);

#endif
