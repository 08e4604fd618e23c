/* A trainer's project on this farm: its copy on the disk, and the template that runs in it. It is
 * closed once no worker and no request has needed it for a while. */
#ifndef FARM_PROJECT_PROJECT_H
#define FARM_PROJECT_PROJECT_H

#include "farm/process/env_source.h"
#include "farm/project/disk_job.h"
#include "farm/project/project_copy.h"

/* COPYING <-> WAITING for a piece;  COPYING -> READY or FAILED;  those three -> CLOSING */
enum project_state {
    PROJECT_COPYING,
    PROJECT_WAITING,
    PROJECT_READY,
    PROJECT_FAILED,
    PROJECT_CLOSING
};

struct project {
    struct list link;
    struct env_source *source;
    const struct account *account;
    struct id name;
    enum project_state state;
    mono_ms state_since, used_at;
    struct farm_error failure;
    uint64_t piece_number; /* Of the piece that it is WAITING for. */
    bool piece_asked_for;
    /* Called when the state has changed by itself. */
    void (*changed)(struct project *project);

    struct env_template *tmpl; /* While it is READY. */
    struct source_config config;

    /* While it is COPYING or CLOSING, the rest belong to the job's thread. */
    struct disk_job job;
    struct project_copy copy;
    struct buffer cache_path, tree_path, manifest, piece;
    bool opened;
    struct farm_error outcome;
};

/* Appends the folder in which this key's project of this name runs, or ran. */
void project_append_tree_path(const struct config *config, const struct account *account,
                              const struct id *name, struct buffer *out);
/* NULL if there is none. */
struct project *project_find(const struct server *server, const struct account *account,
                             const struct id *name);
/* Begins to copy a project for `source`. `manifest` is packed, and is not kept. */
FARM_MUST_CHECK enum farm_status project_open(struct env_source *source,
                                              const struct account *account, const struct id *name,
                                              struct span manifest, struct project **out,
                                              struct farm_error *err);
/* Takes the piece that it is WAITING for. */
void project_add_piece(struct project *project, struct span piece);
/* Whether a worker of it is closing its envs, which may still write files. */
bool project_has_closing_worker(const struct project *project);

/* Makes the cache's folder. A farm that cannot use it serves without projects. */
void projects_prepare(struct server *server);
/* Call this just after env_source_sweep(), which tells which templates are in use. */
void projects_sweep(struct server *server, mono_ms now);
/* Closes all, once every worker has gone. */
void projects_free(struct server *server);

#endif
