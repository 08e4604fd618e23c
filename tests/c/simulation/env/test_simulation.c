/* One env of a batch in seeded random worlds. SEED names the first world, and EVENTS says how many
 * events to play in all. world.h describes the parts. */
#include <inttypes.h>
#include <stdio.h>

#include "common/base/random.h"
#include "tests/c/simulation/env/world.h"
#include "tests/c/support/support.h"

#define DEFAULT_EVENTS 2000000
#define ONE_OF(...)                                                                                \
    ((const unsigned[]){__VA_ARGS__})[roll(sizeof(unsigned[]){__VA_ARGS__} / sizeof(unsigned))]

struct world world;
static char world_name[32];

void promise_broken(const char *text, const char *file, int line)
{
    ck_abort_msg("%s, event %" PRIu64 ", breaks a promise: %s (%s:%d)", world_name, world.event,
                 text, file, line);
    abort();
}

size_t roll(size_t count)
{
    return random_next(&world.random) % count;
}

/* Consecutive seeds go through every mode in turn. Replay has the most paths, so it comes twice. */
static struct env_policy policy_of(uint64_t seed)
{
    static const enum on_fault remedies[] = {ON_FAULT_TRUNCATE, ON_FAULT_RAISE, ON_FAULT_REPLAY,
                                             ON_FAULT_REPLAY};

    return (struct env_policy){.on_fault = remedies[seed % 4],
                               .autoreset = (enum autoreset)(seed / 4 % 3),
                               .single = seed / 12 % 3 == 0};
}

static void create_world(uint64_t seed, uint64_t entropy)
{
    struct settings *settings = &world.settings;

    world = (struct world){.random = mix(seed, 0), .entropy = mix(seed, entropy)};
    settings->policy = policy_of(seed);
    settings->policy.snapshots = chance(30);
    if (settings->policy.on_fault == ON_FAULT_REPLAY || settings->policy.snapshots) {
        settings->restores = ONE_OF(0, 5, 25);
        settings->policy.replay_limit = ONE_OF(30, 200, 1 << 20, 1 << 20);
        settings->checkpoint_steps = ONE_OF(0, 0, 1, 4);
    }
    settings->seeded = chance(50);
    settings->arena = chance(50);
    settings->statistics = chance(50);
    settings->counts_length = chance(50);
    settings->recycle_steps = ONE_OF(0, 0, 1, 5);
    settings->trouble = ONE_OF(3, 10, 20, 40);
    settings->bursts = ONE_OF(0, 10, 60);
    settings->standbys = ONE_OF(0, 5, 20, 60);
    settings->resets = ONE_OF(1, 5, 20, 100);
    settings->due_resets = ONE_OF(5, 40, 40, 90);
    settings->ends = ONE_OF(2, 15, 40);
}

/* Many worlds are short, because the time before the first episode has paths of its own. */
static uint64_t play(uint64_t seed, uint64_t entropy)
{
    create_world(seed, entropy);
    batch_open();
    bool is_open = trainer_open();
    for (unsigned left = ONE_OF(5, 20, 60, 150); left && is_open; left--)
        is_open = trainer_operate();
    if (is_open)
        trainer_check_healing();
    batch_close();
    buffer_free(&world.saved.bytes);
    return world.event;
}

/* Returns the number of events. */
static uint64_t play_a_world(uint64_t seed)
{
    snprintf(world_name, sizeof world_name, "SEED=%" PRIu64, seed);
    _mark_point(world_name, 1); /* What Check prints if the process dies. */

    uint64_t events = play(seed, 1);
    if (!world.settings.seeded)
        return events;
    uint64_t stream = world.stream;
    events += play(seed, 2);
    coverage_note(SAW_second_play);
    PROMISE(world.stream == stream, "a seeded run with the same faults is repeatable");
    return events;
}

static uint64_t setting(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    char *end;

    if (!text || !*text)
        return fallback;
    uint64_t number = strtoull(text, &end, 10);
    ck_assert_msg(!*end, "%s must be a whole number", name);
    return number;
}

START_TEST(an_env_keeps_its_promises_through_random_faults_and_then_heals)
{
    uint64_t events = setting("EVENTS", DEFAULT_EVENTS);
    uint64_t first = setting("SEED", 1);
    uint64_t played = 0;
    uint64_t worlds = 0;

    while (played < events)
        played += play_a_world(first + worlds++);

    printf("%" PRIu64 " events in %" PRIu64 " worlds:", played, worlds);
    coverage_print();
    size_t gaps = events < DEFAULT_EVENTS ? 0 : coverage_print_gaps();
    fflush(stdout);
    ck_assert_msg(!gaps, "%zu situations never arose", gaps);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("env simulation");
    TCase *tests = tcase_create("env simulation");

    tcase_set_timeout(tests, getenv("EVENTS") ? 0 : 300);
    tcase_add_test(tests, an_env_keeps_its_promises_through_random_faults_and_then_heals);
    suite_add_tcase(suite, tests);
    return suite;
}
