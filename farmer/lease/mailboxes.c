#include "farmer/lease/mailboxes.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/memfd.h"
#include "common/protocol/worker_channel.h"
#include "farmer/base/descriptor.h"
#include "farmer/lease/free_cores.h"
#include "farmer/lease/liveness.h"
#include "farmer/net/context.h"
#include "farmer/net/private_farm.h"

/* How often a wait looks whether the farm still supervises. It also makes up for a lost ring. */
#define CHECK_INTERVAL_MS 500
#define LONGEST_SPIN_US 1000
#define YIELD_EVERY_US 5
#define LOOKS_PER_CLOCK_READ 8
#define SHORT_WAIT_US 600

/* One worker's mailbox, as this trainer has it mapped. */
struct worker_mailbox {
    struct list link;      /* Among all. */
    struct list busy_link; /* Among those that have steps queued or posted. */
    struct mailboxes *mailboxes;
    struct mailbox *shared;
    uint64_t serial;
    unsigned epoch;
    size_t slot_count, last_place;
    size_t users;

    uint32_t queued, posted, taken; /* Counts of steps, in the order in which they advance. */
    mono_ms deadline;               /* For a step. */
    mono_ms overdue_at;             /* From then on, only the farm can end the wait. */
    uint32_t farm_ticks;
    mono_ms farm_seen_at;
    struct mailbox_user *ring[]; /* NULL for one that has been detached. */
};

struct mailboxes {
    struct loop_source source;
    struct remote_farm *farm;
    struct subscription epoch_ended;
    size_t owners; /* The loop until it closes, and each worker's mailbox. */
    struct trainer_page *page;
    int bell;
    struct list workers, busy;
    struct free_cores free_cores;

    size_t unanswered;
    bool has_queued;
    /* Whether the unanswered steps are one group and were posted together, so that none is of use
     * before the last. */
    bool is_one_group;
    uint64_t group;
    mono_ms checked_at;
    uint64_t published_at_us;
    _Atomic uint64_t usual_wait_us; /* It is read without the loop's lock. */
};

static struct worker_mailbox *busy_at(struct list *node)
{
    return list_item(node, struct worker_mailbox, busy_link);
}

static void drop_mailboxes(struct mailboxes *mailboxes)
{
    if (--mailboxes->owners)
        return;
    munmap(mailboxes->page, TRAINER_PAGE_SIZE);
    free(mailboxes);
}

static void drop_worker(struct worker_mailbox *worker)
{
    if (--worker->users)
        return;
    worker->mailboxes->unanswered -= worker->queued - worker->taken;
    list_remove(&worker->link);
    list_remove(&worker->busy_link);
    munmap(worker->shared, mailbox_size(worker->slot_count));
    drop_mailboxes(worker->mailboxes);
    free(worker);
}

static bool is_closed(const struct worker_mailbox *worker)
{
    return worker->shared->closed || worker->epoch != worker->mailboxes->farm->epoch;
}

/* ---- Posting ---- */

bool mailbox_is_open(const struct mailbox_user *user)
{
    return user->worker && !is_closed(user->worker);
}

void mailbox_post(struct mailbox_user *user, const struct item *item)
{
    struct worker_mailbox *worker = user->worker;
    struct mailboxes *mailboxes = worker->mailboxes;
    size_t place = worker->queued++ & worker->last_place;

    user->slot->action_size = (uint32_t)item->argument.size;
    memcpy(user->slot->data, item->argument.data, item->argument.size);
    atomic_store_explicit(&user->slot->in_flight, true, memory_order_relaxed);
    worker->shared->ring[place] = user->index;
    worker->ring[place] = user;
    worker->deadline = clock_min(worker->deadline, item->deadline);
    if (list_is_empty(&worker->busy_link))
        list_append(&mailboxes->busy, &worker->busy_link);
    mailboxes->is_one_group =
        !mailboxes->unanswered ||
        (mailboxes->is_one_group && mailboxes->has_queued && mailboxes->group == item->group);
    mailboxes->group = item->group;
    mailboxes->unanswered++;
    mailboxes->has_queued = true;
    task_wake(&mailboxes->source.task);
}

void mailbox_settle(struct mailbox_user *user)
{
    if (user->worker)
        atomic_store_explicit(&user->slot->in_flight, false, memory_order_relaxed);
}

static void publish(struct worker_mailbox *worker, mono_ms now, mono_ms real_now)
{
    struct mailbox *shared = worker->shared;

    if (worker->posted == worker->taken) {
        worker->overdue_at = now + worker->deadline;
        worker->farm_seen_at = now;
    }
    if (shared->answered == worker->posted) {
        atomic_store_explicit(&shared->posted_at, real_now, memory_order_relaxed);
        worker->mailboxes->page->busy_workers++;
    }
    shared->posted = worker->posted = worker->queued;
}

