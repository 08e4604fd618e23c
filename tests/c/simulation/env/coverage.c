/* Counts what the worlds have met. A run that has missed something has not shown that it works. */
#include <inttypes.h>
#include <stdio.h>

#include "farmer/core/successors.h"
#include "tests/c/simulation/env/world.h"

#define IN(state) BIT(ENV_##state)
#define IN_REPLAY (IN(REPLAYING) | IN(MOVING_BY_REPLAY) | IN(LOADING))
#define IN_HANDOVER (IN(RESUMING) | IN(MOVING_AT_RESET))
#define IN_OPERATION (IN(PRIMING) | IN(RESTARTING) | IN(RUNNING) | IN(DEPARTING) | IN_HANDOVER)
#define IN_ANY_ITEM (IN(BUILDING) | IN(RESTORING) | IN_REPLAY | IN_OPERATION)
_Static_assert((IN_ANY_ITEM | IN(IDLE) | IN(AWAITING_LEASE)) == BIT(ENV_STATE_COUNT) - 1,
               "every state has its troubles");

/* Where each trouble can strike. The env does not read the result of a restore or of priming. */
static const unsigned states_of[TROUBLE_COUNT] = {
    [TROUBLE_LEASE_REFUSED] = IN(AWAITING_LEASE),
    [TROUBLE_DIES_BEFORE] = IN_ANY_ITEM,
    [TROUBLE_DIES_AFTER] = IN_ANY_ITEM,
    [TROUBLE_DIES_BLAMED] = IN_ANY_ITEM,
    [TROUBLE_FARM_LOST] = IN_ANY_ITEM,
    [TROUBLE_STALE_LEASE] = IN_ANY_ITEM,
    [TROUBLE_BUILD_ERROR] = IN_ANY_ITEM,
    [TROUBLE_OTHER_SPACES] = IN(BUILDING),
    [TROUBLE_NONSENSE_RESULT] = IN_ANY_ITEM & ~(IN(RESTORING) | IN(PRIMING)),
    [TROUBLE_NONSENSE_ERROR] = IN_ANY_ITEM,
    [TROUBLE_TOO_LARGE] = IN_ANY_ITEM,
    [TROUBLE_UNDELIVERED] = IN_ANY_ITEM,
    [TROUBLE_RAISES_BEFORE] = IN_OPERATION,
    [TROUBLE_RAISES_AFTER] = IN_OPERATION,
    [TROUBLE_CANNOT_TRAVEL] = IN_OPERATION,
    [TROUBLE_REFUSES_STATE] = IN(RESTORING) | IN_REPLAY | IN_HANDOVER | IN(RUNNING),
    [TROUBLE_REFUSES_SETTER] = IN(RESTORING) | IN_REPLAY,
    [TROUBLE_NOT_DETERMINISTIC] = IN_REPLAY,
};

#define AS_TEXT(name) #name,
static const char *const trouble_names[] = {TROUBLES(AS_TEXT)};
static const char *const sight_names[] = {SIGHTS(AS_TEXT)};
#define NAMED(state) [ENV_##state] = #state
static const char *const state_names[ENV_STATE_COUNT] = {
    NAMED(IDLE),      NAMED(AWAITING_LEASE), NAMED(BUILDING),         NAMED(REPLAYING),
    NAMED(RESTORING), NAMED(PRIMING),        NAMED(RESTARTING),       NAMED(RUNNING),
    NAMED(DEPARTING), NAMED(RESUMING),       NAMED(MOVING_BY_REPLAY), NAMED(MOVING_AT_RESET),
    NAMED(LOADING)};

static uint64_t sightings[SIGHT_COUNT];
/* Both hold sets of states. */
static unsigned struck_in[TROUBLE_COUNT];
static unsigned entered_from[ENV_STATE_COUNT];

bool trouble_can_strike(enum trouble trouble, enum env_state state)
{
    return states_of[trouble] & BIT(state);
}

void coverage_note(enum sight sight)
{
    sightings[sight]++;
}

void coverage_note_trouble(enum trouble trouble, enum env_state state)
{
    struck_in[trouble] |= BIT(state);
}

void coverage_note_change(enum env_state from, enum env_state to)
{
    entered_from[from] |= BIT(to);
}

static int count_states(const unsigned *sets, size_t count)
{
    int total = 0;

    for (size_t i = 0; i < count; i++)
        total += __builtin_popcount(sets[i]);
    return total;
}

void coverage_print(void)
{
    printf(" troubles_by_state=%d changes_of_state=%d", count_states(struck_in, TROUBLE_COUNT),
           count_states(entered_from, ENV_STATE_COUNT));
    for (int i = 0; i < SIGHT_COUNT; i++)
        printf(" %s=%" PRIu64, sight_names[i], sightings[i]);
    printf("\n");
}

static size_t print_missing(const char *subject, const char *relation, unsigned states)
{
    for (int state = 0; state < ENV_STATE_COUNT; state++) {
        if (states & BIT(state))
            printf("no world had: %s %s %s\n", subject, relation, state_names[state]);
    }
    return (size_t)__builtin_popcount(states);
}

size_t coverage_print_gaps(void)
{
    size_t gaps = 0;

    for (int i = 0; i < TROUBLE_COUNT; i++)
        gaps += print_missing(trouble_names[i], "in", states_of[i] & ~struck_in[i]);
    for (int i = 0; i < ENV_STATE_COUNT; i++)
        gaps += print_missing(state_names[i], "to", env_successors[i] & ~entered_from[i]);
    for (int i = 0; i < SIGHT_COUNT; i++) {
        if (!sightings[i])
            printf("no world had: %s\n", sight_names[i]);
        gaps += !sightings[i];
    }
    return gaps;
}
