/* A farm's resident memory and descriptors over 10 million steps and 10,000 leases. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/c/support/client.h"

/* Each round is a new holder. It takes a batch with a worker for each env, and then a packed one,
 * which does nearly all of the steps. */
#define ENVS 100
#define ROUNDS 50
#define STEPS_APART 10
#define STEPS_PACKED 1990
#define ROUNDS_IN_A_SAMPLE 5
/* The allocator goes on touching fresh pages of a heap that it already has, ever more rarely. */
#define WARM_UP_ROUNDS (ROUNDS / 2)
/* A leak of 32 bytes, malloc's least, for each later lease would be over twice this. */
#define SLACK_KIB 64

static long count_descriptors(pid_t pid)
{
    DIR *directory = opendir(test_format("/proc/%d/fd", (int)pid));
    long count = 0;

    ck_assert_ptr_nonnull(directory);
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

static long resident_kib(pid_t pid)
{
    const char *line = strstr(file_text(test_format("/proc/%d/smaps_rollup", (int)pid)), "Rss:");
    ck_assert_ptr_nonnull(line);
    return strtol(line + strlen("Rss:"), NULL, 10);
}

static void play_a_batch(struct farmer *farmer, int envs_per_worker, int steps)
{
    const char *packing = test_format("%d", envs_per_worker);
    struct farmer_batch *batch;
    int64_t actions[ENVS] = {0};

    ASSERT_OK(farmer_batch_acquire(farmer, "cartpole", ENVS, 60,
                                   OPTIONS({"envs_per_worker", packing}), &batch, &client_error));
    enum farm_status status = farmer_batch_reset(batch, NULL, NULL, NULL, &client_error);
    for (int step = 0; step < steps && status == FARM_OK; step++) {
        actions[step % ENVS] ^= 1;
        status = farmer_batch_step(batch, actions, sizeof actions, &client_error);
    }
    ASSERT_OK(status);
    farmer_batch_release(batch);
}

START_TEST(a_farm_does_not_grow_with_steps_or_leases)
{
    struct test_farm *farm = client_start_farm(ENVS);
    long descriptors = count_descriptors(farm->pid);
    long warm_kib = 0;
    long most_kib = 0;

    printf("%10s %8s %14s %12s\n", "steps", "leases", "resident KiB", "descriptors");
    for (int round = 1; round <= ROUNDS; round++) {
        struct farmer *farmer = client_open(farm, NULL);
        play_a_batch(farmer, 1, STEPS_APART);
        play_a_batch(farmer, ENVS, STEPS_PACKED);
        farmer_close(farmer);
        if (round % ROUNDS_IN_A_SAMPLE)
            continue;
        WAIT_UNTIL(count_descriptors(farm->pid) <= descriptors);
        long kib = resident_kib(farm->pid);
        printf("%10d %8d %14ld %12ld\n", round * ENVS * (STEPS_APART + STEPS_PACKED),
               round * ENVS * 2, kib, count_descriptors(farm->pid));
        fflush(stdout);
        warm_kib = round <= WARM_UP_ROUNDS ? kib : warm_kib;
        most_kib = round > WARM_UP_ROUNDS && kib > most_kib ? kib : most_kib;
    }
    ck_assert_int_le(most_kib, warm_kib + SLACK_KIB);
    ck_assert_int_eq(test_farm_stop(farm), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("soak");
    TCase *tests = tcase_create("soak");

    tcase_set_timeout(tests, 3600);
    tcase_add_test(tests, a_farm_does_not_grow_with_steps_or_leases);
    suite_add_tcase(suite, tests);
    return suite;
}