/* Workers that are polling start first, since waking each of the others takes a system call. */
static void publish_queued(struct mailboxes *mailboxes, mono_ms now)
{
    struct trainer_page *page = mailboxes->page;
    uint64_t now_us = clock_us();
    unsigned free_cores = free_cores_count(&mailboxes->free_cores, page->cpus, now_us);
    int cpu = sched_getcpu();

    if (page->free_cores != free_cores || page->trainer_cpu != cpu) {
        page->free_cores = free_cores;
        page->trainer_cpu = cpu;
    }
    mailboxes->has_queued = false;
    mailboxes->published_at_us = now_us;
    list_each (node, &mailboxes->busy) {
        if (busy_at(node)->posted != busy_at(node)->queued)
            publish(busy_at(node), now, (mono_ms)(now_us / 1000));
    }
    list_each (node, &mailboxes->busy) {
        struct mailbox *shared = busy_at(node)->shared;
        if (shared->sleeps && shared->answered != busy_at(node)->posted)
            mailbox_wake_worker(shared);
    }
}

/* ---- Taking answers ---- */

/* The worker can write anything in its mailbox, so no number there is trusted to be in range. */
static void take_answer(struct mailbox_user *user, bool is_answered, mono_ms now)
{
    const struct mailbox_slot *slot = user->slot;
    size_t action_size = slot->action_size, result_size = slot->result_size;
    enum mailbox_answer answer = is_answered ? slot->answer : MAILBOX_MOVED;

    if (answer == MAILBOX_DONE && action_size + result_size > MAILBOX_SLOT_SIZE - sizeof *slot)
        result_size = action_size = 0;
    user->receive(user, answer <= MAILBOX_MOVED ? answer : MAILBOX_MOVED,
                  (struct span){slot->data + action_size, answer == MAILBOX_DONE ? result_size : 0},
                  now);
}

/* What a worker answered before its mailbox was closed still counts. */
static void take_answers(struct worker_mailbox *worker, mono_ms now)
{
    bool closed = is_closed(worker);
    size_t answered =
        size_min(worker->shared->answered - worker->taken, worker->posted - worker->taken);

    worker->users++;
    for (size_t left = closed ? worker->queued - worker->taken : answered; left; left--) {
        struct mailbox_user *user = worker->ring[worker->taken++ & worker->last_place];
        worker->mailboxes->unanswered--;
        if (user)
            take_answer(user, answered > 0, now);
        answered -= answered > 0;
    }
    if (closed)
        worker->posted = worker->taken;
    if (worker->taken == worker->queued)
        list_remove(&worker->busy_link);
    drop_worker(worker);
}

static void note_wait(struct mailboxes *mailboxes)
{
    if (!mailboxes->published_at_us)
        return;
    uint64_t wait = size_min(clock_us() - mailboxes->published_at_us, 4 * (size_t)SHORT_WAIT_US);
    mailboxes->usual_wait_us = (7 * mailboxes->usual_wait_us + wait) / 8;
    mailboxes->published_at_us = 0;
}

/* A receiver may release any lease, so no place in the list is kept across one. */
static void take_all_answers(struct mailboxes *mailboxes, mono_ms now)
{
    struct list unvisited;

    list_init(&unvisited);
    for (struct list *node; (node = list_shift(&mailboxes->busy));)
        list_append(&unvisited, node);
    for (struct list *node; (node = list_shift(&unvisited));) {
        list_append(&mailboxes->busy, node);
        take_answers(busy_at(node), now);
    }
    if (!list_is_empty(&mailboxes->busy))
        return;
    mailboxes->page->busy_workers = 0; /* A worker that died has left the hint too high. */
    note_wait(mailboxes);
}

/* The farm ends a worker that overruns its deadline. If the farm is frozen, nobody will. */
static void check_farm(struct mailboxes *mailboxes, mono_ms now)
{
    mailboxes->checked_at = now;
    list_each (node, &mailboxes->busy) {
        struct worker_mailbox *worker = busy_at(node);
        uint32_t ticks = worker->shared->farm_ticks;
        if (ticks != worker->farm_ticks || now < worker->overdue_at)
            worker->farm_seen_at = now;
        worker->farm_ticks = ticks;
        if (now > worker->farm_seen_at + PRIVATE_FARM_PATIENCE_MS)
            remote_farm_lose(mailboxes->farm, worker->epoch, FARM_IS_FROZEN);
    }
}

/* ---- Waiting ---- */

