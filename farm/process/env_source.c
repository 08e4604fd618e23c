#include "farm/process/env_source.h"

#include "common/base/file_stamp.h"
#include "common/base/log.h"
#include "farm/config/settings_envs_keys.h"

/* Looking at a source's files takes at most one part in this many of the farm's time. */
#define LOOKING_SHARE 50

static void add_template(struct env_source *source)
{
    source->newest = template_new(source, source->versions++);
    list_append(&source->templates, &source->newest->link);
    blob_unref(source->description);
    source->description = NULL;
}

void env_source_init(struct env_source *source, struct server *server,
                     const struct source_config *config)
{
    *source = (struct env_source){.server = server, .config = config};
    list_init(&source->templates);
    add_template(source);
}

void env_source_free(struct env_source *source)
{
    list_each (node, &source->templates)
        template_free(list_item(node, struct env_template, link));
    blob_unref(source->description);
    buffer_free(&source->problem);
    buffer_free(&source->files);
}

void env_source_reload(struct env_source *source)
{
    struct farm_error err;

    add_template(source);
    if (template_launch(source->newest, &err) != FARM_OK)
        env_source_failed(source->newest, &err);
}

struct env_template *env_source_add_project(struct env_source *source,
                                            const struct source_config *config,
                                            const struct account *owner)
{
    struct env_template *tmpl = template_new(source, source->versions++);

    tmpl->config = config;
    tmpl->owner = owner;
    list_append(&source->newest->link, &tmpl->link); /* The newest stays last. */
    return tmpl;
}

void env_source_refresh(struct env_source *source)
{
    uint64_t began_us = clock_us();

    if (!source->files.size || source->server->config->private_farm || began_us < source->quiet_us)
        return;
    uint64_t stamp = file_stamp_paths(buffer_span(&source->files)).hash;
    source->quiet_us = began_us + (clock_us() - began_us) * LOOKING_SHARE;
    if (stamp == source->stamp)
        return;
    source->stamp = stamp;
    log_info("the files of %s have changed; new leases get the new code", source->config->name);
    env_source_reload(source);
}

void env_source_loaded(struct env_template *tmpl, struct span fingerprint)
{
    struct env_source *source = tmpl->source;

    if (tmpl != source->newest)
        return;
    span_copy_text(fingerprint, source->fingerprint, sizeof source->fingerprint);
    buffer_free(&source->problem);
    buffer_swap(&source->files, &tmpl->files);

    /* The template may have read a file just before it changed, so the source is loaded once more.
     * Only once, since a module can write to its own file, and a file server's clock can be
     * ahead. */
    struct file_stamp stamp = file_stamp_paths(buffer_span(&source->files));
    source->changed_while_loading =
        stamp.changed_us >= tmpl->launched_us && !source->changed_while_loading;
    source->stamp = source->changed_while_loading ? ~stamp.hash : stamp.hash;
}

void env_source_failed(struct env_template *tmpl, const struct farm_error *cause)
{
    if (tmpl == tmpl->source->newest)
        buffer_assign(&tmpl->source->problem, span_of_text(cause->message));
}

enum farm_status env_sources_add_on_demand(struct server *server, struct span name,
                                           struct farm_error *err)
{
    struct config *config = server->config;
    size_t index = 0;

    while (index < config->source_count && !span_is(name, config->sources[index].name))
        index++;
    if (!config->private_on_demand || index < config->source_count)
        return FARM_OK;

    char *text = setting_copy((const char *)name.data, name.size);
    enum farm_status status = settings_add_on_demand(config, text, err);
    free(text);
    if (status != FARM_OK)
        return status;
    env_source_init(&server->sources[index], server, &config->sources[index]);
    return template_launch(server->sources[index].newest, err);
}

struct env_template *env_sources_template_for(const struct server *server,
                                              const struct lease_spec *spec)
{
    const struct env_source *source = &server->sources[spec->source];
    struct env_template *tmpl = source->newest;

    while (tmpl->version != spec->version) {
        INVARIANT(tmpl->link.previous != &source->templates);
        tmpl = list_item(tmpl->link.previous, struct env_template, link);
    }
    return tmpl;
}

struct env_template *env_sources_find_template(const struct server *server, pid_t pid)
{
    for (size_t i = 0; i < server->config->source_count; i++) {
        list_each (node, &server->sources[i].templates) {
            if (list_item(node, struct env_template, link)->pid == pid)
                return list_item(node, struct env_template, link);
        }
    }
    return NULL;
}

static void mark_used_templates(const struct env_source *source, mono_ms now)
{
    struct server *server = source->server;

    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        list_each (node, &server->pool->workers[state]) {
            struct worker *worker = list_item(node, struct worker, link);
            if (&server->sources[worker->group->spec.source] != source)
                continue;
            struct env_template *tmpl = env_sources_template_for(server, &worker->group->spec);
            tmpl->used = true;
            if (state == WORKER_WARM && tmpl != source->newest && !tmpl->owner)
                worker_close_warm(server->pool, worker, now);
        }
    }
}

void env_source_sweep(struct env_source *source, mono_ms now)
{
    list_each (node, &source->templates)
        list_item(node, struct env_template, link)->used = false;
    if (source->templates.next != &source->newest->link)
        mark_used_templates(source, now);
    list_each (node, &source->templates) {
        struct env_template *tmpl = list_item(node, struct env_template, link);
        if (tmpl->used || tmpl == source->newest || tmpl->owner)
            template_sweep(tmpl, now);
        else
            template_free(tmpl);
    }
}
