/* The file of the farm list that `up` and `down` change. Changes from any number of threads and
 * processes are made one at a time, and a trainer never reads half of one. */
#ifndef FARMER_SSH_LIST_FILE_H
#define FARMER_SSH_LIST_FILE_H

#include "farmer/discovery/farmlist.h"

/* The absolute path of the list that `given`, which may be NULL, stands for, for the caller to
 * free. The file need not exist. It fails for a folder, a list's own text, or a file that cannot
 * be changed. */
FARM_MUST_CHECK enum farm_status list_file_locate(const char *given, char **out,
                                                  struct farm_error *err);
/* A file that does not exist, or has no bytes, is an empty list. */
FARM_MUST_CHECK enum farm_status list_file_load(const char *path, struct farmlist **out,
                                                struct farm_error *err);
/* The "host" entry for `farm`, or NULL. */
const struct farmlist_entry *list_file_find(const struct farmlist *list,
                                            const struct address *farm);

/* Both leave the file untouched, and `*changed` false, if it is already as it should be. */
FARM_MUST_CHECK enum farm_status list_file_add(const char *path, const struct address *farm,
                                               const char *key_file, bool *changed,
                                               struct farm_error *err);
FARM_MUST_CHECK enum farm_status list_file_remove(const char *path, const struct address *farm,
                                                  bool *changed, struct farm_error *err);

#endif
