#include "farm/telemetry/trace.h"

#include "common/msgpack/writer.h"
#include "farm/telemetry/fields.h"

#define MOST_SPANS 200000
#define MOST_COLLECTED 10000
#define KEPT_US ((uint64_t)60 * 1000000)

static const char sending[] = "send";

struct trace_span {
    struct log_origin *origin;
    const char *kind;
    uint64_t from_us, to_us;
    uint32_t items;
    uint32_t reply; /* The index of the latest span that sends its answers, or 0. */
};

void trace_free(struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++)
        log_origin_unref(trace->spans[i].origin);
    free(trace->spans);
    trace->spans = NULL;
    trace->marks_before += trace->count;
    trace->count = trace->settled = 0;
    trace->recording = false;
}

void trace_start(struct trace *trace, const struct account *owner, double seconds)
{
    trace_free(trace);
    trace->spans = must_allocate(MOST_SPANS, sizeof *trace->spans);
    trace->recording = true;
    trace->number++;
    trace->owner = owner;
    trace->began_us = clock_us();
    trace->wall_offset_us = clock_wall_us() - trace->began_us;
    trace->ends_us = trace->began_us + (uint64_t)(seconds * 1e6);
}

void trace_sweep(struct trace *trace)
{
    if (!trace->spans)
        return;
    trace->recording &= clock_us() < trace->ends_us;
    if (clock_us() > trace->ends_us + KEPT_US)
        trace_free(trace);
}

uint64_t trace_add(struct trace *trace, struct log_origin *origin, const char *kind,
                   uint64_t from_us, uint64_t to_us)
{
    trace->recording &= to_us < trace->ends_us;
    if (!trace->recording || !account_may_see(trace->owner, origin->account))
        return 0;
    origin->refs++;
    trace->spans[trace->count++] = (struct trace_span){origin, kind, from_us, to_us, 0, 0};
    if (trace->count == MOST_SPANS) {
        trace->recording = false;
        trace->ends_us = to_us;
    }
    return trace->marks_before + trace->count;
}

static struct trace_span *span_marked(const struct trace *trace, uint64_t mark)
{
    return mark > trace->marks_before ? &trace->spans[mark - trace->marks_before - 1] : NULL;
}

void trace_count(struct trace *trace, uint64_t mark)
{
    struct trace_span *span = span_marked(trace, mark);
    if (span)
        span->items++;
}

void trace_replied(struct trace *trace, uint64_t mark)
{
    struct trace_span *span = span_marked(trace, mark);
    if (!span)
        return;
    if (!span->reply || span->reply < trace->settled) {
        if (!trace_add(trace, span->origin, sending, span->to_us, clock_us()))
            return;
        span->reply = (uint32_t)trace->count - 1;
    }
    trace->spans[span->reply].items++;
}

void trace_settle(struct trace *trace)
{
    for (uint64_t now_us = clock_us(); trace->settled < trace->count; trace->settled++) {
        if (trace->spans[trace->settled].kind == sending)
            trace->spans[trace->settled].to_us = now_us;
    }
}

static void pack_span(struct buffer *out, const struct trace *trace, const struct trace_span *span)
{
    pack_array(out, 5);
    pack_uint(out, span->origin->serial);
    pack_text(out, span->kind);
    pack_uint(out, span->from_us + trace->wall_offset_us);
    pack_uint(out, span->to_us - span->from_us);
    pack_uint(out, span->items);
}

static void pack_worker(struct buffer *out, const struct log_origin *origin)
{
    size_t map = pack_map_open(out);
    pack_field_uint(out, "worker", origin->serial);
    field_uint_unless(out, "slot", origin->slot, NO_SLOT);
    log_origin_pack(out, origin);
    pack_map_close(out, map);
}

void trace_pack(struct buffer *out, struct trace *trace, uint64_t after, size_t most_bytes)
{
    size_t first = size_min(after, trace->count);
    size_t end = size_min(first + MOST_COLLECTED, trace->count);
    struct buffer workers = {0};
    size_t worker_count = 0;
    size_t at = first;

    trace->collections++;
    pack_map(out, 6);
    pack_text(out, "spans");
    size_t mark = pack_array_open(out);
    for (; at < end && out->size + workers.size < most_bytes; at++) {
        struct log_origin *origin = trace->spans[at].origin;
        pack_span(out, trace, &trace->spans[at]);
        if (origin->listed != trace->collections) {
            origin->listed = trace->collections;
            pack_worker(&workers, origin);
            worker_count++;
        }
    }
    pack_array_close(out, mark, at - first);
    pack_text(out, "workers");
    pack_array(out, worker_count);
    buffer_append(out, workers.data, workers.size);
    out->failed |= workers.failed;
    buffer_free(&workers);
    pack_field_uint(out, "cursor", at);
    pack_field_bool(out, "more", at < trace->count);
    pack_field_bool(out, "recording", trace->recording);
    pack_field_bool(out, "full", trace->count == MOST_SPANS);
}
