/* An env that the farm offers. When its files change, a new template loads the new code for new
 * leases. An old template stays for as long as any worker comes from it. */
#ifndef FARM_PROCESS_ENV_SOURCE_H
#define FARM_PROCESS_ENV_SOURCE_H

#include "farm/process/template.h"
#include "farm/telemetry/meter.h"

struct env_source {
    struct server *server;
    const struct source_config *config;
    struct list templates;
    struct env_template *newest;
    uint64_t versions; /* How many templates it has had. */
    /* The packed description of an env made without kwargs. NULL until one has been made. */
    struct blob *description;
    char fingerprint[FINGERPRINT_SIZE];
    struct buffer problem; /* Why the newest template does not load. Empty if it does. */
    struct meter meter;

    struct buffer files; /* The paths of its code, each ending in a NUL. */
    uint64_t stamp;
    bool changed_while_loading; /* The newest template may have read old code. */
    uint64_t quiet_us;          /* The files are not looked at again before this. */
};

void env_source_init(struct env_source *source, struct server *server,
                     const struct source_config *config);
void env_source_free(struct env_source *source);
/* Reloads the source if its files have changed. A private farm never does, so that it keeps the
 * code that its trainer began with. */
void env_source_refresh(struct env_source *source);
/* Starts a new template, from which new leases' workers will come. */
void env_source_reload(struct env_source *source);
/* Adds the template of a trainer's project, which starts when its first worker is wanted. The
 * caller frees it, once it is not `used`. `config` is borrowed. */
struct env_template *env_source_add_project(struct env_source *source,
                                            const struct source_config *config,
                                            const struct account *owner);
/* Enforces the templates' deadlines, closes warm envs that run old code, and frees old templates
 * that no worker uses. */
void env_source_sweep(struct env_source *source, mono_ms now);

/* Call this when a template has loaded the source and reported its files. */
void env_source_loaded(struct env_template *tmpl, struct span fingerprint);
void env_source_failed(struct env_template *tmpl, const struct farm_error *cause);

/* On a farm with --private-on-demand, offers the env `name` from now on and starts to load it. It
 * does nothing on another farm, or if the env is offered already. */
FARM_MUST_CHECK enum farm_status env_sources_add_on_demand(struct server *server, struct span name,
                                                           struct farm_error *err);
/* The template that a worker with this spec is forked from. */
struct env_template *env_sources_template_for(const struct server *server,
                                              const struct lease_spec *spec);
/* NULL unless that process is a template. */
struct env_template *env_sources_find_template(const struct server *server, pid_t pid);

#endif
