/* Cloning a lone lease: making more of them, each exactly where its env is.
 *
 * The env's worker is forked if that is safe and its farm has room. Otherwise the clones are leased
 * anywhere, and given the env's snapshot. Cloning is an operation of the parent, which is left as
 * it was. Stage nothing on the parent between beginning and the end. */
#ifndef FARMER_BATCH_CLONE_H
#define FARMER_BATCH_CLONE_H

#include "farmer/batch/batch.h"

/* Does not block. `timeout` covers the wait for slots. The parent's observer is woken when a
 * collect would not block. */
FARM_MUST_CHECK enum farm_status batch_begin_clone(struct farmer_batch *parent, size_t count,
                                                   double timeout, struct farm_error *err);
/* Waits, and writes all `count` clones or none. The cloning is over whatever this returns. */
FARM_MUST_CHECK enum farm_status batch_collect_clone(struct farmer_batch *parent,
                                                     struct farmer_batch **clones,
                                                     struct farm_error *err);
/* Gives back whatever it has leased. Harmless if the batch is not being cloned. */
void batch_cancel_clone(struct farmer_batch *parent);
/* Of a batch that is being cloned. Needs the loop's lock. */
bool batch_clone_is_done(const struct farmer_batch *parent);

#endif
