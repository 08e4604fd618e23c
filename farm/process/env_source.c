#include "farm/process/env_source.h"

#include "common/base/file_stamp.h"
#include "common/base/log.h"

/* Looking at a source's files takes at most one part in this many of the farm's time. */
#define LOOKING_SHARE 50

static void add_edition(struct source *source)
{
    source->newest = edition_new(source, source->newest ? source->newest->number + 1 : 0);
    list_append(&source->editions, &source->newest->link);
    blob_drop(source->description);
    source->description = NULL;
}

void source_init(struct source *source, struct server *server, const struct source_config *config)
{
    *source = (struct source){.server = server, .config = config};
    list_init(&source->editions);
    add_edition(source);
}

void source_free(struct source *source)
{
    list_each (node, &source->editions)
        edition_free(list_item(node, struct edition, link));
    blob_drop(source->description);
    buffer_free(&source->problem);
    buffer_free(&source->files);
}

void source_reload(struct source *source)
{
    struct farm_error err;

    add_edition(source);
    if (edition_launch(source->newest, &err) != FARM_OK)
        source_failed(source->newest, &err);
}

void source_refresh(struct source *source)
{
    uint64_t began_us = clock_us();

    if (!source->files.size || source->server->config->private_farm || began_us < source->quiet_us)
        return;
    uint64_t stamp = stamp_files(buffer_span(&source->files)).hash;
    source->quiet_us = began_us + (clock_us() - began_us) * LOOKING_SHARE;
    if (stamp == source->stamp)
        return;
    source->stamp = stamp;
    log_info("the files of %s have changed; new leases get the new code", source->config->name);
    source_reload(source);
}

void source_loaded(struct edition *edition, struct span fingerprint)
{
    struct source *source = edition->source;

    if (edition != source->newest)
        return;
    span_copy_text(fingerprint, source->fingerprint, sizeof source->fingerprint);
    buffer_free(&source->problem);
    buffer_swap(&source->files, &edition->files);

    /* The template may have read such a file before the change. It gets one more load and no more,
     * as a module can write itself, and a file server's clock can be ahead. */
    struct stamp stamp = stamp_files(buffer_span(&source->files));
    source->doubted = stamp.changed_us >= edition->launched_us && !source->doubted;
    source->stamp = source->doubted ? ~stamp.hash : stamp.hash;
}

void source_failed(struct edition *edition, const struct farm_error *cause)
{
    if (edition == edition->source->newest)
        buffer_assign(&edition->source->problem, span_of_text(cause->message));
}

struct edition *sources_edition_for(const struct server *server, const struct terms *terms)
{
    const struct source *source = &server->sources[terms->source];
    struct edition *edition = source->newest;

    while (edition->number != terms->edition) {
        INVARIANT(edition->link.previous != &source->editions);
        edition = list_item(edition->link.previous, struct edition, link);
    }
    return edition;
}

struct edition *sources_find_template(const struct server *server, pid_t pid)
{
    for (size_t i = 0; i < server->config->source_count; i++) {
        list_each (node, &server->sources[i].editions) {
            if (list_item(node, struct edition, link)->pid == pid)
                return list_item(node, struct edition, link);
        }
    }
    return NULL;
}

static void mark_used_editions(const struct source *source, mono_ms now)
{
    struct server *server = source->server;

    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        list_each (node, &server->pool->workers[state]) {
            struct worker *worker = list_item(node, struct worker, link);
            if (&server->sources[worker->crew->terms.source] != source)
                continue;
            struct edition *edition = sources_edition_for(server, &worker->crew->terms);
            edition->used = true;
            if (state == WORKER_WARM && edition != source->newest)
                worker_close_warm(server->pool, worker, now);
        }
    }
}

void source_sweep(struct source *source, mono_ms now)
{
    if (source->editions.next != &source->newest->link)
        mark_used_editions(source, now);
    list_each (node, &source->editions) {
        struct edition *edition = list_item(node, struct edition, link);
        bool needed = edition->used || edition == source->newest;
        edition->used = false;
        if (needed)
            edition_sweep(edition, now);
        else
            edition_free(edition);
    }
}
