#include "worker/hosted_env.h"

#include <unistd.h>

#include "common/base/process.h"
#include "common/msgpack/writer.h"
#include "common/protocol/transition.h"
#include "worker/process/fingerprint.h"
#include "worker/restore.h"

/* The fields of a handover's payload. */
enum {
    HANDOVER_STATE,
    HANDOVER_SEED,
    HANDOVER_OPTIONS,
    HANDOVER_FINISHED,
    HANDOVER_ENDED,
    HANDOVER_FIELD_COUNT
};

/* How an episode begins. */
struct beginning {
    struct span seed;
    struct span options;
    struct span finished; /* With "same_step": the transition that ended the one before. */
};

#define refuse(bench, ...) farm_fail(&(bench)->failure.error, FARM_EINVAL, __VA_ARGS__)

void bench_mark(struct bench *bench, enum op op)
{
    atomic_store_explicit(&bench->progress->since, clock_coarse(), memory_order_relaxed);
    atomic_store_explicit(&bench->progress->op, op, memory_order_release);
}

void seat_close(struct bench *bench, struct seat *seat)
{
    if (seat->occupied) {
        bench_mark(bench, OP_CLOSE);
        bench->host->close(seat->env);
    }
    ports_give_back(&seat->ports);
    buffer_free(&seat->description);
    buffer_free(&seat->finished);
    space_free(seat->action_space);
    *seat = (struct seat){0};
}

static void read_order(struct bench *bench, struct seat *seat, struct span order)
{
    struct span options = wire_at(order, MAKE_OPTIONS);

    seat->slot = wire_uint(wire_at(order, MAKE_SLOT), 0);
    seat->recycle_episodes = wire_uint(wire_at(order, MAKE_RECYCLE_EPISODES), 0);
    seat->recycle_steps = wire_uint(wire_at(order, MAKE_RECYCLE_STEPS), 0);
    seat->recycle_memory = wire_uint(wire_at(order, MAKE_RECYCLE_MEMORY), 0);
    seat->sends_starts = wire_is_true(wire_get(options, "start_records"));
    if (!autoreset_from_name(wire_text(wire_get(options, "autoreset")), &seat->autoreset))
        seat->autoreset = AUTORESET_DISABLED;
    bench->alone = wire_is_true(wire_at(order, MAKE_ALONE));
    bench->max_message = wire_uint(wire_at(order, MAKE_MAX_MESSAGE), DEFAULT_MAX_MESSAGE);
}

static enum farm_status make(struct bench *bench, struct seat *seat, struct span argument,
                             struct buffer *out)
{
    const struct host *host = bench->host;
    struct span options = wire_at(argument, MAKE_OPTIONS);

    read_order(bench, seat, argument);
    struct host_order order = {.slot = seat->slot,
                               .kwargs = wire_get(options, "env_kwargs"),
                               .fault_on = wire_get(options, "fault_on"),
                               .code = wire_text(wire_at(argument, MAKE_CODE))};
    enum farm_status status =
        host->make(host->context, &order, &seat->env, &seat->description, &bench->failure);
    seat->occupied = status == FARM_OK;

    struct span description = buffer_span(&seat->description);
    if (status == FARM_OK)
        status = space_parse(wire_get(description, "action_space"), &seat->action_space,
                             &bench->failure.error);
    if (status != FARM_OK) {
        seat_close(bench, seat);
        return status == FARM_EFAULT ? status : FARM_EBUILD;
    }
    seat->sends_tallies = seat->sends_starts && wire_get(description, "episode_key").size;
    if (host->checkpoint && wire_is_true(wire_get(description, "saves_mid_episode")))
        seat->checkpoint_steps = wire_uint(wire_get(options, "checkpoint_steps"), 0);
    pack_nil(out);
    return FARM_OK;
}

static bool reached(uint64_t count, uint64_t limit)
{
    return limit && count >= limit;
}

/* An env that has not stepped here stays, so that no limit can make a loop of replacements. */
static bool must_leave(struct bench *bench, const struct seat *seat)
{
    if (bench->departing)
        return true;
    if (!seat->steps || bench->replaying)
        return false;
    /* Below the guardian are this worker and every server that its envs have started. */
    bench->retiring =
        bench->retiring || reached(seat->episodes, seat->recycle_episodes) ||
        reached(seat->steps, seat->recycle_steps) ||
        (seat->recycle_memory && process_descendant_memory(getppid()) >= seat->recycle_memory);
    return bench->retiring;
}

