/* The worker's side of the outbox: see common/protocol/worker_channel.h. */
#ifndef WORKER_OUTBOX_H
#define WORKER_OUTBOX_H

#include "common/base/buffer.h"
#include "common/protocol/worker_channel.h"

/* With only `progress` set, it is ready for use. */
struct outbox {
    struct progress *progress;
    size_t last_size;  /* Of the answer before, which foretells the next. */
    struct buffer own; /* The channel's buffer, while the outbox stands in for it. */
    bool open;
};

/* Has the empty `out` write to the outbox, if that is free and likely to pay. */
void outbox_open(struct outbox *outbox, struct buffer *out);
/* Leaves in `out` what is to be sent: the answer, or word that it is in the outbox. */
void outbox_close(struct outbox *outbox, struct buffer *out);

#endif
