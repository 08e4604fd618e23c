/* Workers that are replaced on purpose, which must change nothing that the holder sees. */
#include "tests/c/support/rig.h"

#define COUNT 3
#define STEPS 16

static const struct limit {
    const char *option, *flag, *value;
    double lives; /* The steps that an env whose episodes have two takes in one worker. */
} limits[] = {
    {"recycle_episodes", "--recycle-episodes", "2", 4},
    {"recycle_steps", "--recycle-steps", "5", 6},
    {"recycle_memory", "--recycle-memory", "1K", 2},
};

struct run {
    double seen[STEPS][COUNT][7];
    int moves[COUNT];
    double longest_life[COUNT];
};

static void note(struct run *run, int step, size_t index)
{
    const struct farmer_result *result = rig_result(index);
    const struct probe_observation *now = probe_of(result);
    const struct probe_observation *final = result->final_observation;
    const double seen[] = {now->steps,
                           now->sum,
                           now->episode,
                           now->draw,
                           result->reward,
                           result->terminated,
                           final ? final->draw : -1};

    ck_assert(!result->fault && !result->truncated);
    memcpy(run->seen[step][index], seen, sizeof seen);
    if (final && final->all_steps > run->longest_life[index])
        run->longest_life[index] = final->all_steps;
    if (now->all_steps > run->longest_life[index])
        run->longest_life[index] = now->all_steps;
}

/* The episodes of env i have i + 2 steps, so the envs of a packed worker leave it at odd times. */
static void play(struct run *run, int mode)
{
    for (int step = 0; step < STEPS; step++) {
        struct probe_observation before[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            before[i] = *rig_probe(i);
            rig.actions[i].command = before[i].steps == (double)i + 1 ? PROBE_END : PROBE_NONE;
        }
        ASSERT_OK(rig_step());
        for (size_t i = 0; i < COUNT; i++) {
            note(run, step, i);
            if (mode == DISABLED && rig_result(i)->terminated)
                ASSERT_OK(rig_reset_one(i));
            bool moved = rig_probe(i)->pid != before[i].pid;
            ck_assert(!moved || rig_probe(i)->steps == 0);
            ck_assert_double_eq(rig_probe(i)->slot, before[i].slot);
            run->moves[i] += moved;
        }
    }
}

static void assert_alike(const struct run *plain, const struct run *recycled)
{
    ck_assert_mem_eq(plain->seen, recycled->seen, sizeof plain->seen);
    for (size_t i = 0; i < COUNT; i++)
        ck_assert(plain->moves[i] == 0 && recycled->moves[i] > 0);
    ck_assert_str_eq(rig_warnings(), "");
}

START_TEST(recycling_changes_the_workers_and_not_a_seeded_run)
{
    int mode = _i % 3;
    const struct limit *limit = &limits[_i / 3 % 3];
    bool packed = _i / 9 == 1;
    bool by_operator = (mode + _i / 3 + packed) % 2 == 1;
    static struct run plain;
    static struct run recycled;

    struct test_farm *farm = rig_start(COUNT, NULL);
    rig_begin(COUNT, OPTIONS({"autoreset", rig_modes[mode]}));
    play(&plain, mode);
    if (by_operator) {
        rig_release();
        farmer_close(rig.farmer);
        farm = rig_start(COUNT, ARGS(limit->flag, limit->value));
    }
    rig_begin(COUNT,
              OPTIONS({"autoreset", rig_modes[mode]}, {"envs_per_worker", packed ? "3" : "1"},
                      {limit->option, by_operator ? NULL : limit->value}));
    play(&recycled, mode);

    assert_alike(&plain, &recycled);
    ck_assert_double_le(recycled.longest_life[0], limit->lives);
    ck_assert(packed || recycled.longest_life[0] == limit->lives);
    WAIT_UNTIL(rig_workers(farm, NULL) <= COUNT);
}
END_TEST

static void end_episode(void)
{
    ASSERT_OK(rig_command(0, PROBE_END, 0));
    ASSERT_OK(rig_step());
    ck_assert(!rig_result(0)->fault && rig_probe(0)->steps == 0);
}

START_TEST(a_worker_stays_until_it_has_leaked_past_the_limit_and_its_episode_ends)
{
    rig_start(1, NULL);
    rig_begin(1, OPTIONS({"recycle_memory", "64M"}));
    pid_t first = rig_pid(0);

    end_episode();
    ASSERT_OK(rig_command(0, PROBE_LEAK, 64));
    ASSERT_OK(rig_step());
    ck_assert_int_eq(rig_pid(0), first);
    end_episode();
    ck_assert(rig_pid(0) != first && !process_is_alive(first));

    pid_t second = rig_pid(0);
    end_episode();
    ck_assert_int_eq(rig_pid(0), second);
}
END_TEST

START_TEST(a_holder_cannot_put_off_the_operators_recycling)
{
    rig_start(1, ARGS("--recycle-episodes", "1"));
    rig_begin(1, OPTIONS({"recycle_episodes", "100"}));
    pid_t first = rig_pid(0);

    end_episode();
    ck_assert_int_ne(rig_pid(0), first);
}
END_TEST

static const char *const bad_closes[] = {"crash", "hang"};

START_TEST(an_env_that_dies_in_its_close_is_recycled_all_the_same)
{
    struct probe_observation starts[2];
    rig_start(1, ARGS("--close-timeout", "0.3"));

    for (int recycled = 0; recycled < 2; recycled++) {
        rig_begin(1, OPTIONS({"recycle_episodes", recycled ? "1" : NULL},
                             {"env_kwargs", rig_trap("on_destroy", bad_closes[_i], 0)}));
        if (recycled)
            rig_arm();
        end_episode();
        starts[recycled] = *rig_probe(0);
    }
    ck_assert_str_eq(rig_warnings(), "");
    ck_assert(starts[1].all_steps == 0 && starts[1].draw == starts[0].draw);
}
END_TEST

START_TEST(a_successor_that_cannot_start_is_a_fault_like_any_other)
{
    rig_start(2, NULL);
    rig_begin(2, OPTIONS({"recycle_episodes", "1"}, {"envs_per_worker", _i ? "2" : "1"},
                         {"env_kwargs", rig_trap("on_create", "crash", 0)}));
    rig.on_warning = rig_disarm;
    rig_arm();

    end_episode();
    ASSERT_SAYS(rig_warnings(), "probe: crash in create");
    ck_assert(!rig_result(1)->fault && rig_probe(1)->steps == 2);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, recycling_changes_the_workers_and_not_a_seeded_run, 0,
                        2 * 3 * ROWS(limits));
    tcase_add_test(tests, a_worker_stays_until_it_has_leaked_past_the_limit_and_its_episode_ends);
    tcase_add_test(tests, a_holder_cannot_put_off_the_operators_recycling);
    tcase_add_loop_test(tests, an_env_that_dies_in_its_close_is_recycled_all_the_same, 0,
                        ROWS(bad_closes));
    tcase_add_loop_test(tests, a_successor_that_cannot_start_is_a_fault_like_any_other, 0, 2);
}

Suite *test_suite(void)
{
    return rig_suite("recycling", add_tests);
}
