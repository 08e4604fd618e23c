/* Watches one worker for the meters, the logbooks and the trace. The supervisor tells it each event
 * before it tells the core. A step costs it no allocation and no system call. */
#ifndef FARM_TELEMETRY_WORKER_STATS_H
#define FARM_TELEMETRY_WORKER_STATS_H

#include "farm/telemetry/meter.h"
#include "farm/telemetry/telemetry.h"

struct worker_stats {
    struct list link;
    struct telemetry *telemetry;
    struct meter *meter;
    const struct worker *worker;
    struct log_origin *origin;

    /* While a trace is recorded: when the first item of the next message was queued. */
    uint64_t queued_us;
    /* When the worker could begin on its unanswered items. 0 while it has none. */
    uint64_t began_us;
    uint64_t read_us;
    size_t answers, steps; /* Counted in the present read of the channel. */
    double step_seconds;   /* A moving average. 0 before the first. */

    uint64_t memory;
    mono_ms measured_at;
    bool had_leases; /* The worker had leases when it was killed. */
    bool reported_fault;
};

void worker_stats_open(struct worker_stats *stats, struct telemetry *telemetry, struct meter *meter,
                       const struct worker *worker, const char *env);
/* The worker is gone. Its output must have been closed. */
void worker_stats_close(struct worker_stats *stats);

static inline void worker_stats_queued(struct worker_stats *stats)
{
    stats->queued_us = stats->telemetry->trace.recording ? clock_us() : 0;
}

/* A message of that many items is about to be written. */
void worker_stats_sent(struct worker_stats *stats, size_t items);

/* Each read of its channel is worker_stats_begin_read(), worker_stats_answer() for each answer,
 * then worker_stats_end_read(). The first gives the time. */
mono_ms worker_stats_begin_read(struct worker_stats *stats);
void worker_stats_answer(struct worker_stats *stats, size_t env_index, uint64_t status, bool ended,
                         struct span payload);
void worker_stats_end_read(struct worker_stats *stats);

/* Steps that did not pass through the farm are counted for each env, and then timed together. */
void worker_stats_count_direct(struct worker_stats *stats, size_t env_index, size_t steps,
                               size_t episodes);
void worker_stats_time_steps(struct worker_stats *stats, size_t steps, uint64_t took_us,
                             uint64_t now_us);

/* An output_sink. */
void worker_stats_printed(void *context, struct span bytes);
/* Logs and counts a fault, if that is how the worker ended. */
void worker_stats_ended(struct worker_stats *stats, const char *exit_reason, struct span printed);

/* Brings workers' `memory` up to date, as far as a few milliseconds allow, and gives their sum. */
uint64_t worker_stats_measure_memory(struct telemetry *telemetry, size_t *count);

#endif
