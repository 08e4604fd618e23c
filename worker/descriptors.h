/* The descriptors that this template or worker has from its farm. They are in the order of
 * common/protocol/worker_channel.h. In a fork of the trainer they start at another number, since
 * the trainer's own files must keep theirs. */
#ifndef WORKER_DESCRIPTORS_H
#define WORKER_DESCRIPTORS_H

#include "common/protocol/worker_channel.h"

extern int host_descriptor_shift;

#define CHANNEL_FD (HOST_CHANNEL_FD + host_descriptor_shift)
#define LIFELINE_FD (HOST_LIFELINE_FD + host_descriptor_shift)
#define PROGRESS_FD (HOST_PROGRESS_FD + host_descriptor_shift)
#define ARENA_FD (HOST_ARENA_FD + host_descriptor_shift)
#define SHARED_DATA_FD (HOST_SHARED_DATA_FD + host_descriptor_shift)

#endif
