/* The end of a worker, and what its holder is told. */
#include "common/base/text.h"
#include "common/msgpack/writer.h"
#include "farm/core/internal.h"

static void describe_fault(struct buffer *text, const struct worker *worker, size_t index,
                           const char *fate, struct span output)
{
    const struct seat *seat = &worker->seats[index];
    const struct lease *lease = seat->lease;

    if (seat->slot != NO_SLOT)
        buffer_printf(text, "slot %zu: ", seat->slot);
    buffer_printf(text, "its worker %s", worker->verdict[0] ? worker->verdict : fate);
    if (worker->culprit != index && worker->culprit < worker->crew->size &&
        worker->seats[worker->culprit].slot != NO_SLOT)
        buffer_printf(text, " (in slot %zu, which shares it)", worker->seats[worker->culprit].slot);
    if (seat->making)
        buffer_printf(text, "; the env was being built");
    else if (lease->running && lease->dispatched)
        buffer_printf(text, "; the %s may have run", op_name(lease->op));
    else
        buffer_printf(text, "; the call did not run");
    if (output.size) {
        buffer_printf(text, "\nThe last that it printed:\n");
        buffer_append(text, output.data, output.size);
    }
}

/* An error with two more elements: the details, and whether this lease's own item was running. */
static void pack_fault(struct buffer *error, const struct worker *worker, size_t index,
                       const char *message)
{
    const struct seat *seat = &worker->seats[index];
    bool to_blame = index == worker->culprit && !seat->making && seat->lease->dispatched;
    struct buffer safe = {0};

    text_append_safe(&safe, span_of_text(message));
    pack_array(error, 4);
    pack_text(error, farmer_status_name(FARM_EFAULT));
    pack_str(error, buffer_span(&safe));
    pack_raw(error, blob_span(index == worker->culprit ? worker->details : NULL));
    pack_bool(error, to_blame);
    buffer_free(&safe);
}

void worker_fail_leases(struct pool *pool, struct worker *worker, const char *fate,
                        struct span output, mono_ms now)
{
    struct buffer text = {0};
    struct buffer error = {0};

    for (size_t i = 0; i < worker->crew->size; i++) {
        if (!worker->seats[i].lease)
            continue;
        if (worker->seats[i].making)
            holder_note_start_failure(worker->seats[i].lease->holder, worker, now);
        buffer_clear(&text);
        buffer_clear(&error);
        describe_fault(&text, worker, i, fate, output);
        pack_fault(&error, worker, i, buffer_text(&text));
        lease_fail(pool, worker_unseat(worker, i), FARM_EFAULT, buffer_span(&error), now);
    }
    buffer_free(&text);
    buffer_free(&error);
}

void worker_gone(struct pool *pool, struct worker *worker, const char *fate, struct span output,
                 mono_ms now)
{
    if (worker->state != WORKER_CLOSING)
        worker_condemn(pool, worker, "", now);
    worker_fail_leases(pool, worker, fate, output, now);
    worker_free(pool, worker);
}
