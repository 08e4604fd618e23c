#include "worker/hosted_env.h"

#include <unistd.h>

#include "common/base/process.h"
#include "common/msgpack/writer.h"
#include "common/protocol/shard.h"
#include "common/protocol/transition.h"
#include "worker/fingerprint.h"
#include "worker/inherited.h"
#include "worker/restore.h"
#include "worker/worker.h"

/* How an episode begins. */
struct beginning {
    struct span seed;
    struct span options;
    struct span finished; /* With "same_step": the transition that ended the one before. */
    uint64_t omitted;     /* An enum reset_omitted. */
};

#define refuse(worker, ...) farm_fail(&(worker)->failure.error, FARM_EINVAL, __VA_ARGS__)

/* It is global because an env's own code can ask for its slot or ports at any time. */
static struct hosted_env *running_env;

struct hosted_env *hosted_env_select(struct hosted_env *env)
{
    struct hosted_env *before = running_env;

    running_env = env;
    return before;
}

bool worker_slot(size_t *slot)
{
    if (running_env)
        *slot = running_env->slot;
    return running_env != NULL;
}

bool worker_is_alone(void)
{
    return running_env && running_env->alone;
}

enum farm_status worker_ports(uint16_t *first, struct farm_error *err)
{
    if (!running_env)
        return farm_fail(err, FARM_EINVAL, "only an env that runs on a farm is given ports");
    enum farm_status status = ports_claim(&running_env->ports, running_env->slot, err);
    *first = running_env->ports.first;
    return status;
}

void worker_context_free(struct worker_context *worker)
{
    buffer_free(&worker->failure.details);
    buffer_free(&worker->start);
    buffer_free(&worker->checkpoint);
    buffer_free(&worker->mailbox_offer);
}

void worker_mark(struct worker_context *worker, enum op op)
{
    atomic_store_explicit(&worker->progress->since, clock_coarse(), memory_order_relaxed);
    atomic_store_explicit(&worker->progress->op, op, memory_order_release);
}

static mono_ms marked_at(const struct worker_context *worker)
{
    return atomic_load_explicit(&worker->progress->since, memory_order_relaxed);
}

void hosted_env_close(struct worker_context *worker, struct hosted_env *env)
{
    if (env->occupied) {
        worker_mark(worker, OP_CLOSE);
        env->host->close(env->instance);
    }
    ports_give_back(&env->ports);
    buffer_free(&env->description);
    buffer_free(&env->finished);
    buffer_free(&env->warning);
    space_free(env->action_space);
    *env = (struct hosted_env){0};
}

static void read_options(struct worker_context *worker, struct hosted_env *env, struct span order)
{
    struct span options = wire_at(order, MAKE_OPTIONS);

    env->slot = wire_uint(wire_at(order, MAKE_SLOT), 0);
    env->recycle_episodes = wire_uint(wire_at(order, MAKE_RECYCLE_EPISODES), 0);
    env->recycle_steps = wire_uint(wire_at(order, MAKE_RECYCLE_STEPS), 0);
    env->recycle_memory = wire_uint(wire_at(order, MAKE_RECYCLE_MEMORY), 0);
    env->checks_actions = wire_is_nil(wire_get(options, "check_actions"));
    env->sends_starts = wire_is_true(wire_get(options, "start_records"));
    if (!autoreset_from_name(wire_text(wire_get(options, "autoreset")), &env->autoreset))
        env->autoreset = AUTORESET_DISABLED;
    env->alone = wire_is_true(wire_at(order, MAKE_ALONE));
    worker->max_message = wire_uint(wire_at(order, MAKE_MAX_MESSAGE), DEFAULT_MAX_MESSAGE);
}

static enum farm_status make(struct worker_context *worker, struct hosted_env *env,
                             struct span argument, struct buffer *out)
{
    const struct host *host = worker->host;
    struct span options = wire_at(argument, MAKE_OPTIONS);
    struct span shard = wire_get(options, "vector_env");

    if (env->occupied) { /* This worker is a clone, which has all but its slot from its parent. */
        env->slot = wire_uint(wire_at(argument, MAKE_SLOT), 0);
        pack_nil(out);
        return FARM_OK;
    }
    read_options(worker, env, argument);
    struct host_request order = {.slot = env->slot,
                                 .kwargs = wire_get(options, "env_kwargs"),
                                 .fault_on = wire_get(options, "fault_on"),
                                 .code = wire_text(wire_at(argument, MAKE_CODE)),
                                 .shard = wire_is_true(shard) || wire_uint(shard, 0),
                                 .rows = wire_uint(shard, 0)};
    if (order.shard && host->for_shards)
        host = host->for_shards;
    env->host = host;
    if (order.shard) /* No host can hand a vector env's state to a successor. */
        env->recycle_episodes = env->recycle_steps = env->recycle_memory = 0;
    enum farm_status status =
        host->make(host->context, &order, &env->instance, &env->description, &worker->failure);
    env->occupied = status == FARM_OK;

