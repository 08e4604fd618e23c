/* A trainer that asks for anything at any time. */
#include "tests/c/simulation/env/world.h"

#define HEALING_STEPS 4

static enum farm_status expected_refusal(enum op op)
{
    const struct env_policy *policy = &world.settings.policy;

    if (world.reference.broken && (policy->single || op != OP_RESET))
        return FARM_ESTALE;
    bool needs_reset =
        world.reference.over && policy->autoreset == AUTORESET_DISABLED && !policy->single;
    return op == OP_STEP && needs_reset ? FARM_EINVAL : FARM_OK;
}

/* Another env of the batch may have had the fault that a reset repairs. */
static bool choose_repairs(enum op op)
{
    const struct env_policy *policy = &world.settings.policy;

    return op == OP_RESET && policy->on_fault == ON_FAULT_RAISE && !policy->single &&
           (world.reference.broken || chance(30));
}

static enum farm_status perform(struct input input)
{
    struct env *env = &world.main.env;
    struct farm_error err;
    enum farm_status refusal = env_check_operation(env, input.op, &err);

    PROMISE(refusal == expected_refusal(input.op), "an operation is refused only as documented");
    if (refusal != FARM_OK) {
        coverage_note(SAW_refused_operation);
        return refusal;
    }
    world.input = input;
    world.repairs = choose_repairs(input.op);
    world.limits.replays = world.limits.blames = 0;
    buffer_clear(&env->operation.argument);
    input_pack(&input, &env->operation.argument);
    batch_run_operation();
    if (input.op != OP_INSPECT)
        reference_check_operation();
    return env->status;
}

bool trainer_open(void)
{
    return perform((struct input){.op = OP_INSPECT}) == FARM_OK;
}

/* A reset whose result was lost may have begun an episode. In a seeded world the trainer does not
 * step that one, because the farmer has no record of it. */
static enum op choose_op(void)
{
    const struct reference *reference = &world.reference;
    bool is_stuck = expected_refusal(OP_STEP) || !reference->game.running;

    if (chance(is_stuck ? world.settings.due_resets : world.settings.resets))
        return OP_RESET;
    if (chance(25))
        return OP_CALL;
    return world.settings.seeded && !reference->begun && reference->game.running ? OP_RESET
                                                                                 : OP_STEP;
}

/* The value differs from that of every other operation. */
static struct input plain_input(enum op op)
{
    return (struct input){.op = op, .value = (uint32_t)world.event + 1};
}

/* The trainer is killed, and starts again with nothing but its snapshot. */
static bool start_again(void)
{
    batch_close();
    world.main = world.standby = (struct entry){0};
    world.reference = (struct reference){0};
    world.limits = (struct limits){0};
    batch_open();
    return trainer_open();
}

static bool use_snapshots(void)
{
    if (!world.saved.bytes.size || chance(50)) {
        snapshots_take();
        return true;
    }
    if (chance(15) && !start_again())
        return false;
    snapshots_restore();
    return true;
}

bool trainer_operate(void)
{
    if (chance(world.settings.restores))
        return use_snapshots();

    struct input input = plain_input(choose_op());
    input.flaw = chance(8) ? (enum flaw)roll(FLAW_COUNT) : FLAW_NONE;
    input.ends = input.op == OP_STEP && world.reference.begun && chance(world.settings.ends);
    input.seeded = (world.settings.seeded && !world.reference.begun) || chance(30);
    input.seed = roll(SIZE_MAX);
    input.effect = (enum call_effect)roll(CALL_RUNS + 1);
    input.attribute = roll(ATTRIBUTES);
    perform(input);
    return true;
}

void trainer_check_healing(void)
{
    struct input reset = plain_input(OP_RESET);

    world.settings.trouble = 0;
    if (world.settings.policy.single && world.reference.broken)
        return;
    reset.seeded = !world.reference.begun;
    bool works = perform(reset) == FARM_OK;
    for (int i = 0; i < HEALING_STEPS; i++)
        works &= perform(plain_input(OP_STEP)) == FARM_OK;
    PROMISE(works, "after healing, the env can be reset and stepped");
}
