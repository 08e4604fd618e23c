/* Learns to balance CartPole by the cross-entropy method, on any farms that offer `cartpole`.
 *
 *     train_cartpole [FARMLIST [PAUSE_MS]]
 *
 * A policy is four weights: push right if their product with the observation is positive. Each
 * generation draws policies from a Gaussian, plays an episode with each, and fits the Gaussian to
 * the best. It leases its envs anew each time, so a farm added to the list is put to work at once.
 * If a farm dies, its episodes are replayed on another. PAUSE_MS holds each generation in
 * mid-episode, for a viewer. Exits with 0 only if the policy has learnt. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <farmer.h>

#define WEIGHTS 4
#define POPULATION 32
#define ELITE 8
#define GENERATIONS 12
#define SOLVED 475.0 /* Gymnasium's threshold for CartPole-v1, whose best return is 500. */
#define ACQUIRE_TIMEOUT 10.0
#define PAUSE_AT_STEP 5

static long pause_ms;

struct candidate {
    double weights[WEIGHTS];
    double score;
};

struct gaussian {
    double mean[WEIGHTS];
    double deviation[WEIGHTS];
};

static double draw_normal(void)
{
    double radius = sqrt(-2 * log(1 - drand48()));
    return radius * cos(2 * M_PI * drand48());
}

static int64_t choose_action(const double *weights, const float *observation)
{
    double sum = 0;
    for (int i = 0; i < WEIGHTS; i++)
        sum += weights[i] * observation[i];
    return sum > 0;
}

static void announce(const char *label)
{
    printf("%-13s", label);
    (void)fflush(stdout);
    nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000}, NULL);
}

/* Scores each candidate by one episode on its own env. */
static enum farm_status play(struct farmer_batch *batch, const char *label,
                             struct candidate *candidates, struct farm_error *err)
{
    uint64_t seeds[POPULATION];
    int64_t actions[POPULATION];
    bool ended[POPULATION] = {false};
    int playing = POPULATION;

    for (size_t i = 0; i < POPULATION; i++) {
        seeds[i] = (uint64_t)lrand48();
        candidates[i].score = 0;
    }
    enum farm_status status = farmer_batch_reset(batch, seeds, NULL, NULL, err);
    for (int step = 0; status == FARM_OK && playing > 0; step++) {
        if (step == PAUSE_AT_STEP)
            announce(label);
        for (size_t i = 0; i < POPULATION; i++)
            actions[i] =
                choose_action(candidates[i].weights, farmer_batch_result(batch, i)->observation);
        status = farmer_batch_step(batch, actions, sizeof actions, err);

        /* An env whose episode has ended starts another by itself, which is not scored. */
        for (size_t i = 0; status == FARM_OK && i < POPULATION; i++) {
            const struct farmer_result *result = farmer_batch_result(batch, i);
            if (ended[i])
                continue;
            candidates[i].score += result->reward;
            ended[i] = result->terminated || result->truncated;
            playing -= ended[i];
        }
    }
    return status;
}

