/* Sending descriptors along with bytes, over a Unix socket. */
#ifndef COMMON_NET_DESCRIPTOR_PASSING_H
#define COMMON_NET_DESCRIPTOR_PASSING_H

#include <sys/types.h>

#include "common/base/buffer.h"

#define MAX_PASSED_DESCRIPTORS 8

/* All zeroes is none. */
struct passed_descriptors {
    size_t count;
    int fds[MAX_PASSED_DESCRIPTORS];
};

/* Sends a short message without blocking. False, with errno, if it was not sent. */
bool descriptors_send(int socket, struct span bytes, const int *fds, size_t count);
/* As recv(). Descriptors that come with the bytes take the place of those in `passed`. If some were
 * lost on the way, as at the limit on open files, none is kept. */
ssize_t descriptors_receive(int socket, void *data, size_t size, struct passed_descriptors *passed);
void descriptors_close(struct passed_descriptors *passed);

#endif
