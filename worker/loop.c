/* The worker loop: reads items from the farm and from its mailbox, runs each on its env, and
 * answers. */
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/msgpack/writer.h"
#include "common/net/stream.h"
#include "worker/arena.h"
#include "worker/descriptors.h"
#include "worker/direct.h"
#include "worker/hosted_env.h"
#include "worker/inherited.h"
#include "worker/outbox.h"
#include "worker/polling.h"
#include "worker/worker.h"

struct loop {
    struct stream channel;
    struct worker_context worker;
    struct arena arena;
    struct outbox outbox;
    struct polling polling;
    struct direct direct;
    bool has_built; /* An env has been built since the loop last waited. */
    struct hosted_env *envs;
    size_t env_count;
    pid_t pid;
    struct passed_descriptors spawn; /* For a clone. They come with an OP_FORK. */
    bool is_new_clone; /* The links to the farm are its parent's, and it must leave them. */
};

/* It is global because a fork's handler takes no argument. */
static struct loop *running_loop;

static struct hosted_env *select_env(struct loop *loop, size_t index)
{
    INVARIANT(index < MAX_ENVS_PER_WORKER);
    loop->env_count = index < loop->env_count ? loop->env_count : index + 1;
    atomic_store_explicit(&loop->worker.progress->env_index, (uint32_t)index, memory_order_relaxed);
    hosted_env_select(&loop->envs[index]);
    return &loop->envs[index];
}

static int check_size(struct worker_context *worker, const struct buffer *out, size_t size)
{
    if (out->failed)
        return farm_out_of_memory(&worker->failure.error);
    if (size + ITEM_OVERHEAD > worker->max_message)
        return farm_fail(&worker->failure.error, FARM_ELIMIT,
                         "the call ran, but its result of %zu bytes passes the farm's "
                         "--max-message of %zu",
                         size, worker->max_message);
    return FARM_OK;
}

static void pack_result_header(struct buffer *out, size_t env, int status, bool ended)
{
    pack_array(out, 4);
    pack_uint(out, env);
    pack_uint(out, (uint64_t)status);
    pack_bool(out, ended);
}

static void pack_failure(struct buffer *out, struct worker_context *worker, int status)
{
    struct span details = buffer_span(&worker->failure.details);
    if (worker->failure.details.failed || details.size > worker->max_message / 2)
        details.size = 0;
    rpc_pack_error(out, (enum farm_status)status, worker->failure.error.message, details);
}

/* As hosted_env_run(), but in the arena if the argument names a place there. */
static int run_in_place(struct loop *loop, struct hosted_env *env, enum op op, struct span argument,
                        struct buffer *out, bool *ended)
{
    struct arena_ref place;

    if (!arena_ref_read(argument, &place, &argument))
        return hosted_env_run(&loop->worker, env, op, argument, out, ended);

    struct buffer payload = arena_buffer(&loop->arena, place);
    int status = hosted_env_run(&loop->worker, env, op, argument, &payload, ended);
    if (status == FARM_OK && payload.lent)
        arena_ref_pack(out, (struct arena_ref){place.offset, payload.size}, (struct span){NULL, 0});
    else
        buffer_append(out, payload.data, payload.size);
    out->failed |= payload.failed;
    buffer_free(&payload);
    return status;
}

/* Appends the payload: the result, or what rpc_pack_error() makes of a failure. */
static struct answer run_on_env(struct loop *loop, size_t index, enum op op, struct span argument,
                                struct buffer *out)
{
    struct worker_context *worker = &loop->worker;
    struct answer answer;
    size_t mark = out->size;

    buffer_clear(&worker->failure.details);
    answer.status = run_in_place(loop, select_env(loop, index), op, argument, out, &answer.ended);
    if (answer.status == FARM_OK || answer.status == STATUS_HANDOVER) {
        int size_status = check_size(worker, out, out->size - mark);
        if (size_status == FARM_OK)
            return answer;
        /* An env that was being handed over is closed already. */
        answer.status = answer.status == FARM_OK ? size_status : FARM_EFAULT;
    }
    out->size = mark;
    out->failed = false;
    pack_failure(out, worker, answer.status);
    return answer;
}

static void fork_clone(struct loop *loop, const struct hosted_env *env)
{
    int own_socket = loop->direct.mailbox ? loop->direct.socket : -1;
    loop->is_new_clone = worker_fork_clone(env, &loop->spawn, own_socket);
}

static void run_item(struct loop *loop, struct reader *items)
{
    struct buffer *out = &loop->channel.out;
    struct answer answer;

    read_array(items);
    size_t index = read_uint(items);
    uint64_t op = read_uint(items);
    struct span argument = read_value(items);
    INVARIANT(!items->failed && op < OP_COUNT);

    loop->has_built |= op == OP_MAKE;
    size_t mark = out->size;
    pack_result_header(out, index, FARM_OK, false);
    if (op != OP_STEP || !direct_take_held(&loop->direct, index, out, &answer))
        answer = run_on_env(loop, index, (enum op)op, argument, out);
    if (op == OP_FORK)
        fork_clone(loop, &loop->envs[index]);

    /* The header has one length whatever it says, so it is written again in place. */
    size_t end = out->size;
    out->size = mark;
    pack_result_header(out, index, answer.status, answer.ended);
    out->size = end;
}

/* A child that the env forked may return into this loop. It must not answer. */
static void end_if_forked(const struct loop *loop)
{
    if (getpid() != loop->pid)
        _exit(0);
}

static bool send_results(struct loop *loop)
{
    outbox_close(&loop->outbox, &loop->channel.out);
    if (loop->is_new_clone)
        return false;
    end_if_forked(loop);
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
        worker_mark(&loop->worker, PROGRESS_IDLE);
        if (!send_results(loop))
            return false;
    }
    return true;
}

