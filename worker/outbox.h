/* The worker's side of the outbox: see common/protocol/worker_channel.h. */
#ifndef WORKER_OUTBOX_H
#define WORKER_OUTBOX_H

#include "common/base/buffer.h"
#include "common/protocol/worker_channel.h"

/* With only `progress` set, it is ready for use. */
struct outbox {
    struct progress *progress;
    size_t last_size;  /* The size of the previous answer, which predicts the next one's. */
    struct buffer own; /* The channel's buffer, while the outbox stands in for it. */
    bool open;
};

/* Redirects the empty `out` into the outbox, if that is free and the answer is likely to be
 * large. */
void outbox_open(struct outbox *outbox, struct buffer *out);
/* Leaves in `out` what is to be sent: the answer, or word that it is in the outbox. */
void outbox_close(struct outbox *outbox, struct buffer *out);

#endif
