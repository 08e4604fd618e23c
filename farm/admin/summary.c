#include "farm/admin/summary.h"

#include <unistd.h>

#include "common/base/process.h"
#include "farm/process/env_source.h"
#include "farm/telemetry/worker_stats.h"

const char *survey_state(const struct server *server)
{
    return server->pool->draining ? "draining" : "serving";
}

static void count_leases(const struct pool *pool, struct survey *survey)
{
    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        list_each (node, &pool->workers[state]) {
            const struct worker *worker = list_item(node, struct worker, link);
            survey->envs[worker->crew->terms.source].leased += worker->leases;
        }
    }
}

static uint64_t templates_memory(const struct source *source)
{
    uint64_t total = 0;

    list_each (node, &source->editions) {
        pid_t pid = list_item(node, struct edition, link)->pid;
        total += pid > 0 ? process_memory(pid) : 0;
    }
    return total;
}

struct survey *survey_take(struct server *server)
{
    size_t count = server->config->source_count;
    struct survey *survey = must_allocate(1, sizeof *survey + count * sizeof(struct env_survey));
    uint64_t began_us = server->admin.began_us;
    uint64_t now_us = clock_us();

    survey->uptime = (double)(now_us - began_us) / 1e6;
    survey->slots = pool_count(server->pool);
    survey->waiting = pool_count_waiting(server->pool);
    survey->memory = process_memory(getpid()) + observers_measure(&server->admin, &survey->workers);
    count_leases(server->pool, survey);
    for (size_t i = 0; i < count; i++) {
        struct source *source = &server->sources[i];
        source_refresh(source);
        survey->memory += templates_memory(source);
        meter_read(&source->meter, began_us, now_us, &survey->envs[i].reading);
        meter_read(&source->meter, began_us, now_us, &survey->reading);
    }
    return survey;
}
