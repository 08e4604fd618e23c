/* A key file, shared by the farms that it is for. It is read anew for each connection, so that a
 * key can be replaced in mid-run. Reading is a job, so a file system that hangs holds up no thread,
 * and the key that was read last stands in meanwhile.
 *
 * Every function needs the farmer's lock. */
#ifndef FARMER_NET_KEY_FILE_H
#define FARMER_NET_KEY_FILE_H

#include "common/base/clock.h"
#include "common/net/key.h"

/* With a key to stand in, a read is waited for only this long. */
#define KEY_FILE_PATIENCE_MS 250

struct key_file;

/* Finds or makes the farmer's record of this path, for the caller to drop. NULL without memory. */
struct key_file *key_file_open(struct farmer *farmer, const char *path);
/* Accepts NULL. */
void key_file_drop(struct key_file *file);
const char *key_file_path(const struct key_file *file);

/* `*read` is 0 at first, and is the caller's to keep between calls. FARM_EBUSY until a read that
 * was not over at the first call is over; the farmer's `job_done` is posted then. */
FARM_MUST_CHECK enum farm_status key_file_get(struct key_file *file, uint64_t *read,
                                              struct key *key, struct farm_error *err);

#endif
