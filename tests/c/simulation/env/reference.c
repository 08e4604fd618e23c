/* Plays each operation once on a game that no fault touches, and compares the env with it. */
#include "tests/c/simulation/env/world.h"

/* The most that a record may take for an operation, beside its argument. */
#define OPERATION_OVERHEAD 16
#define PACKED_SIZE(type) (sizeof(type) + 2)

static struct reference *const reference = &world.reference;
static const struct env *const env = &world.main.env;
static const struct transition *const given = &world.main.env.episode.transition;
static const struct item *const last_item = &world.main.item;

/* An env may begin a move as soon as it has been replayed, and the target then holds its lease. */
static const struct hosted_env *hosted_env(void)
{
    const struct lease *lease = world.swapped ? world.standby.lease : world.main.lease;

    PROMISE(lease, "an env keeps its lease unless it has had a fault");
    return &lease->hosted;
}

static const struct game *instance(void)
{
    return hosted_env()->instance;
}

/* ---- The undisturbed env ---- */

/* No document says which stream a new instance has, only that it is another, and repeatable. */
static void learn_generator(void)
{
    if (!reference->generator_known)
        reference->game.lasting.generator = instance()->lasting.generator;
}

static struct result observe(void)
{
    return (struct result){.observation = game_observation(&reference->game),
                           .steps = reference->game.steps};
}

/* A reset is left undone if it was handed over, and no instance was then asked to make it. */
static bool is_reset_undone(void)
{
    return last_item->handed_over || (last_item->op == OP_RESUME && !last_item->ran);
}

static enum farm_status play_reset(struct input input, struct result *result)
{
    struct lasting start = reference->game.lasting;

    if (is_reset_undone())
        return FARM_OK;
    input = with_forced_flaw(input);
    enum farm_status status = game_reset(&reference->game, &input);
    if (status != FARM_OK)
        return status;
    if (!input.seeded)
        learn_generator();
    *result = observe();
    result->begins = true;
    reference->ended = reference->last_step.terminated = false;
    if (env->status == FARM_OK)
        reference->kept = start;
    return FARM_OK;
}

static enum farm_status play_autoreset(struct result *result)
{
    struct result last = reference->last_step;
    enum farm_status status = play_reset((struct input){.op = OP_RESET}, result);

    if (last.terminated) {
        result->reward = last.reward;
        result->terminated = result->has_final = true;
        result->final_observation = last.observation;
    }
    return status;
}

static enum farm_status play_step(struct result *result)
{
    enum autoreset autoreset = world.settings.policy.autoreset;
    struct input input = with_forced_flaw(world.input);
    bool ended;

    if (reference->replaced || (reference->ended && autoreset != AUTORESET_DISABLED))
        return play_autoreset(result);
    learn_generator();
    enum farm_status status = game_step(&reference->game, &input, &ended);
    reference->ended |= ended;
    *result = observe();
    result->reward = game_reward(&input);
    result->terminated = ended;
    if (status != FARM_OK || !ended || autoreset != AUTORESET_SAME_STEP)
        return status;
    reference->last_step = *result;
    return play_autoreset(result);
}

static enum farm_status play_call(void)
{
    struct input input = with_forced_flaw(world.input);
    enum farm_status status = game_call(&reference->game, &input);

    PROMISE(reference->primed || !reference->replaced, "a replacement is reset before a call");
    if (env->status == FARM_OK && input.effect == CALL_SETS)
        reference->kept.attributes[input.attribute] = input.value;
    return status;
}

static enum farm_status play_operation(struct result *result)
{
    if (world.input.op == OP_CALL)
        return play_call();
    if (world.input.op == OP_STEP)
        return play_step(result);
    /* The handover of the trainer's own reset does not carry the step before it. */
    reference->last_step.terminated &= !last_item->recycled;
    return play_reset(world.input, result);
}

void reference_replace(uint64_t cause)
{
    if (reference->begun && !reference->over && !reference->cut_by)
        reference->cut_by = cause;
    reference->game = (struct game){.lasting = reference->kept};
    reference->ended = reference->last_step.terminated = false;
    reference->generator_known = reference->primed = false;
    reference->unrepeatable = reference->incomplete = false;
    reference->replaced = true;
}

void reference_prime(const struct item *item)
{
    struct input input = with_forced_flaw((struct input){.op = OP_RESET});

    PROMISE(reference->replaced && !reference->primed,
            "only a replacement makes a reset that nobody sees, and only once");
    if (item->ran)
        (void)game_reset(&reference->game, &input);
    reference->primed = item->status == FARM_OK;
}

/* ---- Comparing ---- */

void reference_check_instance(const char *promise)
{
    bool autoresets = world.settings.policy.autoreset != AUTORESET_DISABLED;

    learn_generator();
    PROMISE(instance()->steps <= reference->game.steps, "no step runs twice");
    PROMISE(memcmp(instance(), &reference->game, sizeof reference->game) == 0, promise);
    PROMISE(!autoresets || hosted_env()->ended == reference->ended, promise);
}

static bool shows(struct span packed, uint64_t observation)
{
    return span_equal(wire_text(packed),
                      (struct span){(const uint8_t *)&observation, sizeof observation});
}

static void check_transition(const struct result *result)
{
    const char *promise = "the trainer is given the reference's results";

    PROMISE(!given->fault.size && !given->truncated, "no fault is announced twice, or made up");
    PROMISE(shows(given->observation, result->observation), promise);
    PROMISE(given->reward == (double)result->reward, promise);
    PROMISE(given->terminated == result->terminated, promise);
    PROMISE(wire_uint(wire_get(given->info, "steps"), UINT64_MAX) == result->steps, promise);
    PROMISE(result->has_final ? shows(given->final_observation, result->final_observation)
                              : !given->final_observation.size,
            promise);
}

