/* The farms that a farmer knows: those that are listed, those that are still in use, and a few that
 * have left the list lately, so that their back-off outlasts a reload and they can be asked after.
 *
 * Unless a comment says otherwise, a function needs the farmer's lock. */
#ifndef FARMER_NET_FARM_TABLE_H
#define FARMER_NET_FARM_TABLE_H

#include "farmer/net/context.h"

/* Finds the farm, or makes it, and gives it a place among the listed ones. `*hint` starts at 0, and
 * makes a list that has kept its order quick to find. NULL when out of memory. */
struct remote_farm *farm_table_add(struct farmer *farmer, const struct address *address,
                                   size_t *hint);
/* Moves the farms that are not marked as listed among the former ones, and frees the oldest. */
void farm_table_prune(struct farmer *farmer);
void farm_table_free(struct farmer *farmer);

/* The farm's name in memory that lasts as long as the farmer. It takes the lock itself. */
const char *farm_table_lasting_name(struct remote_farm *farm);

#endif
