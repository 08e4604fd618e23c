#include "worker/direct.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/msgpack/writer.h"
#include "common/protocol/worker_channel.h"
#include "worker/confine/confine.h"
#include "worker/descriptors.h"

/* An answer that has to go through the farm. */
struct held_answer {
    bool is_held;
    struct answer answer;
    struct buffer payload;
};

static struct mailbox *map_mailbox(int fd, size_t *slot_count)
{
    struct stat file;

    if (fstat(fd, &file) != 0 || (size_t)file.st_size <= MAILBOX_OFFSET)
        return NULL;
    size_t size = (size_t)file.st_size - MAILBOX_OFFSET;
    struct mailbox *mailbox =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, MAILBOX_OFFSET);
    /* A worker that cannot map its mailbox still reads its socket, which is all that is needed. */
    if (mailbox == MAP_FAILED)
        return NULL;
    *slot_count = mailbox->slot_count;
    if (*slot_count && mailbox_size(*slot_count) == size)
        return mailbox;
    munmap(mailbox, size);
    return NULL;
}

void direct_open(struct direct *direct, int fd)
{
    direct->mailbox = map_mailbox(fd, &direct->slot_count);
    if (!direct->mailbox)
        return;
    direct->trainer = trainer_page_map(ARENA_FD);
    direct->socket = worker_is_confined() ? confine_take_bell_socket()
                                          : socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    direct->held = must_allocate(direct->slot_count, sizeof *direct->held);
    direct->farm_mail = direct->mailbox->farm_mail - 1; /* The farm may have written already. */
    if (!direct->trainer || direct->socket < 0)
        direct_close(direct);
}

void direct_close(struct direct *direct)
{
    if (!direct->mailbox)
        return;
    for (size_t i = 0; i < direct->slot_count; i++)
        buffer_free(&direct->held[i].payload);
    free(direct->held);
    munmap(direct->mailbox, mailbox_size(direct->slot_count));
    if (direct->trainer)
        munmap(direct->trainer, TRAINER_PAGE_SIZE);
    if (direct->socket >= 0)
        close(direct->socket);
    *direct = (struct direct){0};
}

void direct_pack_offer(const struct direct *direct, struct buffer *out)
{
    pack_array(out, 3);
    pack_int(out, direct->mailbox->farm_pid);
    pack_int(out, direct->mailbox->farm_fd);
    pack_uint(out, direct->mailbox->serial);
}

static bool has_work(const void *context)
{
    const struct direct *direct = context;

    return direct->mailbox->posted != direct->answered ||
           direct->mailbox->farm_mail != direct->farm_mail;
}

void direct_wait(struct direct *direct)
{
    struct mailbox *mailbox = direct->mailbox;

    polling_await(&direct->polling, direct->trainer, has_work, direct);
    while (!has_work(direct)) {
        mailbox->sleeps = true;
        if (!has_work(direct))
            mailbox_sleep(mailbox);
        mailbox->sleeps = false;
    }
}

bool direct_take_farm_mail(struct direct *direct)
{
    uint32_t seen = direct->farm_mail;

    direct->farm_mail = direct->mailbox->farm_mail;
    return direct->farm_mail != seen;
}

static void hold(struct held_answer *held, struct answer answer, struct buffer *payload)
{
    held->is_held = true;
    held->answer = answer;
    if (payload->lent)
        buffer_assign(&held->payload, buffer_span(payload));
    else
        buffer_swap(&held->payload, payload);
}

static void count(_Atomic uint32_t *counter, uint32_t more)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + more,
                          memory_order_relaxed);
}

static enum mailbox_answer run_slot(struct direct *direct, size_t index, struct mailbox_slot *slot,
                                    direct_stepper *step, void *context)
{
    struct span action = {slot->data, size_min(slot->action_size, MAILBOX_LARGEST_ACTION)};
    struct buffer out = {.data = slot->data + action.size,
                         .capacity = MAILBOX_SLOT_SIZE - sizeof *slot - action.size,
                         .lent = true};
    struct answer answer;

    /* After a fault the worker is beyond use, and the farm ends it when it learns of that. */
    if (direct->has_faulted)
        return MAILBOX_RELAY;
    if (!step(context, index, action, &out, &answer))
        return MAILBOX_MOVED;
    if (answer.status == FARM_OK && out.lent) {
        slot->result_size = (uint32_t)out.size;
        count(&slot->steps, 1);
        count(&slot->episodes, answer.ended);
        return MAILBOX_DONE;
    }
    hold(&direct->held[index], answer, &out);
    buffer_free(&out);
    direct->has_faulted = answer.status == FARM_EFAULT;
    return answer.status == STATUS_HANDOVER ? MAILBOX_MOVED : MAILBOX_RELAY;
}

bool direct_run(struct direct *direct, direct_stepper *step, void *context)
{
    struct mailbox *mailbox = direct->mailbox;
    size_t last_place = mailbox_ring_length(direct->slot_count) - 1;
    uint32_t posted = mailbox->posted;

    if (posted == direct->answered)
        return false;
    uint64_t began = clock_us();
    polling_note_work(&direct->polling, began);
    for (direct->taken = direct->answered; direct->taken != posted; direct->taken++) {
        size_t index = mailbox->ring[direct->taken & last_place];
        INVARIANT(index < direct->slot_count);
        struct mailbox_slot *slot = mailbox_slot(mailbox, direct->slot_count, index);
        slot->answer = (uint8_t)run_slot(direct, index, slot, step, context);
    }
    uint64_t ended = clock_us();
    polling_note_idle(&direct->polling, ended);
    mailbox->busy_us += ended - began + (ended == began);
    return true;
}

/* An env may close descriptors that it did not open. The number is then no longer ours to close. */
static void ring_trainer(struct direct *direct)
{
    if (trainer_page_ring(direct->trainer, direct->socket))
        return;
    if (worker_is_confined()) { /* A new socket could not reach the trainer. */
        dprintf(STDERR_FILENO, "the env has closed its worker's socket to the trainer\n");
        _exit(1);
    }
    direct->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    trainer_page_ring(direct->trainer, direct->socket);
}

/* The trainer is woken by the last answer that it needs. If the workers that are left have cores of
 * their own, the one that is leaving the trainer's core wakes it early, to wait for them there.
 * That is much quicker than waking a core that has gone idle. */
void direct_publish(struct direct *direct)
{
    struct trainer_page *trainer = direct->trainer;
    uint32_t count = direct->taken - direct->answered;

    direct->mailbox->answered = direct->answered = direct->taken;
    trainer->busy_workers--;
    trainer->answers += count;
    bool is_due = trainer_page_has_answers(trainer) || (trainer_page_has_cores_to_spare(trainer) &&
                                                        sched_getcpu() == trainer->trainer_cpu);
    if (is_due && trainer->wants_bell && atomic_exchange(&trainer->wants_bell, false))
        ring_trainer(direct);
}

bool direct_take_held(struct direct *direct, size_t index, struct buffer *out,
                      struct answer *answer)
{
    struct held_answer *held = index < direct->slot_count ? &direct->held[index] : NULL;

    if (!held || !held->is_held)
        return false;
    held->is_held = false;
    *answer = held->answer;
    buffer_append(out, held->payload.data, held->payload.size);
    out->failed |= held->payload.failed;
    buffer_free(&held->payload);
    return true;
}
