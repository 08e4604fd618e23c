/* The worker loop: reads the farm's items, runs them on their seats, and answers. */
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/msgpack/writer.h"
#include "common/net/stream.h"
#include "worker/arena.h"
#include "worker/hosted_env.h"
#include "worker/outbox.h"
#include "worker/spin.h"
#include "worker/worker.h"

/* Room in a reply for all that is not payload. */
#define ENVELOPE_SIZE 64

struct loop {
    struct stream channel;
    struct bench bench;
    struct arena arena;
    struct outbox outbox;
    struct spin spin;
    bool has_built; /* Since it last waited. */
    struct seat *seats;
    size_t seat_count;
    pid_t pid;
};

/* For the env's own code, which can ask at any time. */
static struct seat *running_seat;
static struct loop *running_loop;

bool worker_slot(size_t *slot)
{
    if (running_seat)
        *slot = running_seat->slot;
    return running_seat != NULL;
}

enum farm_status worker_ports(uint16_t *first, struct farm_error *err)
{
    if (!running_seat)
        return farm_fail(err, FARM_EINVAL, "only an env that runs on a farm is given ports");
    enum farm_status status = ports_claim(&running_seat->ports, running_seat->slot, err);
    *first = running_seat->ports.first;
    return status;
}

static struct seat *take_seat(struct loop *loop, size_t index)
{
    INVARIANT(index < MAX_SEATS);
    loop->seat_count = index < loop->seat_count ? loop->seat_count : index + 1;
    atomic_store_explicit(&loop->bench.progress->seat, (uint32_t)index, memory_order_relaxed);
    running_seat = &loop->seats[index];
    return running_seat;
}

static int check_size(struct bench *bench, const struct buffer *out, size_t size)
{
    if (out->failed)
        return farm_out_of_memory(&bench->failure.error);
    if (size + ENVELOPE_SIZE > bench->max_message)
        return farm_fail(&bench->failure.error, FARM_ELIMIT,
                         "the call ran, but its result of %zu bytes passes the farm's "
                         "--max-message of %zu",
                         size, bench->max_message);
    return FARM_OK;
}

static void pack_result_header(struct buffer *out, size_t seat, int status, bool ended)
{
    pack_array(out, 4);
    pack_uint(out, seat);
    pack_uint(out, (uint64_t)status);
    pack_bool(out, ended);
}

static void pack_failure(struct buffer *out, struct bench *bench, int status)
{
    struct span details = buffer_span(&bench->failure.details);
    if (bench->failure.details.failed || details.size > bench->max_message / 2)
        details.size = 0;
    rpc_pack_error(out, (enum farm_status)status, bench->failure.error.message, details);
}

/* As seat_run(), but in the arena if the argument names a place there. */
static int run_in_place(struct loop *loop, struct seat *seat, enum op op, struct span argument,
                        bool *ended)
{
    struct buffer *out = &loop->channel.out;
    struct place place;

    if (!placed_read(argument, &place, &argument))
        return seat_run(&loop->bench, seat, op, argument, out, ended);

    struct buffer payload = arena_buffer(&loop->arena, place);
    int status = seat_run(&loop->bench, seat, op, argument, &payload, ended);
    if (status == FARM_OK && payload.lent)
        placed_pack(out, (struct place){place.offset, payload.size}, (struct span){NULL, 0});
    else
        buffer_append(out, payload.data, payload.size);
    out->failed |= payload.failed;
    buffer_free(&payload);
    return status;
}

static void run_item(struct loop *loop, struct reader *items)
{
    struct buffer *out = &loop->channel.out;
    struct bench *bench = &loop->bench;
    bool ended;

    read_array(items);
    size_t index = read_uint(items);
    uint64_t op = read_uint(items);
    struct span argument = read_value(items);
    INVARIANT(!items->failed && op < OP_COUNT);

    loop->has_built |= op == OP_MAKE;
    size_t mark = out->size;
    pack_result_header(out, index, FARM_OK, false);
    size_t payload = out->size;
    buffer_clear(&bench->failure.details);
    int status = run_in_place(loop, take_seat(loop, index), (enum op)op, argument, &ended);
    if (status == FARM_OK || status == STATUS_HANDOVER) {
        int verdict = check_size(bench, out, out->size - payload);
        if (verdict != FARM_OK) /* An env that was being handed over is closed already. */
            status = status == FARM_OK ? verdict : FARM_EFAULT;
    }

    /* The header has one length whatever it says, so it is written again in place. */
    size_t end = out->size;
    out->size = mark;
    out->failed = false;
    pack_result_header(out, index, status, ended);
    if (status == FARM_OK || status == STATUS_HANDOVER)
        out->size = end;
    else
        pack_failure(out, bench, status);
}

