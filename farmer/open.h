/* Ways to open a farmer that only the Python extension uses. */
#ifndef FARMER_OPEN_H
#define FARMER_OPEN_H

#include "common/protocol/inline_worker.h"

/* As farmer_open(), with the interrupt hook in place from the start, so that Ctrl-C also ends a
 * wait for the list or the key file. */
FARM_MUST_CHECK enum farm_status
farmer_open_interruptibly(const char *list, const struct farmer_option *options,
                          farmer_interrupt *interrupt, struct farmer **out, struct farm_error *err);
/* A farmer without farms, whose envs run in `worker`. It takes the worker over, on failure too. */
FARM_MUST_CHECK enum farm_status farmer_open_inline(struct inline_worker *worker,
                                                    struct farmer **out, struct farm_error *err);

#endif
