/* Turns the list in force, and what scouts find for its folders and names, into the farmer's listed
 * sites. For one thread at a time. */
#ifndef FARMER_DISCOVERY_MERGE_H
#define FARMER_DISCOVERY_MERGE_H

#include "farmer/discovery/farmlist.h"

struct merge {
    struct farmer *farmer;
    int bell; /* An eventfd, which rings when it is time for merge_update(). */

    struct farmlist *list;
    struct source *sources;
    size_t source_count;
};

/* Takes over `list`, even on failure. A place that the old list had too keeps its farms. */
FARM_MUST_CHECK enum farm_status merge_adopt(struct merge *merge, struct farmlist *list,
                                             struct farm_error *err);
void merge_update(struct merge *merge);
/* Has every scout look now. Those who need farms wait a while for that: see `struct search`. */
void merge_look_again(struct merge *merge);
/* Stops the scouts and frees the list. The sites stay as they are. */
void merge_stop(struct merge *merge);

#endif