static double mean_score(const struct candidate *candidates)
{
    double sum = 0;
    for (size_t i = 0; i < POPULATION; i++)
        sum += candidates[i].score;
    return sum / POPULATION;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void print_progress(double score, const struct farmer_batch *batch)
{
    const char *farms[POPULATION];
    for (size_t i = 0; i < POPULATION; i++)
        farms[i] = farmer_batch_farm(batch, i);
    qsort((void *)farms, POPULATION, sizeof *farms, by_text);

    printf("  return %5.1f |%-10.*s|", score, (int)(score / 50), "##########");
    for (size_t first = 0, next = 0; first < POPULATION; first = next) {
        while (next < POPULATION && strcmp(farms[next], farms[first]) == 0)
            next++;
        printf("  %zu on %s", next - first, farms[first]);
    }
    if (farmer_batch_counter(batch, "faults"))
        printf("  (%" PRIu64 " episodes replayed, %" PRIu64 " cut short)",
               farmer_batch_counter(batch, "replays"), farmer_batch_counter(batch, "fallbacks"));
    printf("\n");
    (void)fflush(stdout);
}

/* Leases an env for each candidate, scores them and gives the envs back. */
static enum farm_status evaluate(struct farmer *farmer, const char *label,
                                 struct candidate *candidates, struct farm_error *err)
{
    /* A CartPole step is far cheaper than waking a process, so let envs share their workers. */
    const struct farmer_option options[] = {
        {"envs_per_worker", "auto"}, {"on_fault", "replay"}, {NULL, NULL}};
    struct farmer_batch *batch;
    enum farm_status status =
        farmer_batch_acquire(farmer, "cartpole", POPULATION, ACQUIRE_TIMEOUT, options, &batch, err);
    if (status != FARM_OK)
        return status;
    status = play(batch, label, candidates, err);
    if (status == FARM_OK)
        print_progress(mean_score(candidates), batch);
    farmer_batch_release(batch);
    return status;
}

static void draw_population(const struct gaussian *gaussian, struct candidate *candidates)
{
    for (size_t i = 0; i < POPULATION; i++)
        for (int w = 0; w < WEIGHTS; w++)
            candidates[i].weights[w] = gaussian->mean[w] + gaussian->deviation[w] * draw_normal();
}

static int best_first(const void *a, const void *b)
{
    double left = ((const struct candidate *)a)->score;
    double right = ((const struct candidate *)b)->score;
    return (left < right) - (left > right);
}

/* `noise` widens the fit, so that the search does not settle too early. */
static void fit_to_elite(struct gaussian *gaussian, struct candidate *candidates, double noise)
{
    qsort(candidates, POPULATION, sizeof *candidates, best_first);
    for (int w = 0; w < WEIGHTS; w++) {
        double mean = 0, variance = 0;
        for (size_t i = 0; i < ELITE; i++)
            mean += candidates[i].weights[w] / ELITE;
        for (size_t i = 0; i < ELITE; i++)
            variance += pow(candidates[i].weights[w] - mean, 2) / ELITE;
        gaussian->mean[w] = mean;
        gaussian->deviation[w] = sqrt(variance) + noise;
    }
}

/* `*score` is the mean return of the final policy, on episodes that it was not trained on. */
static enum farm_status train(struct farmer *farmer, double *score, struct farm_error *err)
{
    struct gaussian gaussian = {.deviation = {1, 1, 1, 1}};
    struct candidate candidates[POPULATION];

    for (int generation = 1; generation <= GENERATIONS; generation++) {
        char label[32];
        (void)snprintf(label, sizeof label, "generation %2d", generation);
        draw_population(&gaussian, candidates);
        enum farm_status status = evaluate(farmer, label, candidates, err);
        if (status != FARM_OK)
            return status;
        fit_to_elite(&gaussian, candidates, 0.3 / generation);
    }

    for (size_t i = 0; i < POPULATION; i++)
        memcpy(candidates[i].weights, gaussian.mean, sizeof gaussian.mean);
    enum farm_status status = evaluate(farmer, "final policy", candidates, err);
    *score = mean_score(candidates);
    printf("Its weights: %.17g %.17g %.17g %.17g\n", gaussian.mean[0], gaussian.mean[1],
           gaussian.mean[2], gaussian.mean[3]);
    return status;
}

static void print_warning(void *context, enum farmer_log_level level, const char *message)
{
    (void)context;
    (void)level;
    (void)fprintf(stderr, "warning: %s\n", message);
}

int main(int argc, char **argv)
{

    struct farmer *farmer = NULL;
    struct farm_error err;
    double score = 0;

    pause_ms = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    srand48(1); /* With seeded envs, every run is the same, wherever they are placed. */
    enum farm_status status = farmer_open(argc > 1 ? argv[1] : NULL, NULL, &farmer, &err);
    if (status == FARM_OK) {
        farmer_set_logger(farmer, FARMER_LOG_WARNING, print_warning, NULL);
        status = train(farmer, &score, &err);
    }
    farmer_close(farmer);

    if (status != FARM_OK) {
        (void)fprintf(stderr, "train_cartpole: %s\n", err.message);
        return EXIT_FAILURE;
    }
    printf("CartPole is %s: mean return %.1f over %d new episodes, where %.0f is needed.\n",
           score >= SOLVED ? "solved" : "not solved", score, POPULATION, SOLVED);
    return score >= SOLVED ? EXIT_SUCCESS : EXIT_FAILURE;
}
