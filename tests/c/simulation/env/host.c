/* The game as a host of the worker, which misbehaves as the running item's trouble says. */
#include "common/base/random.h"
#include "common/msgpack/writer.h"
#include "tests/c/simulation/env/world.h"

static bool strikes(enum trouble trouble)
{
    bool is_due = world.item->trouble == trouble;

    world.item->struck |= is_due;
    return is_due;
}

struct input with_forced_flaw(struct input input)
{
    bool sets = input.op == OP_CALL && input.effect == CALL_SETS;

    if (!input.flaw && !sets)
        input.flaw = world.forced[input.op];
    return input;
}

static struct input misbehave(struct input input)
{
    struct input forced = with_forced_flaw(input);

    world.item->struck |= forced.flaw != input.flaw;
    return forced;
}

static enum farm_status describe_failure(enum farm_status status, struct host_failure *failure)
{
    return status == FARM_OK ? status : farm_fail(&failure->error, status, "the game has failed");
}

static enum farm_status make_game(void *context, const struct host_request *request, void **env,
                                  struct buffer *out, struct host_failure *failure)
{
    struct game *game = must_allocate(1, sizeof *game);
    size_t mark = pack_map_open(out);

    (void)context;
    (void)request;
    (void)failure;
    game->lasting.generator = random_next(&world.entropy);
    *env = game;
    pack_text(out, "action_space");
    pack_map(out, 4);
    pack_field_text(out, "type", "discrete");
    pack_field_text(out, "dtype", "int64");
    pack_field_uint(out, "n", INT64_MAX);
    pack_field_uint(out, "start", 0);
    pack_field_bool(out, "saves_mid_episode", true);
    if (world.settings.statistics)
        pack_field_text(out, "episode_key", STATISTICS_KEY);
    pack_map_close(out, mark);
    return FARM_OK;
}

/* The observation has a fixed size, so that no size depends on a generator. */
static void pack_result(const struct game *game, uint64_t reward, bool ended, struct buffer *out)
{
    uint64_t observation = game_observation(game);

    pack_bin(out, &observation, sizeof observation);
    pack_real(out, (double)reward);
    pack_bool(out, ended);
    pack_bool(out, false);
    pack_map(out, 1);
    pack_field_uint(out, "steps", game->steps);
}

static enum farm_status reset_game(void *env, struct span seed, struct span options,
                                   struct buffer *out, struct host_failure *failure)
{
    struct input input = misbehave(input_of_reset(seed, options));
    enum farm_status status = game_reset(env, &input);

    pack_result(env, 0, false, out);
    return describe_failure(status, failure);
}

/* A replay is spoilt only in a step that the trainer has seen, as no other can be verified. */
static enum farm_status step_game(void *env, struct span action, struct buffer *out, bool *ended,
                                  struct host_failure *failure)
{
    struct game *game = env;
    struct input input = misbehave(input_of_step(action));
    enum farm_status status = game_step(game, &input, ended);
    uint64_t reward = game_reward(&input);
    const struct reference *seen =
        world.input.op == OP_RESTORE ? &world.saved.reference : &world.reference;

    if (input.value == seen->action && strikes(TROUBLE_NOT_DETERMINISTIC))
        (*(chance(50) ? &game->position : &reward))++;
    pack_result(game, reward, *ended, out);
    return describe_failure(status, failure);
}

static double game_tally(void *env)
{
    return (double)((struct game *)env)->score;
}

static double game_length(void *env)
{
    return (double)((struct game *)env)->steps;
}

static enum farm_status call_game(void *env, struct span request, struct buffer *out,
                                  struct host_failure *failure)
{
    struct input input = misbehave(input_of_call(request));

    if (input.effect == CALL_SETS && !input.flaw && strikes(TROUBLE_REFUSES_SETTER))
        return describe_failure(FARM_EENV, failure);
    enum farm_status status = game_call(env, &input);
    pack_uint(out, game_answer(env));
    return describe_failure(status, failure);
}

static enum farm_status save_game(void *env, struct buffer *out, struct host_failure *failure)
{
    (void)failure;
    pack_bin(out, env, sizeof(struct lasting));
    return FARM_OK;
}

static enum farm_status checkpoint_game(void *env, struct buffer *out, struct host_failure *failure)
{
    (void)failure;
    pack_bin(out, env, sizeof(struct game));
    return FARM_OK;
}

/* A state that is refused has been loaded in part. */
static enum farm_status load(struct game *game, struct span state, size_t size,
                             struct host_failure *failure)
{
    struct span bytes = wire_text(state);
    bool refuses = strikes(TROUBLE_REFUSES_STATE);

    PROMISE(bytes.size == size, "a state comes back to the function that takes its kind");
    memcpy(game, bytes.data, refuses ? size / 2 : size);
    return describe_failure(refuses ? FARM_EENV : FARM_OK, failure);
}

static enum farm_status restore_game(void *env, struct span state, bool diverge,
                                     struct host_failure *failure)
{
    struct game *game = env;
    enum farm_status status = load(game, state, sizeof game->lasting, failure);

    if (diverge)
        game->lasting.generator = mix(game->lasting.generator, 1);
    return status;
}

static enum farm_status return_to(void *env, struct span checkpoint, struct host_failure *failure)
{
    return load(env, checkpoint, sizeof(struct game), failure);
}

const struct host *game_host(void)
{
    static struct host host = {.make = make_game,
                               .reset = reset_game,
                               .step = step_game,
                               .tally = game_tally,
                               .call = call_game,
                               .save = save_game,
                               .restore = restore_game,
                               .checkpoint = checkpoint_game,
                               .return_to = return_to,
                               .close = free};

    host.length = world.settings.counts_length ? game_length : NULL;
    return &host;
}
