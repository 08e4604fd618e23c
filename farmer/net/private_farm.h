/* The process of a private farm, as the rest of the library sees it. */
#ifndef FARMER_NET_PRIVATE_FARM_H
#define FARMER_NET_PRIVATE_FARM_H

#include "common/base/buffer.h"
#include "common/base/error.h"

struct private_farm;

/* A connection to the farm has failed with `status`. If the farm has ended, says why and gives
 * FARM_ECONFIG. */
enum farm_status private_farm_explain(struct private_farm *farm, enum farm_status status,
                                      struct farm_error *err);
/* Maps a new part of the arena, and tells where in it that is. Empty if it cannot. */
struct span private_farm_share(struct private_farm *farm, size_t size, uint64_t *offset);
/* Unmaps a part and frees its memory. `farm` may be NULL if the part is empty. */
void private_farm_unshare(struct private_farm *farm, struct span shared, uint64_t offset);
/* As trainer_page_map(). */
struct trainer_page *private_farm_map_page(struct private_farm *farm);
/* Waits for the envs to close and the farm to end. A farm that a signal has suspended is resumed,
 * and one that does not respond for 3 s is killed. It accepts NULL, as private_farm_free() does. */
void private_farm_stop(struct private_farm *farm);
void private_farm_free(struct private_farm *farm);

#endif