/* True if there are answers to take now. Otherwise it has told the workers how many to wait for. */
static bool prepare_to_sleep(struct loop_source *source)
{
    struct mailboxes *mailboxes = list_item(source, struct mailboxes, source);
    struct trainer_page *page = mailboxes->page;
    uint32_t answers = page->answers; /* It is read first, since workers raise it last. */
    size_t awaited = mailboxes->unanswered;

    source->is_awaited = awaited > 0;
    list_each (node, &mailboxes->busy) {
        const struct worker_mailbox *worker = busy_at(node);
        uint32_t answered = worker->shared->answered - worker->taken;
        if (is_closed(worker) || (answered && !mailboxes->is_one_group) || answered >= awaited)
            return true;
        awaited -= answered;
    }
    page->wanted_answers = answers + (uint32_t)(mailboxes->is_one_group ? awaited : 1);
    return false;
}

/* For a short wait the trainer also stays awake if one worker needs its core, and yields to it. A
 * trainer that sleeps is often woken on another core, where the policy finds a cold cache. */
static bool should_spin(const struct mailboxes *mailboxes)
{
    const struct trainer_page *page = mailboxes->page;

    return trainer_page_has_cores_to_spare(page) ||
           (page->free_cores && page->busy_workers <= (int32_t)page->free_cores + 1 &&
            mailboxes->usual_wait_us < SHORT_WAIT_US);
}

static bool spin(struct mailboxes *mailboxes)
{
    const struct trainer_page *page = mailboxes->page;
    const struct loop *loop = mailboxes->source.task.loop;
    unsigned rings = loop->rings;
    uint64_t now = clock_us();
    uint64_t until = now + LONGEST_SPIN_US;
    uint64_t yield_at = trainer_page_has_cores_to_spare(page) ? now + YIELD_EVERY_US : now;

    while (now < until && rings == loop->rings && !trainer_page_has_answers(page)) {
        if (now >= yield_at) {
            sched_yield();
            free_cores_note_yield(&mailboxes->free_cores, size_min(clock_us(), until) - now);
            yield_at = now + YIELD_EVERY_US;
        }
        for (int i = 0; i < LOOKS_PER_CLOCK_READ && !trainer_page_has_answers(page); i++)
            pause_processor();
        now = clock_us();
    }
    return trainer_page_has_answers(page);
}

static bool await_answers(struct loop_source *source, bool may_spin)
{
    struct mailboxes *mailboxes = list_item(source, struct mailboxes, source);
    struct trainer_page *page = mailboxes->page;

    if (may_spin && should_spin(mailboxes) && spin(mailboxes))
        return true;
    page->wants_bell = true;
    return trainer_page_has_answers(page);
}

static void run(struct task *task, mono_ms now)
{
    struct mailboxes *mailboxes = list_item(task, struct mailboxes, source.task);

    if (task_take_events(task))
        (void)recv(mailboxes->bell, NULL, 0, MSG_DONTWAIT);
    if (mailboxes->page->wants_bell)
        mailboxes->page->wants_bell = false;
    if (mailboxes->has_queued)
        publish_queued(mailboxes, now);
    else
        take_all_answers(mailboxes, now);
    if (now >= mailboxes->checked_at + CHECK_INTERVAL_MS)
        check_farm(mailboxes, now);
    if (list_is_empty(&mailboxes->busy))
        return;
    task_wake_at(task, mailboxes->checked_at + CHECK_INTERVAL_MS);
    /* Whoever drives the loop has gone to sleep without knowing of these steps. */
    if (loop_is_asleep(task->loop) &&
        (prepare_to_sleep(&mailboxes->source) || await_answers(&mailboxes->source, false)))
        task_wake(task);
}

/* ---- Opening and closing ---- */

static void close_mailboxes(struct loop_source *source)
{
    struct mailboxes *mailboxes = list_item(source, struct mailboxes, source);

    notice_unsubscribe(&mailboxes->epoch_ended);
    task_stop(&source->task);
    descriptor_close(&mailboxes->bell);
    drop_mailboxes(mailboxes);
}

/* The kernel chooses an abstract name. Anyone could ring it, which would only cost a look. */
static bool open_bell(struct mailboxes *mailboxes)
{
    struct trainer_page *page = mailboxes->page;
    socklen_t size = sizeof page->bell;

    mailboxes->bell = descriptor_socket(AF_UNIX, SOCK_DGRAM);
    if (mailboxes->bell < 0 ||
        bind(mailboxes->bell, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) != 0 ||
        getsockname(mailboxes->bell, (struct sockaddr *)&page->bell, &size) != 0)
        return false;
    page->bell_size = size;
    return task_watch(&mailboxes->source.task, mailboxes->bell, EPOLLIN);
}

static struct mailboxes *mailboxes_of(struct remote_farm *farm)
{
    static const struct loop_source_type type = {prepare_to_sleep, await_answers, close_mailboxes};
    struct loop *loop = &farm->farmer->loop;

