#include "worker/outbox.h"

#include "common/msgpack/writer.h"

#define LEAST_THAT_PAYS ((size_t)16 << 10)

void outbox_open(struct outbox *outbox, struct buffer *out)
{
    outbox->open = outbox->last_size >= LEAST_THAT_PAYS && outbox->last_size <= OUTBOX_SIZE &&
                   !outbox->progress->outbox_is_full;
    if (!outbox->open)
        return;
    outbox->own = *out;
    *out =
        (struct buffer){.data = outbox_of(outbox->progress), .capacity = OUTBOX_SIZE, .lent = true};
}

void outbox_close(struct outbox *outbox, struct buffer *out)
{
    outbox->last_size = out->size;
    if (!outbox->open)
        return;
    if (!out->lent || out->failed) {
        buffer_free(&outbox->own);
        return;
    }
    *out = outbox->own;
    outbox->progress->outbox_is_full = true;
    pack_array(out, 1);
    pack_uint(out, outbox->last_size);
}
