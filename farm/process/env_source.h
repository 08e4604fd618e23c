/* An env that the farm offers. When its files change it gets a new edition, for new leases. An old
 * one stays for as long as any worker comes from it. */
#ifndef FARM_PROCESS_ENV_SOURCE_H
#define FARM_PROCESS_ENV_SOURCE_H

#include "farm/process/template.h"
#include "farm/telemetry/meter.h"

struct source {
    struct server *server;
    const struct source_config *config;
    struct list editions;
    struct edition *newest;
    struct blob *description; /* Of an env made without arguments, once one has been. */
    char fingerprint[FINGERPRINT_SIZE];
    struct buffer problem; /* Why the newest edition does not load. Or empty. */
    struct meter meter;

    struct buffer files; /* As for stamp_files(). */
    uint64_t stamp;
    bool doubted;      /* A file changed while the newest edition was loading. */
    uint64_t quiet_us; /* The files are not looked at again before this. */
};

void source_init(struct source *source, struct server *server, const struct source_config *config);
void source_free(struct source *source);
/* Reloads it if its files have changed. A private farm keeps the code that its trainer began with.
 */
void source_refresh(struct source *source);
/* Starts a new edition. */
void source_reload(struct source *source);
/* Enforces templates' deadlines, closes warm envs of old editions, and retires those unused. */
void source_sweep(struct source *source, mono_ms now);

/* The edition's template has loaded, and told its files. */
void source_loaded(struct edition *edition, struct span fingerprint);
void source_failed(struct edition *edition, const struct farm_error *cause);

/* The edition that a worker on these terms comes from. */
struct edition *sources_edition_for(const struct server *server, const struct terms *terms);
/* NULL unless that process is a template. */
struct edition *sources_find_template(const struct server *server, pid_t pid);

#endif
