/* Turns the list in force, and what scouts find for its folders and names, into the farmer's listed
 * sites. For one thread at a time. */
#ifndef FARMER_DISCOVERY_MERGE_H
#define FARMER_DISCOVERY_MERGE_H

#include "farmer/discovery/farmlist.h"

struct muster {
    struct farmer *farmer;
    int bell; /* An eventfd, which rings when it is time for muster_update(). */

    struct farmlist *list;
    struct post *posts;
    size_t post_count;
};

/* Takes over `list`, even on failure. A place that the old list had too keeps its farms. */
FARM_MUST_CHECK enum farm_status muster_adopt(struct muster *muster, struct farmlist *list,
                                              struct farm_error *err);
void muster_update(struct muster *muster);
/* Has every scout look now. Those who need farms wait a while for that: see `struct search`. */
void muster_look_again(struct muster *muster);
/* Stops the scouts and frees the list. The sites stay as they are. */
void muster_disband(struct muster *muster);

#endif