/* A constructor's scratch memory would otherwise stay for the worker's life. */
static void trim_after_building(struct loop *loop)
{
    if (loop->has_built)
        malloc_trim(0);
    loop->has_built = false;
}

/* Runs the messages that have been read. False once the channel is of no more use. */
static bool run_messages(struct loop *loop)
{
    struct span message;

    while (stream_next(&loop->channel, &message, NULL) == FARM_OK) {
        if (!message.size) {
            trim_after_building(loop);
            return true;
        }
        if (!run_message(loop, message))
            break;
    }
    return false;
}

static void serve_farm(struct loop *loop)
{
    do {
        if (loop->worker.progress->cores_are_free)
            polling_await_socket(&loop->polling, CHANNEL_FD);
    } while (stream_fill(&loop->channel, NULL) == FARM_OK && run_messages(loop));
}

static bool step_directly(void *context, size_t index, struct span action, struct buffer *out,
                          struct answer *answer)
{
    struct loop *loop = context;

    if (!loop->envs[index].occupied)
        return false;
    *answer = run_on_env(loop, index, OP_STEP, action, out);
    return true;
}

static bool read_farm_mail(struct loop *loop)
{
    struct pollfd channel = {.fd = CHANNEL_FD, .events = POLLIN};

    while (poll(&channel, 1, 0) != 0) {
        if (stream_fill(&loop->channel, NULL) != FARM_OK || !run_messages(loop))
            return false;
    }
    return true;
}

static void run_posted_steps(struct loop *loop)
{
    if (loop->is_new_clone || !direct_run(&loop->direct, step_directly, loop))
        return;
    worker_mark(&loop->worker, PROGRESS_IDLE);
    end_if_forked(loop);
    direct_publish(&loop->direct);
}

/* A step that was posted before its env is closed still runs, as it would through the farm. */
static void serve_farm_and_trainer(struct loop *loop)
{
    for (bool is_open = true; is_open;) {
        direct_wait(&loop->direct);
        bool has_mail = direct_take_farm_mail(&loop->direct);
        run_posted_steps(loop);
        is_open = !has_mail || read_farm_mail(loop);
    }
    run_posted_steps(loop);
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

/* A child that the env forks may return into this loop and write results of its own, so it gets
 * private pages in place of the shared ones. */
static void detach_fork(void)
{
    if (!running_loop)
        return;
    make_private(running_loop->worker.progress, PROGRESS_FILE_SIZE);
    if (running_loop->arena.data)
        make_private(running_loop->arena.data, running_loop->arena.size);
    running_loop->arena.is_detached = true;
    if (running_loop->direct.mailbox)
        make_private(running_loop->direct.mailbox, mailbox_size(running_loop->direct.slot_count));
}

/* Takes up the descriptors that the worker was spawned with. */
static bool open_links(struct loop *loop)
{
    loop->pid = getpid();
    loop->worker.progress =
        mmap(NULL, PROGRESS_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, PROGRESS_FD, 0);
    if (loop->worker.progress == MAP_FAILED)
        return false;
    direct_open(&loop->direct, PROGRESS_FD);
    if (loop->direct.mailbox)
        direct_pack_offer(&loop->direct, &loop->worker.mailbox_offer);
    /* This closes the file, but keeps the env from taking the number, which a clone needs. */
    dup3(STDIN_FILENO, PROGRESS_FD, O_CLOEXEC);
    loop->outbox = (struct outbox){.progress = loop->worker.progress};
    stream_init(&loop->channel, CHANNEL_FD, SIZE_MAX / 8);
    loop->channel.passed = &loop->spawn;
    return true;
}

/* The fork has made the shared pages private already, and a clone now gives them up. */
static void leave_parents_links(struct loop *loop)
{
    munmap(loop->worker.progress, PROGRESS_FILE_SIZE);
    if (loop->arena.data)
        munmap(loop->arena.data, loop->arena.size);
    loop->arena = (struct arena){0};
    direct_close(&loop->direct);
    buffer_clear(&loop->worker.mailbox_offer);
    stream_free(&loop->channel);
    loop->is_new_clone = false;
}

/* A clone comes out of its parent's loop, and goes in again with links of its own. */
static bool serve(struct loop *loop)
{
    while (open_links(loop)) {
        running_loop = loop;
        if (loop->direct.mailbox)
            serve_farm_and_trainer(loop);
        else
            serve_farm(loop);
        if (!loop->is_new_clone)
            return true;
        running_loop = NULL;
        leave_parents_links(loop);
    }
    return false;
}

int worker_serve(const struct host *host)
{
    struct loop loop = {.worker = {.host = host, .max_message = DEFAULT_MAX_MESSAGE}};

    /* This reserves only address space, so entries that are never used cost nothing, and none ever
     * moves. */
    loop.envs = mmap(NULL, MAX_ENVS_PER_WORKER * sizeof *loop.envs, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    pthread_atfork(NULL, NULL, detach_fork);
    if (!inheritance.keeps_generators)
        seed_c_library();
    /* Without SCHED_BATCH, the first worker to be woken would push the farm off its core before the
     * farm has woken the rest. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    if (loop.envs == MAP_FAILED || !serve(&loop))
        return 1;
    for (size_t i = 0; i < loop.env_count; i++)
        hosted_env_close(&loop.worker, select_env(&loop, i));

    running_loop = NULL;
    direct_close(&loop.direct);
    stream_free(&loop.channel);
    worker_context_free(&loop.worker);
    return 0;
}