static bool send_results(struct loop *loop)
{
    /* A child that the env forked, and that has fallen out of its code, must not answer. */
    if (getpid() != loop->pid)
        _exit(0);
    outbox_close(&loop->outbox, &loop->channel.out);
    do {
        if (stream_flush(&loop->channel, NULL) != FARM_OK)
            return false;
    } while (stream_unsent(&loop->channel));
    return true;
}

static bool run_message(struct loop *loop, struct span message)
{
    struct buffer *out = &loop->channel.out;
    struct reader items = reader_of(message);

    for (size_t left = read_array(&items); left;) {
        outbox_open(&loop->outbox, out);
        size_t mark = pack_array_open(out);
        size_t count = 0;
        for (; left && out->size < CHANNEL_SPLIT_SIZE; left--, count++)
            run_item(loop, &items);
        pack_array_close(out, mark, count);
        bench_mark(&loop->bench, PROGRESS_IDLE);
        if (!send_results(loop))
            return false;
    }
    return true;
}

static bool await_items(struct loop *loop)
{
    if (loop->has_built) /* A constructor's scratch memory would otherwise stay for the worker's
                            life. */
        malloc_trim(0);
    loop->has_built = false;
    if (loop->bench.progress->cores_are_free)
        spin_until_readable(&loop->spin, CHANNEL_FD);
    return stream_fill(&loop->channel, NULL) == FARM_OK;
}

static void run_until_closed(struct loop *loop)
{
    struct span message;
    while (stream_next(&loop->channel, &message, NULL) == FARM_OK) {
        if (message.size ? !run_message(loop, message) : !await_items(loop))
            return;
    }
}

/* Workers fork from one template, and their native code would all draw the same numbers. */
static void seed_c_library(void)
{
    unsigned seeds[3];

    random_fill(seeds, sizeof seeds);
    srand(seeds[0]);
    srandom(seeds[1]);
    srand48(seeds[2]);
}

static void make_private(void *shared, size_t size)
{
    (void)!mmap(shared, size, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/* A child that the env forks can fall out of its code, and write results of its own. */
static void detach_fork(void)
{
    if (!running_loop)
        return;
    make_private(running_loop->bench.progress, PROGRESS_FILE_SIZE);
    if (running_loop->arena.data)
        make_private(running_loop->arena.data, running_loop->arena.size);
    running_loop->arena.is_detached = true;
}

int worker_serve(const struct host *host)
{
    struct loop loop = {.bench = {.host = host, .max_message = DEFAULT_MAX_MESSAGE},
                        .pid = getpid()};

    loop.bench.progress =
        mmap(NULL, PROGRESS_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, PROGRESS_FD, 0);
    /* Address space only: seats that are never used cost nothing, and none ever moves. */
    loop.seats = mmap(NULL, MAX_SEATS * sizeof *loop.seats, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (loop.bench.progress == MAP_FAILED || loop.seats == MAP_FAILED)
        return 1;
    close(PROGRESS_FD);
    loop.outbox.progress = loop.bench.progress;
    running_loop = &loop;
    pthread_atfork(NULL, NULL, detach_fork);
    seed_c_library();
    /* Or the first worker to be woken would push the farm off its core before it wakes the rest. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    stream_init(&loop.channel, CHANNEL_FD, SIZE_MAX / 8);

    run_until_closed(&loop);
    for (size_t i = 0; i < loop.seat_count; i++)
        seat_close(&loop.bench, take_seat(&loop, i));

    running_loop = NULL;
    stream_free(&loop.channel);
    buffer_free(&loop.bench.failure.details);
    buffer_free(&loop.bench.start);
    buffer_free(&loop.bench.checkpoint);
    return 0;
}
