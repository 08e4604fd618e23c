#include "farmer/base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/buffer.h"

/* Held across a fork, and from making a descriptor until it is noted. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t hooked = PTHREAD_ONCE_INIT;
static struct buffer ours; /* A byte for each descriptor number. */
static atomic_uint generation;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_all_in_child(void)
{
    for (size_t fd = 0; fd < ours.size; fd++) {
        if (ours.data[fd])
            close((int)fd);
    }
    ours.size = 0;
    generation++;
    drop_lock();
}

static void hook_fork(void)
{
    pthread_atfork(take_lock, drop_lock, close_all_in_child);
}

static void enter(void)
{
    pthread_once(&hooked, hook_fork);
    take_lock();
}

static int note(int fd)
{
    if (fd < 0)
        return -1;
    size_t lacking = (size_t)fd < ours.size ? 0 : (size_t)fd + 1 - ours.size;
    uint8_t *added = buffer_extend(&ours, lacking);
    if (!added) {
        close(fd);
        errno = ENOMEM;
        return -1;
    }
    memset(added, 0, lacking);
    ours.data[fd] = 1;
    return fd;
}

int descriptor_socket(int family, int type)
{
    enter();
    int fd = note(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    drop_lock();
    return fd;
}

int descriptor_eventfd(void)
{
    enter();
    int fd = note(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    drop_lock();
    return fd;
}

int descriptor_epoll(void)
{
    enter();
    int fd = note(epoll_create1(EPOLL_CLOEXEC));
    drop_lock();
    return fd;
}

int descriptor_memory(void)
{
    enter();
    int fd = note(memfd_create("envfarm-arena", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    drop_lock();
    if (fd >= 0)
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK);
    return fd;
}

bool descriptor_pair(int ends[2])
{
    enter();
    bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
    for (int i = 0; i < 2; i++)
        ends[i] = made ? note(ends[i]) : -1;
    drop_lock();
    return ends[0] >= 0 && ends[1] >= 0;
}

void descriptor_close(int *fd)
{
    if (*fd < 0)
        return;
    take_lock();
    ours.data[*fd] = 0;
    close(*fd);
    drop_lock();
    *fd = -1;
}

unsigned descriptor_generation(void)
{
    return atomic_load_explicit(&generation, memory_order_relaxed);
}