static int hand_over(struct bench *bench, struct seat *seat, const struct beginning *beginning,
                     struct buffer *out)
{
    if (bench->departing) {
        pack_map(out, 1);
        pack_text(out, "handover");
    }
    pack_array(out, HANDOVER_FIELD_COUNT);
    pack_raw(out, buffer_span(&bench->start));
    pack_raw(out, beginning->seed);
    pack_raw(out, beginning->options);
    pack_raw(out, beginning->finished);
    pack_bool(out, seat->ended);
    if (bench->departing)
        return FARM_OK;
    if (!bench->alone) /* Its successor may be running already, and must find it closed. */
        seat_close(bench, seat);
    return STATUS_HANDOVER;
}

/* Rewrites the reset's transition, which starts at `mark`, with what else its holder is owed. */
static enum farm_status add_extras(struct bench *bench, struct span start, struct span finished,
                                   struct buffer *out, size_t mark)
{
    struct buffer plain = {0};
    struct transition reset;
    struct transition last;

    if (!out->failed)
        buffer_append(&plain, out->data + mark, out->size - mark);
    bool sound = transition_read(buffer_span(&plain), &reset);
    reset.start = start;
    if (!wire_is_nil(finished)) {
        sound &= transition_read(finished, &last);
        reset.reward = last.reward;
        reset.terminated = last.terminated;
        reset.truncated = last.truncated;
        reset.final_observation = last.observation;
        reset.final_info = last.info;
    }
    out->size = mark;
    transition_pack(out, &reset);
    buffer_free(&plain);
    return sound ? FARM_OK : refuse(bench, "the env's result is malformed, or too large to hold");
}

static int begin_episode(struct bench *bench, struct seat *seat, const struct beginning *beginning,
                         struct buffer *out)
{
    enum farm_status status = FARM_OK;
    size_t mark = out->size;

    bench_mark(bench, OP_RESET);
    seat->episodes += seat->in_episode;
    seat->in_episode = false;
    bool leaving = must_leave(bench, seat);
    buffer_clear(&bench->start);
    if (leaving || seat->sends_starts)
        status = bench->host->save(seat->env, &bench->start, &bench->failure);
    if (status != FARM_OK)
        return (int)status;
    if (leaving)
        return hand_over(bench, seat, beginning, out);

    pack_array(out, TRANSITION_FIELDS);
    status =
        bench->host->reset(seat->env, beginning->seed, beginning->options, out, &bench->failure);
    if (status != FARM_OK)
        return (int)status;
    seat->ended = false;
    seat->unsaved_steps = 0;
    if (seat->sends_starts || !wire_is_nil(beginning->finished))
        status = add_extras(bench, buffer_span(&bench->start), beginning->finished, out, mark);
    buffer_free(&seat->finished);
    return (int)status;
}

static struct span nil_if_absent(struct span value)
{
    static const uint8_t nil = 0xc0;
    return value.size ? value : (struct span){&nil, 1};
}

static int autoreset(struct bench *bench, struct seat *seat, struct buffer *out)
{
    struct span nil = nil_if_absent((struct span){0});
    return begin_episode(bench, seat, &(struct beginning){nil, nil, buffer_span(&seat->finished)},
                         out);
}

static int reset(struct bench *bench, struct seat *seat, struct span argument, struct buffer *out)
{
    struct beginning beginning = {.seed = nil_if_absent(wire_at(argument, 0)),
                                  .options = nil_if_absent(wire_at(argument, 1))};

    if (!wire_is_nil(argument) && wire_type_of(argument) != WIRE_ARRAY)
        return refuse(bench, "a reset takes [seed, options]");
    return begin_episode(bench, seat, &beginning, out);
}

/* An env that fails to save goes on without: its holder then has more to replay. */
static bool take_checkpoint(struct bench *bench, struct seat *seat)
{
    if (!reached(seat->unsaved_steps++, seat->checkpoint_steps) || seat->ended || bench->replaying)
        return false;
    seat->unsaved_steps = 1;
    buffer_clear(&bench->checkpoint);
    bool saved = bench->host->checkpoint(seat->env, &bench->checkpoint, &bench->failure) == FARM_OK;
    buffer_clear(&bench->failure.details);
    return saved && !bench->checkpoint.failed;
}

static enum farm_status step_env(struct bench *bench, struct seat *seat, struct span action,
                                 struct buffer *out, bool *ended)
{
    bool checkpointed = take_checkpoint(bench, seat);
    bool sends_length = seat->sends_tallies && bench->host->length;
    size_t extras = (size_t)checkpointed + seat->sends_tallies + sends_length;

