/* A project as the trainer holds it: the content of its files at one moment, so that a replacement
 * or a late farm gets the same version whatever has been edited since. Threads may share it. */
#ifndef FARMER_LEASE_PROJECT_H
#define FARMER_LEASE_PROJECT_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/files/manifest.h"
#include "farmer/net/remote_farm.h"

struct project {
    /* These never change. */
    struct id name; /* Random, so that two runs of one version have different working folders. */
    struct manifest manifest;
    struct buffer packed_manifest;
    struct buffer content; /* Of all the files, in order. */
    size_t *offsets;       /* Of each file in `content`. */
    bool is_required;      /* A farm that cannot take it must not serve. */

    atomic_size_t refs;
    pthread_mutex_t lock;   /* Guards the rest. */
    struct buffer farms;    /* The name of each farm that has run it, with a NUL after it. */
    struct buffer warnings; /* The hash of each that has been given. */
};

/* Reads the files at `paths`, which are absolute and end at a NULL. `settings` becomes one more
 * file, for the project's template. */
FARM_MUST_CHECK enum farm_status project_read(const char *const *paths, struct span settings,
                                              bool is_required, struct project **out,
                                              struct farm_error *err);
/* Both accept NULL. */
struct project *project_retain(struct project *project);
void project_drop(struct project *project);

/* What that farm calls it. Each farm has another name, since farms may share a disk. */
struct id project_name_at(const struct project *project, const struct remote_farm *farm);
void project_note_farm(struct project *project, const struct remote_farm *farm);
/* Gives a copy of `project->farms`. */
void project_list_farms(struct project *project, struct buffer *out);
/* Logs a warning about a farm, unless it has been logged before. */
void project_warn(struct project *project, const struct remote_farm *farm, struct span text);
/* For a farm that takes no projects: fails with `status`, saying why it cannot do `what`. */
enum farm_status project_explain_lack(const struct farm_facts *facts, enum farm_status status,
                                      const char *what, struct farm_error *err);

#endif
