/* Leasing a number of slots from the listed farms, all or nothing. It never blocks, so a batch can
 * go on stepping while it finds a replacement.
 *
 * It gathers reservations, asking ever more of the shuffled farms and the backed-off ones last,
 * until they add up. Then it commits its share at each. If any commit fails it undoes the rest and
 * gathers again, with the same ticket. */
#ifndef FARMER_LEASE_ACQUISITION_H
#define FARMER_LEASE_ACQUISITION_H

#include "farmer/base/poll_set.h"
#include "farmer/net/remote_farm.h"

/* A farm that is not to be asked. */
struct exclusion {
    const struct remote_farm *farm;
    struct farm_error why;
    struct exclusion *next;
};

/* All of it is borrowed until the acquisition is freed. */
struct request {
    const char *env;
    size_t count;
    uint64_t ticket;
    mono_ms timeout;
    struct span options;
    const struct span *codes; /* One for each slot, or NULL. */
    const struct exclusion *exclusions;
};

struct grant {
    struct remote_farm *farm;
    unsigned epoch;
    struct id id;
    bool new_worker; /* It does not share a worker with the grant before it. */
};

/* NULL when out of memory. */
struct acquisition *acquisition_new(struct farmer *farmer, const struct request *request);
void acquisition_extend(struct acquisition *acquisition, mono_ms length);
void acquisition_watch(struct acquisition *acquisition, struct poll_set *watch);
/* After the wait. FARM_EBUSY while it goes on. On FARM_OK it has written `request->count` grants,
 * in the order of the codes, and the caller must release them. */
FARM_MUST_CHECK enum farm_status acquisition_advance(struct acquisition *acquisition,
                                                     const struct poll_set *watch, mono_ms now,
                                                     struct grant *grants, struct farm_error *err);
/* Gives up whatever it has not handed over. Accepts NULL. */
void acquisition_free(struct acquisition *acquisition);

#endif
