/* Leasing a number of slots from the listed farms, all or nothing. It never blocks, so a batch can
 * go on stepping while it finds a replacement. Everything needs the lock of the farmer's loop.
 *
 * It gathers reservations, asking ever more of the shuffled farms and the backed-off ones last,
 * until they add up. Then it commits its share at each. If any commit fails it undoes the rest and
 * gathers again, with the same ticket. */
#ifndef FARMER_LEASE_ACQUISITION_H
#define FARMER_LEASE_ACQUISITION_H

#include "farmer/lease/route.h"
#include "farmer/lease/shipped_code.h"

/* All of it is borrowed until the acquisition is freed. */
struct acquisition_request {
    const char *env;
    size_t count;
    uint64_t ticket;
    bool is_new;      /* Its ticket is from just now. It rereads the list and takes its turn. */
    mono_ms timeout;  /* As the trainer gave it. 0 is a single try. */
    mono_ms deadline; /* When that time is up. */
    /* How long a call may go on after its lease is released. 0 leaves it to the farm. */
    mono_ms release_grace;
    struct span options;
    const struct span *codes;              /* One for each slot, or NULL. */
    const struct shared_data *shared_data; /* What the codes refer to, or NULL. */
    struct project *project;               /* What the codes run in, or NULL. */
    const struct remote_farm *only_farm;   /* NULL if any listed farm will do. */
    const struct list *exclusions;         /* See exclusion.h. */
};

/* `task` is woken whenever it should be advanced. NULL when out of memory. */
struct acquisition *acquisition_new(struct farmer *farmer,
                                    const struct acquisition_request *request, struct task *task);
/* FARM_EBUSY while it goes on. On FARM_OK it has written `request->count` grants, in the order of
 * the codes, and the caller must adopt them before freeing it. */
FARM_MUST_CHECK enum farm_status acquisition_advance(struct acquisition *acquisition, mono_ms now,
                                                     struct grant *grants, struct farm_error *err);
/* Gives up whatever it has not handed over. Accepts NULL. */
void acquisition_free(struct acquisition *acquisition);

#endif
