/* Steps a batch of any env at random, and prints what happened as CSV.
 *
 *     record_steps FARMLIST ENV COUNT STEPS
 *
 * Env i is seeded with i. Each row is: step, env, farm, reward, terminated, truncated, then the
 * elements of the action and of the observation. Nothing here knows the env: its spaces say how
 * its values lie in memory. */
#include <stdio.h>
#include <stdlib.h>

#include <farmer.h>

#define ACQUIRE_TIMEOUT 60.0

/* Exits on failure. The farms take back the slots of a trainer that has gone. */
static void check(enum farm_status status, const struct farm_error *err)
{
    if (status == FARM_OK)
        return;
    (void)fprintf(stderr, "record_steps: %s: %s\n", farmer_status_name(status), err->message);
    exit(EXIT_FAILURE);
}

static void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    (void)fprintf(stderr, "%s\n", complaint);
    exit(EXIT_FAILURE);
}

static double element(enum farmer_dtype dtype, const void *array, size_t index)
{
    require(dtype == FARMER_FLOAT64 || dtype == FARMER_FLOAT32 || dtype == FARMER_INT64 ||
                dtype == FARMER_INT32 || dtype == FARMER_UINT8,
            "record_steps prints only float64, float32, int64, int32 and uint8");
    if (dtype == FARMER_FLOAT64)
        return ((const double *)array)[index];
    if (dtype == FARMER_FLOAT32)
        return ((const float *)array)[index];
    if (dtype == FARMER_INT64)
        return (double)((const int64_t *)array)[index];
    if (dtype == FARMER_INT32)
        return ((const int32_t *)array)[index];
    return ((const uint8_t *)array)[index];
}

static void print_value(const struct farmer_space *space, const void *value)
{
    enum farmer_space_kind kind = farmer_space_kind(space);
    require(kind != FARMER_SPACE_TUPLE && kind != FARMER_SPACE_DICT && kind != FARMER_SPACE_OTHER,
            "record_steps prints only spaces that are one array");
    for (size_t i = 0; i < farmer_space_count(space); i++)
        printf(",%.17g", element(farmer_space_dtype(space), value, i));
}

/* A reward with several objectives is one cell, with spaces between them. */
static void print_reward(const struct farmer_result *result)
{
    const struct farmer_array *array = result->reward_array;

    if (!array)
        printf(",%.17g", result->reward);
    for (size_t i = 0; array && i < array->count; i++)
        printf("%c%.17g", i ? ' ' : ',', element(array->dtype, array->data, i));
}

static void record(struct farmer_batch *batch, size_t steps)
{
    const struct farmer_space *action_space = farmer_batch_action_space(batch);
    size_t count = farmer_batch_count(batch);
    size_t size = farmer_space_size(action_space);
    require(count > 0 && size > 0, "record_steps needs actions with a fixed layout");
    uint64_t *seeds = calloc(count, sizeof *seeds);
    char *actions = calloc(count, size);
    require(seeds && actions, "out of memory");
    uint64_t random_state = 0;
    struct farm_error err;

    for (size_t i = 0; i < count; i++)
        seeds[i] = i;
    check(farmer_batch_reset(batch, seeds, NULL, NULL, &err), &err);

    for (size_t step = 0; step < steps; step++) {
        for (size_t i = 0; i < count; i++)
            farmer_space_sample(action_space, &random_state, actions + i * size);
        check(farmer_batch_step(batch, actions, count * size, &err), &err);

        for (size_t i = 0; i < count; i++) {
            const struct farmer_result *result = farmer_batch_result(batch, i);
            printf("%zu,%zu,%s", step, i, farmer_batch_farm(batch, i));
            print_reward(result);
            printf(",%d,%d", result->terminated, result->truncated);
            print_value(action_space, actions + i * size);
            print_value(farmer_batch_observation_space(batch), result->observation);
            printf("\n");
        }
    }
    free(actions);
    free(seeds);
}

int main(int argc, char **argv)
{
    struct farmer *farmer;
    struct farmer_batch *batch;
    struct farm_error err;

    require(argc == 5, "Usage: record_steps FARMLIST ENV COUNT STEPS");
    size_t count = strtoul(argv[3], NULL, 10);
    check(farmer_open(argv[1], NULL, &farmer, &err), &err);
    check(farmer_batch_acquire(farmer, argv[2], count, ACQUIRE_TIMEOUT, NULL, &batch, &err), &err);
    record(batch, strtoul(argv[4], NULL, 10));
    farmer_batch_release(batch);
    farmer_close(farmer);
    return EXIT_SUCCESS;
}
