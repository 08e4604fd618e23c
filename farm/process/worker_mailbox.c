#include "farm/process/worker_mailbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/protocol/private_farm.h"
#include "common/protocol/worker_channel.h"

void trainer_bell_open(struct trainer_bell *bell, size_t cpus)
{
    bell->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bell->page = bell->socket < 0 ? NULL : trainer_page_map(PRIVATE_ARENA_FD);
    if (bell->page)
        bell->page->cpus = (uint32_t)cpus;
    else if (bell->socket >= 0)
        close(bell->socket);
}

void trainer_bell_close(struct trainer_bell *bell)
{
    if (!bell->page)
        return;
    munmap(bell->page, TRAINER_PAGE_SIZE);
    close(bell->socket);
}

void worker_mailbox_open(struct worker_mailbox *mailbox, int fd, size_t slot_count)
{
    size_t size = mailbox_size(slot_count);
    int kept = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct mailbox *shared =
        kept >= 0 && ftruncate(fd, (off_t)(MAILBOX_OFFSET + size)) == 0
            ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, MAILBOX_OFFSET)
            : MAP_FAILED;

    if (shared == MAP_FAILED) {
        if (kept >= 0)
            close(kept);
        return;
    }
    random_fill(&shared->serial, sizeof shared->serial);
    shared->farm_pid = getpid();
    shared->farm_fd = kept;
    shared->slot_count = (uint32_t)slot_count;
    *mailbox = (struct worker_mailbox){.shared = shared, .slot_count = slot_count, .fd = kept};
    mailbox->counted = must_allocate(slot_count, sizeof *mailbox->counted);
}

void worker_mailbox_free(struct worker_mailbox *mailbox)
{
    if (!mailbox->shared)
        return;
    munmap(mailbox->shared, mailbox_size(mailbox->slot_count));
    close(mailbox->fd);
    free(mailbox->counted);
    *mailbox = (struct worker_mailbox){0};
}

void worker_mailbox_note_mail(struct worker_mailbox *mailbox)
{
    if (!mailbox->shared)
        return;
    mailbox->shared->farm_mail++;
    mailbox_wake_worker(mailbox->shared);
}

void worker_mailbox_close(struct worker_mailbox *mailbox, const struct trainer_bell *bell)
{
    if (!mailbox->shared)
        return;
    mailbox->shared->closed = true;
    trainer_page_ring(bell->page, bell->socket);
}

/* The worker can write anything there, so a time in the future is not believed. */
mono_ms worker_mailbox_supervise(struct worker_mailbox *mailbox)
{
    struct mailbox *shared = mailbox->shared;

    if (!shared)
        return NEVER;
    shared->farm_ticks++;
    if (shared->answered == shared->posted)
        return NEVER;
    mono_ms since = shared->posted_at;
    return since < 0 || since > clock_now() ? 0 : since;
}

static struct mailbox_slot *slot_at(const struct worker_mailbox *mailbox, size_t index)
{
    return mailbox_slot(mailbox->shared, mailbox->slot_count, index);
}

bool worker_mailbox_is_in_flight(const struct worker_mailbox *mailbox, size_t index)
{
    return mailbox->shared && slot_at(mailbox, index)->in_flight;
}

void worker_mailbox_count(struct worker_mailbox *mailbox, struct worker_stats *stats)
{
    uint64_t busy_us = mailbox->shared ? mailbox->shared->busy_us : 0;
    size_t steps = 0;

    if (busy_us == mailbox->counted_us)
        return;
    for (size_t i = 0; i < mailbox->slot_count; i++) {
        struct mailbox_counts now = {slot_at(mailbox, i)->steps, slot_at(mailbox, i)->episodes};
        struct mailbox_counts *before = &mailbox->counted[i];
        worker_stats_count_direct(stats, i, now.steps - before->steps,
                                  now.episodes - before->episodes);
        steps += now.steps - before->steps;
        *before = now;
    }
    worker_stats_time_steps(stats, steps, busy_us - mailbox->counted_us, clock_us());
    mailbox->counted_us = busy_us;
}
