#include "common/net/descriptor_passing.h"

#include <sys/socket.h>
#include <unistd.h>

#include "common/base/error.h"

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(MAX_PASSED_DESCRIPTORS * sizeof(int))];
};

bool descriptors_send(int socket, struct span bytes, const int *fds, size_t count)
{
    size_t size = count * sizeof *fds;
    union control control = {.room = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes.data, bytes.size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(size)};

    INVARIANT(count <= MAX_PASSED_DESCRIPTORS);
    control.header.cmsg_len = CMSG_LEN(size);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.room + CMSG_LEN(0), fds, size);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t descriptors_receive(int socket, void *data, size_t size, struct passed_descriptors *passed)
{
    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){data, size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;

    if (!rights)
        return got;
    descriptors_close(passed);
    passed->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(passed->fds, CMSG_DATA(rights), passed->count * sizeof(int));
    if (message.msg_flags & MSG_CTRUNC)
        descriptors_close(passed);
    return got;
}

void descriptors_close(struct passed_descriptors *passed)
{
    while (passed->count)
        close(passed->fds[--passed->count]);
}
