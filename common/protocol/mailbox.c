#include "common/protocol/mailbox.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/memfd.h"

_Static_assert(sizeof(struct trainer_page) <= TRAINER_PAGE_SIZE, "the trainer's page is too small");

size_t mailbox_ring_length(size_t slot_count)
{
    size_t length = CACHE_LINE / sizeof(uint32_t);

    while (length < slot_count)
        length *= 2;
    return length;
}

static size_t offset_of_slot(size_t slot_count, size_t index)
{
    return sizeof(struct mailbox) + mailbox_ring_length(slot_count) * sizeof(uint32_t) +
           index * MAILBOX_SLOT_SIZE;
}

size_t mailbox_size(size_t slot_count)
{
    return offset_of_slot(slot_count, slot_count);
}

struct mailbox_slot *mailbox_slot(struct mailbox *mailbox, size_t slot_count, size_t index)
{
    return (struct mailbox_slot *)((char *)mailbox + offset_of_slot(slot_count, index));
}

void mailbox_wake_worker(struct mailbox *mailbox)
{
    mailbox->sleeps = false;
    syscall(SYS_futex, &mailbox->sleeps, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void mailbox_sleep(struct mailbox *mailbox)
{
    syscall(SYS_futex, &mailbox->sleeps, FUTEX_WAIT, true, NULL, NULL, 0);
}

/* The seal shows that the descriptor is the arena, and not /dev/null or a file of the env's. */
struct trainer_page *trainer_page_map(int arena)
{
    struct stat file;

    if (!memfd_is_shareable(arena) || fstat(arena, &file) != 0 ||
        (size_t)file.st_size < TRAINER_PAGE_SIZE)
        return NULL;
    void *page = mmap(NULL, TRAINER_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, arena, 0);
    return page == MAP_FAILED ? NULL : page;
}

/* If the socket's queue is full, the trainer has a ring waiting already. */
bool trainer_page_ring(struct trainer_page *page, int socket)
{
    socklen_t size = page->bell_size;

    if (!size || size > sizeof page->bell ||
        sendto(socket, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&page->bell, size) ==
            0)
        return true;
    return errno != EBADF && errno != ENOTSOCK;
}