    struct span description = buffer_span(&env->description);
    if (status == FARM_OK)
        status = shard_parse_space(description, "action_space", &env->action_space,
                                   &worker->failure.error);
    if (status != FARM_OK) {
        hosted_env_close(worker, env);
        return status == FARM_EFAULT ? status : FARM_EBUILD;
    }
    env->sends_tallies = env->sends_starts && wire_get(description, "episode_key").size;
    if (host->checkpoint && wire_is_true(wire_get(description, "saves_mid_episode")))
        env->checkpoint_steps = wire_uint(wire_get(options, "checkpoint_steps"), 0);
    pack_nil(out);
    return FARM_OK;
}

static bool reached(uint64_t count, uint64_t limit)
{
    return limit && count >= limit;
}

/* An env that has not stepped here stays, so that no limit can make a loop of replacements. */
static bool must_leave(struct worker_context *worker, const struct hosted_env *env)
{
    if (worker->departing)
        return true;
    if (!env->steps || worker->replaying)
        return false;
    /* Below the guardian are this worker and every server that its envs have started. */
    worker->retiring = worker->retiring || reached(env->episodes, env->recycle_episodes) ||
                       reached(env->steps, env->recycle_steps) ||
                       (env->recycle_memory && process_descendant_memory(getppid()) >=
                                                   env->recycle_memory + inheritance.memory);
    return worker->retiring;
}

static int hand_over(struct worker_context *worker, struct hosted_env *env,
                     const struct beginning *beginning, struct buffer *out)
{
    if (worker->departing) {
        pack_map(out, 1);
        pack_text(out, "handover");
    }
    snapshot_pack_handover(out, &(struct snapshot){.state = buffer_span(&worker->start),
                                                   .seed = beginning->seed,
                                                   .options = beginning->options,
                                                   .omitted = beginning->omitted,
                                                   .last = beginning->finished,
                                                   .ended = env->ended});
    if (worker->departing)
        return FARM_OK;
    if (!env->alone) /* Its successor may be running already, and must find it closed. */
        hosted_env_close(worker, env);
    return STATUS_HANDOVER;
}

/* Ends the transition at `mark`, which has its five values, with a map: the host's extras, and then
 * `more` pairs, which the caller appends. */
static void open_extras(const struct hosted_env *env, size_t more, struct buffer *out, size_t mark)
{
    struct span own = env->host->extras ? env->host->extras(env->instance) : (struct span){0};
    struct reader pairs = reader_of(own);
    size_t count = own.size ? read_map(&pairs) : 0;

    if (count + more == 0 || out->failed)
        return;
    out->data[mark]++; /* So short an array has its length in its one byte of header. */
    pack_map(out, count + more);
    if (count)
        buffer_append(out, pairs.at, (size_t)(pairs.end - pairs.at));
}

/* Rewrites the reset's transition, which starts at `mark`, with what else its holder is owed. */
static enum farm_status add_extras(struct worker_context *worker, struct span start,
                                   struct span finished, struct buffer *out, size_t mark)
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
        reset.reward_type = last.reward_type;
        reset.reward_array = last.reward_array;
        reset.terminated = last.terminated;
        reset.truncated = last.truncated;
        reset.rewards = last.rewards;
        reset.terminations = last.terminations;
        reset.truncations = last.truncations;
        reset.final_observation = last.observation;
        reset.final_info = last.info;
        reset.timing = last.timing;
    }
    out->size = mark;
    transition_pack(out, &reset);
    buffer_free(&plain);
    return sound ? FARM_OK : refuse(worker, "the env's result is malformed, or too large to hold");
}

static enum farm_status reset_env(struct worker_context *worker, const struct hosted_env *env,
                                  const struct beginning *beginning, struct buffer *out)
{
    struct span seed = beginning->seed, options = beginning->options;

    if (beginning->omitted >= OMIT_OPTIONS && wire_is_nil(options))
        options = (struct span){0};
    if (beginning->omitted >= OMIT_BOTH && wire_is_nil(seed))
        seed = (struct span){0};
    return env->host->reset(env->instance, seed, options, out, &worker->failure);
}

