/* The end of a worker, and what its holder is told. */
#include "common/base/text.h"
#include "common/msgpack/writer.h"
#include "farm/core/internal.h"

static void describe_fault(struct buffer *text, const struct worker *worker, size_t index,
                           bool is_direct, const char *exit_reason, struct span output)
{
    const struct env_entry *env = &worker->envs[index];
    const struct lease *lease = env->lease;

    if (env->slot != NO_SLOT)
        buffer_printf(text, "slot %zu: ", env->slot);
    buffer_printf(text, "its worker %s",
                  worker->kill_reason[0] ? worker->kill_reason : exit_reason);
    if (worker->blamed_env != index && worker->blamed_env < worker->group->size &&
        worker->envs[worker->blamed_env].slot != NO_SLOT)
        buffer_printf(text, " (in slot %zu, which shares it)",
                      worker->envs[worker->blamed_env].slot);
    if (env->making)
        buffer_printf(text, "; the env was being built");
    else if (lease->running && lease->dispatched)
        buffer_printf(text, "; the %s may have run", op_name(lease->op));
    else if (is_direct)
        buffer_printf(text, "; the step may have run");
    else
        buffer_printf(text, "; the call did not run");
    if (output.size) {
        buffer_printf(text, "\nThe last that it printed:\n");
        buffer_append(text, output.data, output.size);
    }
}

/* Packs an error with two more elements than usual: the details, and whether this lease's own item
 * was running. */
static void pack_fault(struct buffer *error, const struct worker *worker, size_t index,
                       bool is_direct, const char *message)
{
    const struct env_entry *env = &worker->envs[index];
    bool to_blame =
        index == worker->blamed_env && !env->making && (env->lease->dispatched || is_direct);
    struct buffer safe = {0};

    text_append_safe(&safe, span_of_text(message));
    pack_array(error, 4);
    pack_text(error, farmer_status_name(FARM_EFAULT));
    pack_str(error, buffer_span(&safe));
    pack_raw(error, blob_span(index == worker->blamed_env ? worker->details : NULL));
    pack_bool(error, to_blame);
    buffer_free(&safe);
}

void worker_fail_leases(struct pool *pool, struct worker *worker, const char *exit_reason,
                        struct span output, mono_ms now)
{
    struct buffer text = {0};
    struct buffer error = {0};

    for (size_t i = 0; i < worker->group->size; i++) {
        if (!worker->envs[i].lease)
            continue;
        if (worker->envs[i].making)
            holder_note_start_failure(worker->envs[i].lease->holder, worker, now);
        buffer_clear(&text);
        buffer_clear(&error);
        bool is_direct = worker->state != WORKER_QUEUED && pool->effects.has_direct_step &&
                         pool->effects.has_direct_step(pool->effects.context, worker, i);
        describe_fault(&text, worker, i, is_direct, exit_reason, output);
        pack_fault(&error, worker, i, is_direct, buffer_text(&text));
        lease_fail(pool, worker_detach_lease(worker, i), FARM_EFAULT, buffer_span(&error), now);
    }
    buffer_free(&text);
    buffer_free(&error);
}

void worker_gone(struct pool *pool, struct worker *worker, const char *exit_reason,
                 struct span output, mono_ms now)
{
    if (worker->state != WORKER_CLOSING)
        worker_kill(pool, worker, "", now);
    worker_fail_leases(pool, worker, exit_reason, output, now);
    worker_free(pool, worker);
}
