/* Turns the list in force, and what finders find for its folders and names, into the farmer's
 * listed farms. For one thread at a time. */
#ifndef FARMER_DISCOVERY_MERGE_H
#define FARMER_DISCOVERY_MERGE_H

#include "farmer/discovery/finder.h"

struct merge {
    struct farmer *farmer;
    finder_listener *on_news; /* Called when it is time for merge_update(). */

    struct farmlist *list;
    struct source *sources;
    size_t source_count;
};

/* Takes over `list`, even on failure. A place that the old list had too keeps its farms. */
FARM_MUST_CHECK enum farm_status merge_adopt(struct merge *merge, struct farmlist *list,
                                             struct farm_error *err);
void merge_update(struct merge *merge);
/* Has every finder look now. Those who need farms wait a while for that: see `struct search`. */
void merge_look_again(struct merge *merge);
/* Stops the finders, as finder_stop() does, and frees the list. The farms stay as they are. */
void merge_stop(struct merge *merge, mono_ms patience);

#endif
