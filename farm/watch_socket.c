#include "farm/watch_socket.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/protocol/private_farm.h"

int watch_socket_open(const struct config *config)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct id random;

    /* Confined envs with a network could connect, and read the output of other leases. */
    if (!config->private_farm || config->allow_network)
        return -1;
    random_id(&random); /* Nobody can take the name first. */
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                          PRIVATE_WATCH_PREFIX "trainer-%d-%d/%s", (unsigned)geteuid(),
                          (int)getppid(), (int)getpid(), random.text);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) == 0)
        return fd;
    close(fd);
    return -1;
}

/* A kernel that does not know the peer, such as an old gVisor, answers with our own pid and user.
 */
bool watch_socket_admits(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid() &&
           peer.pid != getpid();
}
