/* A timeline of every worker, for a few seconds. Times are by clock_us(). */
#ifndef FARM_TELEMETRY_TRACE_H
#define FARM_TELEMETRY_TRACE_H

#include "farm/telemetry/logbook.h"

#define TRACE_MOST_SECONDS 60

/* All zeroes is a farm that has never traced. */
struct trace {
    bool recording;
    uint64_t number;
    const struct account *owner;
    uint64_t began_us, ends_us;
    uint64_t wall_offset_us;
    struct trace_span *spans; /* NULL once they have lapsed. */
    size_t count;
    /* A mark names a span among those of all traces, and is never 0. */
    uint64_t marks_before;
    uint64_t answering; /* The mark of the answers that are being delivered just now, or 0. */
    size_t settled;     /* The spans from here on may be of replies that are still to be written. */
    uint64_t collections;
};

/* Starts recording, and frees the previous trace. */
void trace_start(struct trace *trace, const struct account *owner, double seconds);
void trace_free(struct trace *trace);
/* Ends a trace whose time is up, and later frees it. */
void trace_sweep(struct trace *trace);
/* Appends the result of a collection. */
void trace_pack(struct buffer *out, struct trace *trace, uint64_t after, size_t most_bytes);

/* Adds a span while the trace is recording. `kind` is kept, not copied. Returns the span's mark, or
 * 0 if nothing was added. */
uint64_t trace_add(struct trace *trace, struct log_origin *origin, const char *kind,
                   uint64_t from_us, uint64_t to_us);
/* One more item belongs to the span. Accepts 0. */
void trace_count(struct trace *trace, uint64_t mark);
/* An answer of that span has been put in a reply. */
void trace_replied(struct trace *trace, uint64_t mark);
/* Ends the spans of the replies that trace_replied() noted, which have now been written. */
void trace_settle(struct trace *trace);

#endif
