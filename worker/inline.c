#include "worker/inline.h"

#include "common/msgpack/writer.h"
#include "worker/hosted_env.h"

struct inline_host {
    struct inline_worker worker;
    struct host host;
    void (*release)(void *context);
    struct progress progress; /* Nobody reads it, since nothing here has a deadline. */
    struct worker_context context;
    struct buffer envs; /* Of struct hosted_env *. */
};

static size_t count_of(const struct inline_host *self)
{
    return self->envs.size / sizeof(void *);
}

static struct hosted_env *env_at(struct inline_host *self, size_t index)
{
    while (count_of(self) <= index) {
        struct hosted_env *env = must_allocate(1, sizeof *env);
        buffer_append(&self->envs, (const void *)&env, sizeof(void *));
        INVARIANT(!self->envs.failed);
    }
    return ((struct hosted_env **)self->envs.data)[index];
}

/* A fault here is always the running env's own, which a farm would mark in the same way. */
static void pack_failure(struct buffer *out, const struct host_failure *failure,
                         enum farm_status status)
{
    pack_array(out, 4);
    pack_text(out, farmer_status_name(status));
    pack_text(out, failure->error.message);
    pack_raw(out, buffer_span(&failure->details));
    pack_bool(out, true);
}

static enum farm_status run(struct inline_worker *worker, size_t index, enum op op,
                            struct span argument, struct buffer *out)
{
    struct inline_host *self = (struct inline_host *)worker;
    struct hosted_env *outer = hosted_env_select(env_at(self, index));
    size_t mark = out->size;
    bool ended;

    buffer_clear(&self->context.failure.details);
    enum farm_status status = (enum farm_status)hosted_env_run(&self->context, env_at(self, index),
                                                               op, argument, out, &ended);
    hosted_env_select(outer);
    if (status == FARM_OK && out->failed)
        status = farm_out_of_memory(&self->context.failure.error);
    if (status != FARM_OK) {
        out->size = mark;
        out->failed = false;
        pack_failure(out, &self->context.failure, status);
    }
    return status;
}

static void close_worker(struct inline_worker *worker)
{
    struct inline_host *self = (struct inline_host *)worker;
    struct buffer unwanted = {0};

    for (size_t i = 0; i < count_of(self); i++) {
        (void)run(worker, i, OP_CLOSE, (struct span){NULL, 0}, &unwanted);
        free(env_at(self, i));
    }
    self->release(self->host.context);
    buffer_free(&unwanted);
    buffer_free(&self->envs);
    worker_context_free(&self->context);
    free(self);
}

struct inline_worker *inline_worker_new(const struct host *host, void (*release)(void *context))
{
    struct inline_host *self = must_allocate(1, sizeof *self);

    self->worker = (struct inline_worker){run, close_worker};
    self->host = *host;
    self->release = release;
    self->context = (struct worker_context){.host = &self->host, .progress = &self->progress};
    return &self->worker;
}