static int begin_episode(struct worker_context *worker, struct hosted_env *env,
                         const struct beginning *beginning, struct buffer *out)
{
    enum farm_status status = FARM_OK;
    size_t mark = out->size;

    worker_mark(worker, OP_RESET);
    env->episodes += env->in_episode;
    env->in_episode = false;
    bool leaving = must_leave(worker, env);
    buffer_clear(&worker->start);
    if (leaving && env->host->hand_over)
        status = env->host->hand_over(env->instance, &worker->start, &worker->failure);
    else if (leaving || env->sends_starts)
        status = env->host->save(env->instance, &worker->start, &worker->failure);
    if (status != FARM_OK)
        return (int)status;
    if (leaving)
        return hand_over(worker, env, beginning, out);

    pack_array(out, TRANSITION_FIELDS);
    status = reset_env(worker, env, beginning, out);
    if (status != FARM_OK)
        return (int)status;
    if (env->was_restored)
        restore_take_warning(env);
    open_extras(env, env->warning.size > 0, out, mark);
    if (env->warning.size)
        pack_field_raw(out, "warning", buffer_span(&env->warning));
    env->ended = false;
    env->unsaved_steps = 0;
    if (env->sends_starts || !wire_is_nil(beginning->finished))
        status = add_extras(worker, buffer_span(&worker->start), beginning->finished, out, mark);
    buffer_free(&env->finished);
    return (int)status;
}

static int autoreset(struct worker_context *worker, struct hosted_env *env, struct buffer *out)
{
    struct span nil = wire_or_nil((struct span){0});
    struct beginning beginning = {nil, nil, buffer_span(&env->finished), OMIT_BOTH};

    return begin_episode(worker, env, &beginning, out);
}

static int reset(struct worker_context *worker, struct hosted_env *env, struct span argument,
                 struct buffer *out)
{
    struct beginning beginning = {.seed = wire_or_nil(wire_at(argument, 0)),
                                  .options = wire_or_nil(wire_at(argument, 1)),
                                  .omitted = wire_is_nil(argument)
                                                 ? OMIT_BOTH
                                                 : wire_uint(wire_at(argument, 2), OMIT_NOTHING)};

    if (!wire_is_nil(argument) && wire_type_of(argument) != WIRE_ARRAY)
        return refuse(worker, "a reset takes [seed, options]");
    return begin_episode(worker, env, &beginning, out);
}

/* An env that fails to save goes on without: its holder then has more to replay. */
static bool take_checkpoint(struct worker_context *worker, struct hosted_env *env)
{
    if (!reached(env->unsaved_steps++, env->checkpoint_steps) || env->ended || worker->replaying)
        return false;
    env->unsaved_steps = 1;
    buffer_clear(&worker->checkpoint);
    bool saved =
        env->host->checkpoint(env->instance, &worker->checkpoint, &worker->failure) == FARM_OK;
    buffer_clear(&worker->failure.details);
    return saved && !worker->checkpoint.failed;
}

static enum farm_status step_env(struct worker_context *worker, struct hosted_env *env,
                                 struct span action, struct buffer *out, bool *ended)
{
    bool checkpointed = take_checkpoint(worker, env);
    bool sends_length = env->sends_tallies && env->host->length;
    size_t mark = out->size;
    bool sends_timing = step_timer_has_report(&env->timer, marked_at(worker));
    size_t extras = (size_t)checkpointed + env->sends_tallies + sends_length + sends_timing;

    pack_array(out, TRANSITION_FIELDS);
    enum farm_status status = env->host->step(env->instance, action, out, ended, &worker->failure);
    env->ended |= *ended; /* Even if its result then could not travel. */
    if (status != FARM_OK)
        return status;
    env->steps++;
    env->in_episode = true;
    open_extras(env, extras, out, mark);
    if (env->sends_tallies)
        pack_field_real(out, "tally", env->host->tally(env->instance));
    if (sends_length)
        pack_field_real(out, "length", env->host->length(env->instance));
    if (sends_timing)
        step_timer_report(&env->timer, marked_at(worker), out);
    if (checkpointed)
        pack_field_raw(out, "checkpoint", buffer_span(&worker->checkpoint));
    return FARM_OK;
}

static int step(struct worker_context *worker, struct hosted_env *env, struct span action,
                struct buffer *out, bool *ended)
{
    size_t mark = out->size;
    enum farm_status status = env->checks_actions
                                  ? space_check(env->action_space, action, &worker->failure.error)
                                  : FARM_OK;

    if (status != FARM_OK) {
        error_prefix(&worker->failure.error, "the action was refused");
        return (int)status;
    }
    if (env->ended && env->autoreset != AUTORESET_DISABLED)
        return autoreset(worker, env, out);

    status = step_env(worker, env, action, out, ended);
    if (status != FARM_OK)
        return (int)status;
    if (!*ended || env->autoreset != AUTORESET_SAME_STEP || out->failed)
        return FARM_OK;

    buffer_assign(&env->finished, (struct span){out->data + mark, out->size - mark});
    out->size = mark;
    return autoreset(worker, env, out);
}

