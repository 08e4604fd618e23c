#include "tests/c/simulation/env/game.h"

#include "common/base/random.h"
#include "common/msgpack/writer.h"

static const char *const verbs[] = {
    [CALL_READS] = "get", [CALL_SETS] = "set", [CALL_RUNS] = "call"};
static const char *const attribute_names[ATTRIBUTES] = {"gravity", "wind"};

uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t state = random_next(&a) + b;
    return random_next(&state);
}

static enum farm_status status_of(enum flaw flaw)
{
    if (flaw == FLAW_NONE)
        return FARM_OK;
    return flaw == FLAW_CANNOT_TRAVEL ? FARM_EINVAL : FARM_EENV;
}

/* As in a plug-in, even a reset that raises at once ends the episode. */
enum farm_status game_reset(struct game *game, const struct input *input)
{
    *game = (struct game){.lasting = game->lasting};
    if (input->flaw == FLAW_RAISES_BEFORE)
        return FARM_EENV;
    game->lasting.generator = mix(input->seeded ? input->seed : game->lasting.generator, 0);
    game->lasting.level = mix(game->lasting.level, 0);
    game->position = mix(game->lasting.level, input->value);
    game->running = true;
    return status_of(input->flaw);
}

enum farm_status game_step(struct game *game, const struct input *input, bool *ended)
{
    *ended = false;
    if (!game->running)
        return FARM_EINVAL;
    if (input->flaw == FLAW_RAISES_BEFORE)
        return FARM_EENV;
    game->position = mix(game->position, input->value);
    game->lasting.level = mix(game->lasting.level, input->value);
    game->steps++;
    game->score += game_reward(input);
    *ended = input->ends && input->flaw != FLAW_RAISES_AFTER;
    return status_of(input->flaw);
}

enum farm_status game_call(struct game *game, const struct input *input)
{
    if (input->flaw == FLAW_RAISES_BEFORE)
        return FARM_EENV;
    if (input->effect == CALL_SETS)
        game->lasting.attributes[input->attribute] = input->value;
    if (input->effect == CALL_RUNS) {
        game->secret = mix(game->secret, input->value);
        game->lasting.level = mix(game->lasting.level, input->value);
    }
    return status_of(input->flaw);
}

static uint64_t mix_attributes(const struct game *game, uint64_t value)
{
    for (size_t i = 0; i < ATTRIBUTES; i++)
        value = mix(value, game->lasting.attributes[i]);
    return value;
}

uint64_t game_observation(const struct game *game)
{
    return mix_attributes(game, mix(game->lasting.generator, game->position));
}

uint64_t game_reward(const struct input *input)
{
    return 1 + input->value % 7;
}

uint64_t game_answer(const struct game *game)
{
    return mix_attributes(game, mix(game->lasting.level, game->secret));
}

static uint64_t encode(const struct input *input)
{
    return ((uint64_t)input->value * FLAW_COUNT + input->flaw) * 2 + input->ends;
}

static struct input decode(enum op op, struct span packed)
{
    uint64_t code = wire_uint(packed, 0);

    return (struct input){.op = op,
                          .value = (uint32_t)(code / 2 / FLAW_COUNT),
                          .flaw = (enum flaw)(code / 2 % FLAW_COUNT),
                          .ends = code % 2};
}

static void pack_reset(const struct input *input, struct buffer *out)
{
    pack_array(out, 2);
    if (input->seeded)
        pack_uint(out, input->seed);
    else
        pack_nil(out);
    pack_map(out, 1);
    pack_field_uint(out, "code", encode(input));
}

static void pack_call(const struct input *input, struct buffer *out)
{
    pack_array(out, 4);
    pack_text(out, verbs[input->effect]);
    pack_text(out, attribute_names[input->attribute]);
    pack_array(out, 1);
    pack_uint(out, encode(input));
    pack_map(out, 0);
}

void input_pack(const struct input *input, struct buffer *out)
{
    if (input->op == OP_STEP)
        pack_uint(out, encode(input));
    else if (input->op == OP_RESET)
        pack_reset(input, out);
    else if (input->op == OP_CALL)
        pack_call(input, out);
}

struct input input_of_step(struct span action)
{
    return decode(OP_STEP, action);
}

struct input input_of_reset(struct span seed, struct span options)
{
    struct input input = decode(OP_RESET, wire_get(options, "code"));

    input.seeded = !wire_is_nil(seed);
    input.seed = wire_uint(seed, 0);
    return input;
}

static size_t index_of(struct span text, const char *const *names, size_t count)
{
    size_t index = 0;

    while (index + 1 < count && !span_is(wire_text(text), names[index]))
        index++;
    return index;
}

struct input input_of_call(struct span call)
{
    struct input input = decode(OP_CALL, wire_at(wire_at(call, 2), 0));

    input.effect = (enum call_effect)index_of(wire_at(call, 0), verbs, CALL_RUNS + 1);
    input.attribute = index_of(wire_at(call, 1), attribute_names, ATTRIBUTES);
    return input;
}
