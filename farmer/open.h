/* For the Python extension, in which Ctrl-C must also end a wait for the list or the key file. */
#ifndef FARMER_OPEN_H
#define FARMER_OPEN_H

#include "farmer.h"

/* As farmer_open(), with the interrupt hook in place from the start. */
FARM_MUST_CHECK enum farm_status
farmer_open_interruptibly(const char *list, const struct farmer_option *options,
                          farmer_interrupt *interrupt, struct farmer **out, struct farm_error *err);

#endif
