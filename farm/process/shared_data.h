/* Data that the factories of a batch share. The farm keeps it once, in a sealed file in memory,
 * which each of the batch's workers maps. The trainer chooses its name. */
#ifndef FARM_PROCESS_SHARED_DATA_H
#define FARM_PROCESS_SHARED_DATA_H

#include "farm/loop/context.h"

/* A handle to the data of that name, or NULL. The data stays while anything refers to the handle,
 * and for a few seconds after this call, so that the trainer need not send it for a replacement. */
struct blob *shared_data_find(struct server *server, struct span name);
/* Copies `content`. Returns its handle, or NULL with errno. */
struct blob *shared_data_store(struct server *server, struct span name, struct span content);
/* Takes the file that a private farm was handed, and keeps it to the end. */
void shared_data_adopt(struct server *server, struct span name, int fd);
/* The file of a handle, which stays the farm's. -1 for NULL. */
int shared_data_descriptor(const struct server *server, const struct blob *handle);
/* Frees data that has been out of use for long enough. A `now` of NEVER frees all that is. */
void shared_data_sweep(struct server *server, mono_ms now);

#endif