    if (loop->source)
        return list_item(loop->source, struct mailboxes, source);
    struct mailboxes *mailboxes = calloc(1, sizeof *mailboxes);
    if (!mailboxes || !(mailboxes->page = private_farm_map_page(farm->farmer->private_farm))) {
        free(mailboxes);
        return NULL;
    }
    mailboxes->source.type = &type;
    mailboxes->farm = farm;
    mailboxes->owners = 1;
    task_init(&mailboxes->source.task, loop, run);
    list_init(&mailboxes->workers);
    list_init(&mailboxes->busy);
    free_cores_init(&mailboxes->free_cores);
    notice_subscribe(&farm->epoch_ended, &mailboxes->epoch_ended, &mailboxes->source.task);
    if (!open_bell(mailboxes)) {
        close_mailboxes(&mailboxes->source);
        return NULL;
    }
    loop->source = &mailboxes->source;
    return mailboxes;
}

void mailboxes_prepare(struct remote_farm *farm)
{
    if (farm->is_private)
        (void)mailboxes_of(farm);
}

/* The farm may have closed the descriptor by now, and used its number for something else. */
static struct mailbox *map_offer(struct span offer, size_t *slot_count)
{
    struct mailbox header = {0};
    void *shared = MAP_FAILED;
    struct stat file;
    char path[64];

    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)wire_uint(wire_at(offer, 0), 0),
                   (int)wire_uint(wire_at(offer, 1), 0));
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    if (memfd_is_shareable(fd) && fstat(fd, &file) == 0 &&
        pread(fd, &header, sizeof header, MAILBOX_OFFSET) == sizeof header &&
        header.serial == wire_uint(wire_at(offer, 2), 0) &&
        (size_t)file.st_size == MAILBOX_OFFSET + mailbox_size(header.slot_count))
        shared = mmap(NULL, mailbox_size(header.slot_count), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                      MAILBOX_OFFSET);
    close(fd);
    *slot_count = header.slot_count;
    return shared == MAP_FAILED ? NULL : shared;
}

static struct worker_mailbox *open_worker(struct mailboxes *mailboxes, struct span offer,
                                          unsigned epoch)
{
    size_t slot_count;
    struct mailbox *shared = map_offer(offer, &slot_count);
    size_t ring_length = shared ? mailbox_ring_length(slot_count) : 0;
    struct worker_mailbox *worker =
        shared ? calloc(1, sizeof *worker + ring_length * sizeof(void *)) : NULL;

    /* Steps that an earlier mapping left unanswered would be taken for this one's. */
    if (!worker || shared->posted != shared->answered) {
        if (shared)
            munmap(shared, mailbox_size(slot_count));
        free(worker);
        return NULL;
    }
    worker->mailboxes = mailboxes;
    worker->shared = shared;
    worker->serial = wire_uint(wire_at(offer, 2), 0);
    worker->epoch = epoch;
    farmer_lock(mailboxes->farm->farmer);
    worker->deadline = mailboxes->farm->facts.deadlines.step;
    farmer_unlock(mailboxes->farm->farmer);
    worker->slot_count = slot_count;
    worker->last_place = ring_length - 1;
    worker->queued = worker->posted = worker->taken = shared->posted;
    list_init(&worker->busy_link);
    list_append(mailboxes->workers.next, &worker->link); /* Its other envs will be next to ask. */
    mailboxes->owners++;
    return worker;
}

static struct worker_mailbox *find_worker(struct mailboxes *mailboxes, uint64_t serial)
{
    list_each (node, &mailboxes->workers) {
        if (list_item(node, struct worker_mailbox, link)->serial == serial)
            return list_item(node, struct worker_mailbox, link);
    }
    return NULL;
}

bool mailbox_attach(struct mailbox_user *user, struct remote_farm *farm, unsigned epoch,
                    struct span description)
{
    struct span offer = wire_get(description, "mailbox");
    uint64_t index = wire_uint(wire_get(description, "mailbox_slot"), UINT64_MAX);
    struct mailboxes *mailboxes = offer.size ? mailboxes_of(farm) : NULL;

    mailbox_detach(user);
    if (!mailboxes)
        return false;
    struct worker_mailbox *worker = find_worker(mailboxes, wire_uint(wire_at(offer, 2), 0));
    if (!worker && !(worker = open_worker(mailboxes, offer, epoch)))
        return false;
    worker->users++;
    if (index >= worker->slot_count) {
        drop_worker(worker);
        return false;
    }
    user->worker = worker;
    user->index = (uint32_t)index;
    user->slot = mailbox_slot(worker->shared, worker->slot_count, index);
    return true;
}

void mailbox_detach(struct mailbox_user *user)
{
    struct worker_mailbox *worker = user->worker;

    if (!worker)
        return;
    for (uint32_t count = worker->taken; count != worker->queued; count++) {
        if (worker->ring[count & worker->last_place] == user)
            worker->ring[count & worker->last_place] = NULL;
    }
    user->worker = NULL;
    drop_worker(worker);
}
