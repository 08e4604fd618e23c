/* Confining a worker, on a farm that was started with --confine. docs/security.md has the rules.
 *
 * The template is not confined. It notes which paths hold the system and the env's code, and each
 * of its forks is restricted before it runs anything else. A worker that is executed afresh is
 * restricted before that, so it loads its source under the rules. */
#ifndef WORKER_CONFINE_CONFINE_H
#define WORKER_CONFINE_CONFINE_H

#include "common/config/path_rules.h"
#include "common/protocol/worker_channel.h"

/* Finds out from the environment what this process is. worker_begin() calls it. */
void confine_begin(bool is_template);

/* True in a template whose workers will be confined. */
bool confine_wants_paths(void);
/* In such a template: lets its workers read `path` and all beneath it, or only list the folders
 * there. A path that does not exist is passed over. */
void confine_allow(const char *path, enum path_rule rule);
/* Allows the libraries that are loaded, and `program`. Call it once the source has loaded. */
void confine_allow_loaded(const char *program);

/* Confines the calling thread of a new worker, and whatever it starts, if the farm asked for that.
 * A worker that cannot be confined prints why and exits. */
void confine_apply(const struct confinement_request *request, int progress_fd, int arena_fd);
/* Lets the program that this worker is about to execute know that it is confined. */
void confine_prepare_exec(void);
/* Makes a confined worker's scratch folder its working folder. The source must have loaded, since
 * it may be named by a relative path. */
void confine_enter_scratch(void);

/* A fork of a confined worker would share its scratch folder, and cannot be given another. */
bool worker_is_confined(void);
bool confine_allows_network(void);
/* NULL unless this worker is confined. */
const char *confine_scratch(void);
/* A confined worker cannot reach the trainer's bell by its name, so this socket was connected to it
 * beforehand. The caller takes it over. -1 if there is none. */
int confine_take_bell_socket(void);

#endif
