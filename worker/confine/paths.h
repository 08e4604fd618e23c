/* The paths that every confined worker may use. */
#ifndef WORKER_CONFINE_PATHS_H
#define WORKER_CONFINE_PATHS_H

#include "common/config/path_rules.h"

/* Resolves `path` and appends it, unless it does not exist or the list allows it already. */
void paths_add(struct buffer *list, const char *path, enum path_rule rule);
/* Programs, libraries, harmless devices, and the files of /etc and /proc that libraries read. */
void paths_add_system(struct buffer *list);
/* The folders in /proc of this worker and of its guardian. */
void paths_add_own_process(struct buffer *list);

#endif
