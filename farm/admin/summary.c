#include "farm/admin/summary.h"

#include <unistd.h>

#include "common/base/process.h"
#include "farm/process/env_source.h"
#include "farm/telemetry/worker_stats.h"

const char *summary_state(const struct server *server)
{
    return server->pool->draining ? "draining" : "serving";
}

static void count_leases(const struct pool *pool, struct summary *summary)
{
    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        list_each (node, &pool->workers[state]) {
            const struct worker *worker = list_item(node, struct worker, link);
            summary->envs[worker->group->spec.source].leased += worker->leases;
        }
    }
}

static uint64_t templates_memory(const struct env_source *source)
{
    uint64_t total = 0;

    list_each (node, &source->templates) {
        pid_t pid = list_item(node, struct env_template, link)->pid;
        total += pid > 0 ? process_memory(pid) : 0;
    }
    return total;
}

struct summary *summary_take(struct server *server)
{
    size_t count = server->config->source_count;
    struct summary *summary =
        must_allocate(1, sizeof *summary + count * sizeof(struct env_summary));
    uint64_t began_us = server->telemetry.began_us;
    uint64_t now_us = clock_us();

    summary->uptime = (double)(now_us - began_us) / 1e6;
    summary->slots = pool_count(server->pool);
    summary->waiting = pool_count_waiting(server->pool);
    summary->memory = process_memory(getpid()) +
                      worker_stats_measure_memory(&server->telemetry, &summary->workers);
    count_leases(server->pool, summary);
    for (size_t i = 0; i < count; i++) {
        struct env_source *source = &server->sources[i];
        env_source_refresh(source);
        summary->memory += templates_memory(source);
        meter_read(&source->meter, began_us, now_us, &summary->envs[i].reading);
        meter_read(&source->meter, began_us, now_us, &summary->reading);
    }
    return summary;
}
