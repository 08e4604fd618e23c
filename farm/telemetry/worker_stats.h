/* Watches one worker for the meters, the logbooks and the trace. The supervisor tells it each event
 * before it tells the core. A step costs it no allocation and no system call. */
#ifndef FARM_TELEMETRY_WORKER_STATS_H
#define FARM_TELEMETRY_WORKER_STATS_H

#include "farm/telemetry/meter.h"
#include "farm/telemetry/telemetry.h"

struct observer {
    struct list link;
    struct admin *admin;
    struct meter *meter;
    const struct worker *worker;
    struct author *author;

    uint64_t queued_us; /* Under a trace: when it was given the first item of the next message. */
    uint64_t began_us;  /* When it could begin on what it owes. 0 while it owes nothing. */
    uint64_t read_us;
    size_t answers, steps; /* In this read. */
    double step_seconds;   /* A moving average. 0 before the first. */

    uint64_t memory;
    mono_ms measured_at;
    bool had_leases; /* When it was condemned. */
    bool reported_fault;
};

void observer_open(struct observer *observer, struct admin *admin, struct meter *meter,
                   const struct worker *worker, const char *env);
/* The worker is gone. Its output must have been closed. */
void observer_close(struct observer *observer);

static inline void observer_queued(struct observer *observer)
{
    observer->queued_us = observer->admin->trace.recording ? clock_us() : 0;
}

/* A message of that many items is about to be written. */
void observer_sent(struct observer *observer, size_t items);

/* Each read of its channel is observer_reading(), observer_answer() for each answer, then
 * observer_read(). The first gives the time. */
mono_ms observer_reading(struct observer *observer);
void observer_answer(struct observer *observer, size_t seat, uint64_t status, bool ended,
                     struct span payload);
void observer_read(struct observer *observer);

/* An output_sink. */
void observer_printed(void *context, struct span bytes);
/* Enters a fault, if that is how it ended. */
void observer_ended(struct observer *observer, const char *fate, struct span printed);

/* Brings workers' `memory` up to date, as far as a few milliseconds allow, and gives their sum. */
uint64_t observers_measure(struct admin *admin, size_t *count);

#endif
