/* Steps that go straight from a trainer to the workers of its private farm, through shared memory.
 * The three programs come from one build, so none of this has a version.
 *
 * Each worker has a mailbox, with a slot for each of its envs. The trainer writes an action in a
 * slot, adds the slot's index to a ring, and raises `posted`. The worker runs all that is posted,
 * writes each result after its action, and raises `answered`.
 *
 * Only a step that succeeds is answered there. For anything else the worker keeps its answer, and
 * the trainer sends the step again through the farm, which fetches that answer. So the farm sees
 * every error, fault and handover, and deals with them as it does on any route. From the mailbox it
 * reads only whether a worker owes an answer, and the counts for its meters. */
#ifndef COMMON_PROTOCOL_MAILBOX_H
#define COMMON_PROTOCOL_MAILBOX_H

#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"

#define CACHE_LINE 64
/* The room in a slot. Pages that are never written cost nothing. The odd size keeps the slots'
 * first lines in different sets of the cache. */
#define MAILBOX_SLOT_SIZE (((size_t)512 << 10) + 5 * (size_t)CACHE_LINE)
#define MAILBOX_LARGEST_ACTION ((size_t)256 << 10)

enum mailbox_answer {
    MAILBOX_DONE,  /* The result is in the slot. */
    MAILBOX_RELAY, /* Send the step through the farm. It still runs only once. */
    MAILBOX_MOVED  /* The same, and the env has left this worker. */
};

struct mailbox_slot {
    _Atomic bool in_flight; /* The trainer has posted a step, and has no outcome for it yet. */
    uint8_t answer;
    uint32_t action_size, result_size;
    _Atomic uint32_t steps, episodes; /* Of those that were DONE. They wrap round. */
    uint8_t data[];                   /* The action, then the result. */
};

/* Each group of fields has one writer, and a cache line of its own. */
struct mailbox {
    /* The farm writes these. */
    uint64_t serial; /* Random, so that a trainer knows that it has opened the right file. */
    int32_t farm_pid, farm_fd; /* The trainer opens the file as that descriptor, in /proc. */
    uint32_t slot_count;
    _Atomic bool closed; /* The worker is ending, and will answer nothing more that counts. */
    _Atomic uint32_t farm_mail; /* Counts the farm's writes to the worker's socket. */

    _Alignas(CACHE_LINE) _Atomic uint32_t farm_ticks; /* It stops if the farm is frozen. */

    /* The trainer writes these. */
    _Alignas(CACHE_LINE) _Atomic uint32_t posted;
    _Atomic mono_ms posted_at; /* By clock_now(), when the worker last came to owe an answer. */

    /* The worker writes these. Whoever wakes it clears `sleeps`, which is a futex. */
    _Alignas(CACHE_LINE) _Atomic uint32_t answered;
    _Atomic uint32_t sleeps;
    _Atomic uint64_t busy_us;

    /* Its length is a power of two, so that the counts can wrap round. */
    _Alignas(CACHE_LINE) uint32_t ring[];
};

/* The sizes are worked out from a count that the caller trusts, and not from the mailbox. */
size_t mailbox_ring_length(size_t slot_count);
size_t mailbox_size(size_t slot_count);
struct mailbox_slot *mailbox_slot(struct mailbox *mailbox, size_t slot_count, size_t index);
/* Call it after publishing what the worker is to find. */
void mailbox_wake_worker(struct mailbox *mailbox);
/* Returns when `sleeps` has been cleared, and sometimes sooner. */
void mailbox_sleep(struct mailbox *mailbox);

#define TRAINER_PAGE_SIZE ((size_t)64 << 10)
#define MOST_POLLERS 256

/* The start of the arena. Through it all the workers together wake the trainer once, and agree on
 * which of them poll. */
struct trainer_page {
    /* The trainer writes these now and then. */
    struct sockaddr_un bell; /* A datagram socket in its loop. */
    _Atomic socklen_t bell_size;
    uint32_t cpus;               /* The farm writes this one. */
    _Atomic uint32_t free_cores; /* How many workers may poll. */
    _Atomic int trainer_cpu;

    _Alignas(
        CACHE_LINE) _Atomic uint32_t answers; /* Counts the items that workers have answered. */
    _Atomic uint32_t wanted_answers;          /* The count that the trainer is waiting for. */
    _Atomic int32_t busy_workers;             /* Those that owe an answer. It is only a hint. */
    _Atomic bool wants_bell;                  /* Whoever rings the bell clears it. */

    /* A worker that polls holds one of the first `free_cores` places, until this clock_us(). So one
     * that dies keeps nobody out for long. */
    _Alignas(CACHE_LINE) _Atomic uint64_t polling_until[MOST_POLLERS];
};

/* Maps the page for writing. NULL if `arena` is not an arena. */
struct trainer_page *trainer_page_map(int arena);
/* `socket` is any Unix datagram socket. It never blocks. False if it is not a socket. */
bool trainer_page_ring(struct trainer_page *page, int socket);

/* Call it between two looks at shared memory. Without it, a loop that polls slows whatever runs on
 * the other hardware thread of its core, which may be the policy. */
static inline void pause_processor(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline bool trainer_page_has_answers(const struct trainer_page *page)
{
    return (int32_t)(page->answers - page->wanted_answers) >= 0;
}

/* True if every worker that is still busy can be on a core other than the trainer's. */
static inline bool trainer_page_has_cores_to_spare(const struct trainer_page *page)
{
    return page->free_cores && page->busy_workers <= (int32_t)page->free_cores;
}

#endif