static void check_cause(struct span info)
{
    char cause[512];

    span_copy_text(wire_text(wire_get(info, "fault")), cause, sizeof cause);
    if (reference->cut_by == MADE_ROOM) {
        PROMISE(strstr(cause, "made room"), "a truncation names the first cause");
        return;
    }
    PROMISE(strstr(cause, farm_name(reference->cut_by)), "a truncation names the first cause");
    PROMISE((world.settings.policy.on_fault == ON_FAULT_REPLAY) ==
                (strstr(cause, "not replayed") == cause),
            "a fallback says that it was not replayed");
}

static void check_statistics(struct span info)
{
    struct span statistics = wire_get(info, STATISTICS_KEY);

    PROMISE(world.settings.statistics
                ? wire_real(wire_get(statistics, "r"), -1) == (double)reference->score &&
                      wire_uint(wire_get(statistics, "l"), UINT64_MAX) == reference->length
                : !statistics.size,
            "a truncation has the statistics of the episode as it was seen");
}

/* `next` is the replacement's first result, if the same step gives that. */
static void check_truncation(const struct result *next)
{
    struct span info = next ? given->final_info : given->info;

    PROMISE(given->fault.size && given->truncated && !given->terminated && given->reward == 0,
            "a cut episode is announced before another begins");
    PROMISE(shows(next ? given->final_observation : given->observation, reference->observation),
            "a truncation has the last observation");
    PROMISE(!next || shows(given->observation, next->observation),
            "the episode after a fault is the replacement's");
    coverage_note(reference->cut_by ? SAW_truncation : SAW_repeated_truncation);
    if (reference->cut_by) {
        check_cause(info);
        check_statistics(info);
    }
    reference->cut_by = 0;
    reference->over = true;
}

/* ---- What the trainer has seen ---- */

static void start_record(size_t state_size)
{
    reference->record_size = state_size;
    reference->unrepeatable = reference->incomplete = false;
}

static void note_transition(const struct result *result)
{
    bool has_own_seed = world.input.op == OP_RESET && world.input.seeded;
    uint64_t generator = reference->game.lasting.generator;

    PROMISE(!reference->replaced || has_own_seed || generator != reference->generator,
            "the episode that failed is not played again");
    if (world.input.op == OP_STEP && !reference->replaced && !reference->over)
        world.limits.replacements = 0;
    if (result->begins)
        start_record(PACKED_SIZE(struct lasting));
    else if (given->checkpoint.size)
        start_record(PACKED_SIZE(struct game));
    reference->length = result->begins ? 0 : reference->length + 1;
    if (world.settings.counts_length)
        reference->length = result->steps;
    reference->action = world.input.value;
    reference->observation = result->observation;
    reference->generator = generator;
    reference->score = reference->game.score;
    reference->over = result->terminated && !result->has_final;
    reference->begun = reference->generator_known = true;
    reference->replaced = reference->broken = false;
    reference->cut_by = 0;
}

static void check_success(const struct result *result)
{
    if (world.input.op == OP_CALL) {
        PROMISE(wire_uint(buffer_span(&env->value), 0) == game_answer(&reference->game),
                "a call gives the reference's answer");
        return;
    }
    if (world.input.op == OP_STEP && reference->cut_by)
        check_truncation(result);
    else
        check_transition(result);
    note_transition(result);
}

/* Before the first episode there is no saved generator, so even a reset may go otherwise. */
static void note_failure(enum farm_status own_status)
{
    bool result_was_lost = own_status == FARM_OK;

    reference->unrepeatable |= (!result_was_lost && last_item->struck) ||
                               (world.input.op == OP_RESET && !reference->begun);
    reference->incomplete |= is_reset_undone() || (result_was_lost && last_item->op == OP_DEPART);
}

static void check_played_operation(void)
{
    struct result result = {0};
    enum farm_status status = play_operation(&result);

    PROMISE(env->status == (status == FARM_OK ? last_item->status : status),
            "an operation fails as it does on the reference");
    if (env->status == FARM_OK)
        check_success(&result);
    else
        note_failure(status);
    reference->record_size += env->operation.argument.size + OPERATION_OVERHEAD;
}

static bool is_answered_by_truncation_alone(void)
{
    enum autoreset autoreset = world.settings.policy.autoreset;

    return world.input.op == OP_STEP && reference->replaced &&
           (autoreset == AUTORESET_DISABLED ||
            (autoreset == AUTORESET_NEXT_STEP && reference->cut_by));
}

/* Whether the operation that failed has run, at least in part, on an instance that lives on. */
static bool has_failed_on_instance(void)
{
    return item_is_operation(last_item) && !ends_lease(last_item->status) &&
           (last_item->ran || last_item->op == OP_RESUME);
}

static void add_to_stream(void)
{
    world.stream = mix(world.stream, env->status);
    if (env->status == FARM_OK)
        world.stream =
            span_hash(world.input.op == OP_CALL ? buffer_span(&env->value) : given->observation,
                      world.stream);
}

void reference_check_operation(void)
{
    bool was_replaced = reference->replaced;
    bool is_built = world.main.lease && (last_item->op != OP_INSPECT || !last_item->status);

    if (env->status == FARM_OK && is_answered_by_truncation_alone())
        check_truncation(NULL);
    else if (env->status == FARM_OK || has_failed_on_instance())
        check_played_operation();
    if (is_built)
        reference_check_instance(was_replaced
                                     ? "a replacement has the lasting state and the attributes"
                                     : "the instance equals the reference");
    add_to_stream();
}
