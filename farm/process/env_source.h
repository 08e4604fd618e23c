/* An env that the farm offers. When its files change it gets a new edition, for new leases. An old
 * one stays for as long as any worker comes from it. */
#ifndef FARM_PROCESS_ENV_SOURCE_H
#define FARM_PROCESS_ENV_SOURCE_H

#include "farm/process/template.h"
#include "farm/telemetry/meter.h"

struct env_source {
    struct server *server;
    const struct source_config *config;
    struct list templates;
    struct env_template *newest;
    struct blob *description; /* Of an env made without arguments, once one has been. */
    char fingerprint[FINGERPRINT_SIZE];
    struct buffer problem; /* Why the newest edition does not load. Or empty. */
    struct meter meter;

    struct buffer files; /* As for file_stamp_paths(). */
    uint64_t stamp;
    bool changed_while_loading; /* A file changed while the newest edition was loading. */
    uint64_t quiet_us;          /* The files are not looked at again before this. */
};

void env_source_init(struct env_source *source, struct server *server,
                     const struct source_config *config);
void env_source_free(struct env_source *source);
/* Reloads it if its files have changed. A private farm keeps the code that its trainer began with.
 */
void env_source_refresh(struct env_source *source);
/* Starts a new edition. */
void env_source_reload(struct env_source *source);
/* Enforces templates' deadlines, closes warm envs of old editions, and retires those unused. */
void env_source_sweep(struct env_source *source, mono_ms now);

/* The edition's template has loaded, and told its files. */
void env_source_loaded(struct env_template *tmpl, struct span fingerprint);
void env_source_failed(struct env_template *tmpl, const struct farm_error *cause);

/* The edition that a worker on these terms comes from. */
struct env_template *env_sources_template_for(const struct server *server,
                                              const struct lease_spec *spec);
/* NULL unless that process is a template. */
struct env_template *env_sources_find_template(const struct server *server, pid_t pid);

#endif