/* An autoreset is timed with its step, since the trainer waits for both. The first is left out:
 * it finds out, once, what the env's state consists of, and would pass for a straggler. */
static int timed_step(struct worker_context *worker, struct hosted_env *env, struct span action,
                      struct buffer *out, bool *ended)
{
    if (!env->sends_starts || worker->replaying || !step_timer_count(&env->timer))
        return step(worker, env, action, out, ended);
    uint64_t episodes = env->episodes;
    step_timer_start(&env->timer);
    int status = step(worker, env, action, out, ended);
    if (status == FARM_OK && (episodes || !env->episodes))
        step_timer_stop(&env->timer, marked_at(worker));
    return status;
}

/* Finishes the item that another env began, and handed over at its reset. */
static int resume(struct worker_context *worker, struct hosted_env *env, struct span handover,
                  struct buffer *out, bool *ended)
{
    struct snapshot snapshot = snapshot_read_handover(handover);
    struct beginning beginning = {wire_or_nil(snapshot.seed), wire_or_nil(snapshot.options),
                                  snapshot.last, snapshot.omitted};
    struct digests digests;

    if (restore_apply(worker, env, &snapshot, &digests) != FARM_OK) {
        error_prefix(&worker->failure.error, "the new env could not take over the old one's state");
        return FARM_EFAULT;
    }
    /* Should the reset raise, the next step tries it again, as on the old env. */
    env->ended = snapshot.ended;
    *ended = !wire_is_nil(beginning.finished);
    if (*ended)
        buffer_assign(&env->finished, beginning.finished);
    return begin_episode(worker, env, &beginning, out);
}

static enum farm_status restore(struct worker_context *worker, struct hosted_env *env,
                                struct span argument, struct buffer *out)
{
    struct snapshot snapshot = snapshot_read_restore(argument);
    struct digests digests;
    enum farm_status status = restore_apply(worker, env, &snapshot, &digests);

    if (snapshot.replays)
        snapshot_pack_answer(out, &snapshot, digests, buffer_span(&env->warning));
    else
        pack_nil(out);
    return status;
}

/* The argument is [operation, its argument]. */
static int depart(struct worker_context *worker, struct hosted_env *env, struct span argument,
                  struct buffer *out, bool *ended)
{
    enum op op;

    if (!op_from_name(wire_text(wire_at(argument, 0)), &op) || (op != OP_STEP && op != OP_RESET))
        return refuse(worker, "depart takes a step or a reset, and its argument");
    worker->departing = true;
    int status = hosted_env_run(worker, env, op, wire_or_nil(wire_at(argument, 1)), out, ended);
    worker->departing = false;
    return status;
}

/* The host's description, and whether the env is recycled, which the operator too may have set. */
static void describe(const struct worker_context *worker, const struct hosted_env *env,
                     struct buffer *out)
{
    struct reader pairs = reader_of(buffer_span(&env->description));

    pack_map(out, read_map(&pairs) + (worker->mailbox_offer.size ? 4 : 2));
    buffer_append(out, pairs.at, (size_t)(pairs.end - pairs.at));
    pack_field_text(out, "fingerprint", code_fingerprint());
    pack_field_bool(out, "recycled",
                    env->recycle_episodes || env->recycle_steps || env->recycle_memory);
    if (!worker->mailbox_offer.size)
        return;
    pack_field_raw(out, "mailbox", buffer_span(&worker->mailbox_offer));
    pack_field_uint(out, "mailbox_slot", worker->progress->env_index);
}

int hosted_env_run(struct worker_context *worker, struct hosted_env *env, enum op op,
                   struct span argument, struct buffer *out, bool *ended)
{
    *ended = false;
    worker_mark(worker, op);
    if (!env->occupied && op != OP_MAKE && op != OP_CLOSE)
        return refuse(worker, "the env was not built");

    switch (op) {
    case OP_STEP:
        return timed_step(worker, env, argument, out, ended);
    case OP_RESET:
        return reset(worker, env, argument, out);
    case OP_CALL:
        return (int)env->host->call(env->instance, argument, out, &worker->failure);
    case OP_INSPECT:
        describe(worker, env, out);
        break;
    case OP_RESTORE:
        return (int)restore(worker, env, argument, out);
    case OP_DEPART:
        return depart(worker, env, argument, out, ended);
    case OP_MAKE:
        return (int)make(worker, env, argument, out);
    case OP_RESUME:
        return resume(worker, env, argument, out, ended);
    case OP_FORK: /* The loop does the rest. */
        pack_nil(out);
        break;
    case OP_CLOSE:
        hosted_env_close(worker, env);
        pack_nil(out);
        break;
    }
    return FARM_OK;
}