    pack_array(out, TRANSITION_FIELDS + (extras > 0));
    enum farm_status status = bench->host->step(seat->env, action, out, ended, &bench->failure);
    seat->ended |= *ended; /* Even if its result then could not travel. */
    if (status != FARM_OK)
        return status;
    seat->steps++;
    seat->in_episode = true;
    if (extras)
        pack_map(out, extras);
    if (seat->sends_tallies)
        pack_field_real(out, "tally", bench->host->tally(seat->env));
    if (sends_length)
        pack_field_real(out, "length", bench->host->length(seat->env));
    if (checkpointed)
        pack_field_raw(out, "checkpoint", buffer_span(&bench->checkpoint));
    return FARM_OK;
}

static int step(struct bench *bench, struct seat *seat, struct span action, struct buffer *out,
                bool *ended)
{
    size_t mark = out->size;
    enum farm_status status = space_check(seat->action_space, action, &bench->failure.error);

    if (status != FARM_OK) {
        error_prefix(&bench->failure.error, "the action was refused");
        return (int)status;
    }
    if (seat->ended && seat->autoreset != AUTORESET_DISABLED)
        return autoreset(bench, seat, out);

    status = step_env(bench, seat, action, out, ended);
    if (status != FARM_OK)
        return (int)status;
    if (!*ended || seat->autoreset != AUTORESET_SAME_STEP || out->failed)
        return FARM_OK;

    buffer_assign(&seat->finished, (struct span){out->data + mark, out->size - mark});
    out->size = mark;
    return autoreset(bench, seat, out);
}

/* Finishes the item that another env began, and handed over at its reset. */
static int resume(struct bench *bench, struct seat *seat, struct span handover, struct buffer *out,
                  bool *ended)
{
    struct beginning beginning = {nil_if_absent(wire_at(handover, HANDOVER_SEED)),
                                  nil_if_absent(wire_at(handover, HANDOVER_OPTIONS)),
                                  wire_at(handover, HANDOVER_FINISHED)};
    struct span state = wire_at(handover, HANDOVER_STATE);

    if (bench->host->restore(seat->env, state, false, &bench->failure) != FARM_OK) {
        error_prefix(&bench->failure.error, "the new env could not take over the old one's state");
        return FARM_EFAULT;
    }
    /* Should the reset raise, the next step tries it again, as on the old env. */
    seat->ended = wire_is_true(wire_at(handover, HANDOVER_ENDED));
    *ended = !wire_is_nil(beginning.finished);
    if (*ended)
        buffer_assign(&seat->finished, beginning.finished);
    return begin_episode(bench, seat, &beginning, out);
}

/* The argument is [operation, its argument]. */
static int depart(struct bench *bench, struct seat *seat, struct span argument, struct buffer *out,
                  bool *ended)
{
    enum op op;

    if (!op_from_name(wire_text(wire_at(argument, 0)), &op) || (op != OP_STEP && op != OP_RESET))
        return refuse(bench, "depart takes a step or a reset, and its argument");
    bench->departing = true;
    int status = seat_run(bench, seat, op, nil_if_absent(wire_at(argument, 1)), out, ended);
    bench->departing = false;
    return status;
}

/* The host's description, and whether the env is recycled, which the operator too may have set. */
static void describe(const struct seat *seat, struct buffer *out)
{
    struct reader pairs = reader_of(buffer_span(&seat->description));

    pack_map(out, read_map(&pairs) + 2);
    buffer_append(out, pairs.at, (size_t)(pairs.end - pairs.at));
    pack_field_text(out, "fingerprint", code_fingerprint());
    pack_field_bool(out, "recycled",
                    seat->recycle_episodes || seat->recycle_steps || seat->recycle_memory);
}

int seat_run(struct bench *bench, struct seat *seat, enum op op, struct span argument,
             struct buffer *out, bool *ended)
{
    *ended = false;
    bench_mark(bench, op);
    if (!seat->occupied && op != OP_MAKE && op != OP_CLOSE)
        return refuse(bench, "the env was not built");

    switch (op) {
    case OP_STEP:
        return step(bench, seat, argument, out, ended);
    case OP_RESET:
        return reset(bench, seat, argument, out);
    case OP_CALL:
        return (int)bench->host->call(seat->env, argument, out, &bench->failure);
    case OP_INSPECT:
        describe(seat, out);
        break;
    case OP_RESTORE:
        return (int)restore_run(bench, seat, argument, out);
    case OP_DEPART:
        return depart(bench, seat, argument, out, ended);
    case OP_MAKE:
        return (int)make(bench, seat, argument, out);
    case OP_RESUME:
        return resume(bench, seat, argument, out, ended);
    case OP_CLOSE:
        seat_close(bench, seat);
        pack_nil(out);
        break;
    }
    return FARM_OK;
}
