#include "farmer/stats/load.h"

#include <math.h>
#include <stdlib.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define LEAST_SECONDS 1e-9

/* One step of each of some envs, one after another. */
struct work {
    double mean, variance, cpu;
};

/* Pieces of work that run side by side. */
struct race {
    size_t count;
    double longest_mean, means, variances;
};

static double mean_of(const struct env_load *env)
{
    return env->timing.own / env->timing.steps;
}

static struct work work_of(const struct env_load *envs, size_t count)
{
    struct work work = {0};

    for (const struct env_load *env = envs; env < envs + count; env++) {
        work.mean += mean_of(env);
        work.variance += fmax(0, env->timing.squares / env->timing.steps - pow(mean_of(env), 2));
        work.cpu += env->timing.cpu / env->timing.steps;
    }
    return work;
}

static void race_add(struct race *race, size_t count, struct work each)
{
    race->count += count;
    race->longest_mean = fmax(race->longest_mean, each.mean);
    race->means += (double)count * each.mean;
    race->variances += (double)count * each.variance;
}

/* The largest of n draws lies about sqrt(2 ln n) deviations above their mean. That is a little too
 * much for normal times, and about right for the long tails that simulators have. */
static double race_time(const struct race *race)
{
    double count = (double)race->count;
    return fmax(race->longest_mean,
                race->means / count + sqrt(2 * log(count) * race->variances / count));
}

static int by_placement(const void *first, const void *second)
{
    const struct placement *a = &((const struct env_load *)first)->placement;
    const struct placement *b = &((const struct env_load *)second)->placement;
    return a->farm != b->farm ? COMPARE(a->farm, b->farm) : COMPARE(a->worker, b->worker);
}

/* How many of the sorted envs share the first one's farm, or its worker too. */
static size_t count_sharing(const struct env_load *envs, size_t count, bool worker)
{
    size_t length = 1;

    while (length < count && envs[length].placement.farm == envs->placement.farm &&
           (!worker || envs[length].placement.worker == envs->placement.worker))
        length++;
    return length;
}

struct totals {
    struct load load;
    struct race envs, workers, packed_workers;
    double rate; /* Env steps in a second, if every worker went at its own pace. */
};

static void add_farm(struct totals *totals, const struct env_load *envs, size_t count)
{
    struct load *load = &totals->load;
    struct work all = work_of(envs, count);
    size_t cores = envs->placement.cores ? envs->placement.cores : 1;
    size_t workers = 0;

    for (size_t first = 0, length; first < count; first += length, workers++) {
        length = count_sharing(envs + first, count - first, true);
        struct work work = work_of(envs + first, length);
        race_add(&totals->workers, 1, work);
        totals->rate += (double)length / fmax(work.mean, LEAST_SECONDS);
    }
    load->workers += workers;
    load->cores += cores;
    load->compute = fmax(load->compute, all.cpu / (double)size_min(cores, workers));
    load->crowding = fmax(load->crowding, (double)workers / (double)cores - 1);

    double share = ceil((double)count / (double)cores) / (double)count;
    race_add(&totals->packed_workers, size_min(cores, count),
             (struct work){.mean = share * all.mean, .variance = share * all.variance});
}

struct load load_of(struct env_load *envs, size_t count)
{
    struct totals totals = {.load.envs = count};

    qsort(envs, count, sizeof *envs, by_placement);
    for (size_t first = 0, length; first < count; first += length) {
        length = count_sharing(envs + first, count - first, false);
        add_farm(&totals, envs + first, length);
    }
    for (size_t i = 0; i < count; i++)
        race_add(&totals.envs, 1, work_of(&envs[i], 1));
    totals.load.slowest_worker = race_time(&totals.workers);
    totals.load.slowest_env = race_time(&totals.envs);
    totals.load.packed = race_time(&totals.packed_workers);
    totals.load.independent = (double)count / totals.rate;
    return totals.load;
}

static int slowest_first(const void *first, const void *second)
{
    const struct env_load *a = first, *b = second;
    return mean_of(a) != mean_of(b) ? COMPARE(mean_of(b), mean_of(a)) : COMPARE(a->index, b->index);
}

struct step_times step_times_of(struct env_load *envs, size_t count)
{
    struct step_times times = {.slowest_count = size_min(count, SLOWEST_ENVS)};
    struct timing all = {0};

    qsort(envs, count, sizeof *envs, slowest_first);
    for (size_t i = 0; i < count; i++)
        timing_add(&all, &envs[i].timing);
    times.median = (mean_of(&envs[(count - 1) / 2]) + mean_of(&envs[count / 2])) / 2;
    times.mean = all.own / all.steps;
    times.longest = all.longest;
    for (size_t i = 0; i < times.slowest_count; i++) {
        times.slowest[i].index = envs[i].index;
        times.slowest[i].mean = mean_of(&envs[i]);
    }
    return times;
}
