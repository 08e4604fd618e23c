#include "farm/admin/status.h"

#include <math.h>
#include <unistd.h>

#include "common/msgpack/writer.h"
#include "farm/admin/summary.h"
#include "farm/process/limits.h"
#include "farm/process/worker_process.h"
#include "farm/telemetry/fields.h"

#define BUSY_MS 1000

static bool is_starting(const struct lease *lease)
{
    return lease->worker->state == WORKER_QUEUED || lease->worker->envs[lease->env_index].making;
}

static uint8_t mark_of(const struct worker *worker, const struct lease *lease, mono_ms now)
{
    if (!lease)
        return worker->state == WORKER_WARM ? 'w' : 'r';
    if (is_starting(lease))
        return 's';
    return lease->running || (lease->usage.steps && now < lease->usage.last + BUSY_MS) ? 'b' : 'i';
}

/* Returns how many of its leases have no slot yet. */
static size_t mark_slots(struct buffer *grid, const struct worker *worker, mono_ms now)
{
    size_t unplaced = 0;

    for (const struct env_entry *env = worker->envs; env < worker->envs + worker->group->size;
         env++) {
        if (env->slot < grid->size)
            grid->data[env->slot] = mark_of(worker, env->lease, now);
        else
            unplaced += env->lease != NULL;
    }
    return unplaced;
}

static void pack_grid(struct buffer *out, const struct pool *pool)
{
    struct buffer grid = {0};
    mono_ms now = clock_now();
    size_t unplaced = 0;

    if (!buffer_extend(&grid, pool->settings.capacity)) {
        out->failed = true;
        return;
    }
    memset(grid.data, '.', grid.size);
    for (int state = 0; state < WORKER_STATE_COUNT; state++) {
        list_each (node, &pool->workers[state])
            unplaced += mark_slots(&grid, list_item(node, struct worker, link), now);
    }
    for (const char *taken = ".rw"; *taken; taken++) {
        for (size_t i = 0; unplaced && i < grid.size; i++) {
            if (grid.data[i] == (uint8_t)*taken) {
                grid.data[i] = 's';
                unplaced--;
            }
        }
    }
    field_text(out, "slots", buffer_span(&grid));
    buffer_free(&grid);
}

static void pack_reading(struct buffer *out, const struct reading *reading)
{
    pack_text(out, "counters");
    pack_map(out, COUNTER_COUNT);
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        pack_field_uint(out, counter_name(counter), reading->counters[counter]);
    pack_field_real(out, "steps_per_second", reading->steps_per_second);
    field_seconds(out, "step_p50", reading_quantile(reading, 0.5));
    field_seconds(out, "step_p99", reading_quantile(reading, 0.99));
}

static void pack_env(struct buffer *out, const struct env_source *source,
                     const struct env_summary *env)
{
    size_t map = pack_map_open(out);
    field_text(out, "name", span_of_text(source->config->name));
    field_text(out, "source", span_of_text(source->config->source));
    field_text(out, "fingerprint", span_of_text(source->fingerprint));
    if (source->problem.size)
        field_text(out, "problem", buffer_span(&source->problem));
    else
        pack_field_raw(out, "problem", (struct span){NULL, 0});
    pack_field_uint(out, "leased", env->leased);
    pack_reading(out, &env->reading);
    pack_map_close(out, map);
}

static void pack_room(struct buffer *out, size_t capacity)
{
    struct worker_room room = limits_room();

    pack_text(out, "room");
    if (room.workers >= capacity) {
        pack_nil(out);
        return;
    }
    pack_map(out, 3);
    pack_field_uint(out, "workers", room.workers);
    pack_field_text(out, "limit", room.limit);
    pack_field_text(out, "remedy", room.remedy);
}

void status_pack(struct buffer *out, struct server *server, const struct account *viewer)
{
    struct summary *summary = summary_take(server);

    size_t map = pack_map_open(out);
    pack_field_text(out, "state", summary_state(server));
    pack_field_text(out, "release", FARMER_VERSION);
    pack_field_text(out, "boot", server->boot.text);
    pack_field_uint(out, "pid", (uint64_t)getpid());
    pack_field_uint(out, "cpus", server->config->cpus);
    pack_field_real(out, "uptime", summary->uptime);
    pack_field_bool(out, "admin", viewer->admin);
    pack_field_uint(out, "capacity", server->pool->settings.capacity);
    pack_field_uint(out, "free", summary->slots.free);
    pack_field_uint(out, "leased", summary->slots.leased);
    pack_field_uint(out, "recovering", summary->slots.recovering);
    pack_field_uint(out, "waiting", summary->waiting);
    pack_field_uint(out, "workers", summary->workers);
    pack_room(out, server->pool->settings.capacity);
    pack_grid(out, server->pool);
    pack_field_uint(out, "memory", summary->memory);
    pack_reading(out, &summary->reading);
    pack_text(out, "envs");
    pack_array(out, server->config->source_count);
    for (size_t i = 0; i < server->config->source_count; i++)
        pack_env(out, &server->sources[i], &summary->envs[i]);
    pack_map_close(out, map);
    free(summary);
}

static const char *state_of(const struct lease *lease)
{
    if (is_starting(lease))
        return "starting";
    return lease->running ? "running" : "idle";
}

static void pack_process(struct buffer *out, const struct lease *lease)
{
    const struct worker_process *process = lease->worker->process;
    bool timed = process && lease->usage.steps && process->stats.step_seconds > 0;

    field_seconds(out, "step_time", timed ? process->stats.step_seconds : NAN);
    field_uint_unless(out, "pid", process ? (uint64_t)process->stats.origin->pid : 0, 0);
    field_uint_unless(out, "memory", process ? process->stats.memory : 0, 0);
}

static void pack_lease(struct buffer *out, const struct config *config, const struct lease *lease,
                       mono_ms now)
{
    const struct worker *worker = lease->worker;

    size_t map = pack_map_open(out);
    pack_field_uint(out, "lease", lease->usage.serial);
    pack_field_raw(out, "holder", blob_span(lease->holder->description));
    field_text(out, "env", span_of_text(config->sources[worker->group->spec.source].name));
    field_uint_unless(out, "slot", worker->envs[lease->env_index].slot, NO_SLOT);
    pack_field_text(out, "state", state_of(lease));
    pack_field_real(out, "age", clock_to_seconds(now - lease->usage.born));
    pack_field_real(out, "idle", lease->running ? 0 : clock_to_seconds(now - lease->usage.last));
    pack_field_uint(out, "steps", lease->usage.steps);
    pack_field_uint(out, "episodes", lease->usage.episodes);
    pack_process(out, lease);
    pack_map_close(out, map);
}

void status_pack_leases(struct buffer *out, struct server *server, const struct account *viewer)
{
    mono_ms now = clock_now();
    size_t shown = 0;
    size_t workers;

    worker_stats_measure_memory(&server->telemetry, &workers);
    pack_map(out, 2);
    pack_text(out, "leases");
    size_t mark = pack_array_open(out);
    list_each (node, &server->pool->holders) {
        const struct holder *holder = list_item(node, struct holder, link);
        if (!account_may_see(viewer, holder->account))
            continue;
        shown += holder->leased;
        list_each (held, &holder->leases)
            pack_lease(out, server->config, list_item(held, struct lease, link), now);
    }
    pack_array_close(out, mark, shown);
    pack_field_uint(out, "hidden", server->pool->leased - shown);
}
