/* Farms that have turned out unable to serve a batch, and are left out of its acquisitions for a
 * while. None is left out for good, since a farm can be mended or given other code at any time. */
#ifndef FARMER_LEASE_EXCLUSION_H
#define FARMER_LEASE_EXCLUSION_H

#include "farmer/net/remote_farm.h"

struct exclusion {
    struct list link;
    struct remote_farm *farm;
    mono_ms until; /* By the real clock. */
    struct farm_error why;
};

/* True if the farm was not in the list. A list is oldest first. */
bool exclusions_add(struct list *exclusions, struct remote_farm *farm, const struct farm_error *why,
                    mono_ms until);
/* Or NULL. */
const struct exclusion *exclusions_find(const struct list *exclusions,
                                        const struct remote_farm *farm);
/* Lets every farm be asked again by `until`. They stay in the list, so none is warned of twice. */
void exclusions_shorten(struct list *exclusions, mono_ms until);
/* With a NULL farm, removes all. */
void exclusions_remove(struct list *exclusions, const struct remote_farm *farm);

#endif
