/* The time that the envs take for a round is what their own steps need, and an overhead: wake-ups,
 * messages and the network. Each change alters one of the two, and leaves the trainer's time. */
#include "farmer/stats/advice.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#define LEAST_ROUNDS 10
#define LEAST_GAIN 1.2
/* Packing is credited with no more than this for each worker that it takes off a core, so that a
 * slow link or a busy machine is not blamed on the number of workers. */
#define WAKE_SECONDS 100e-6
/* The share of the overhead that goes by the number of workers. */
#define WAKE_SHARE 0.8
/* A worker that has waited for its core finds the caches cold, and its env's own step is longer by
 * about this much, or by this share at most. */
#define COLD_SECONDS 60e-6
#define COLD_SHARE 0.8
#define ROUND_TRIP_SECONDS 300e-6
/* First-ready stepping is assumed to take a quarter of the envs at a time. That calls the policy
 * four times in a round, and leaves an eighth of the envs waiting for their batch to fill. */
#define FIRST_READY_BATCHES 4
#define FIRST_READY_BUSY (1 - 0.5 / FIRST_READY_BATCHES)

const char *advice_name(enum advice_kind kind)
{
    static const char *const names[] = {[ADVICE_UNKNOWN] = "unknown",
                                        [ADVICE_NONE] = "none",
                                        [ADVICE_PACK] = "pack",
                                        [ADVICE_ADD_FARMS] = "add_farms",
                                        [ADVICE_FIRST_READY] = "first_ready",
                                        [ADVICE_POLICY] = "policy"};
    return names[kind];
}

static double env_time(const struct advice_facts *facts)
{
    return facts->round.waiting + facts->round.overlapped;
}

static double worker_time(const struct advice_facts *facts)
{
    return facts->is_first_ready ? facts->load->independent : facts->load->slowest_worker;
}

static double needed_time(const struct advice_facts *facts)
{
    return fmin(env_time(facts), fmax(facts->load->compute, worker_time(facts)));
}

static double overhead(const struct advice_facts *facts)
{
    return env_time(facts) - needed_time(facts);
}

/* The gain if the envs took `seconds` for a round. */
static double gain_at(const struct advice_facts *facts, double seconds)
{
    const struct time_use *round = &facts->round;
    return time_use_total(round) /
           (fmax(seconds, round->overlapped) + round->serial + round->paused);
}

static double gain_by_packing(const struct advice_facts *facts)
{
    const struct load *load = facts->load;

    if (facts->setup.packs_by_core || facts->setup.has_shards || load->crowding <= 0)
        return 1;
    double removed = load->crowding / (load->crowding + 1);
    double waking = fmin(WAKE_SECONDS * load->crowding, WAKE_SHARE * overhead(facts) * removed);
    double cold = fmin(COLD_SECONDS * load->crowding, COLD_SHARE * load->compute * removed);
    return gain_at(facts, fmax(needed_time(facts), load->packed) - cold + overhead(facts) - waking);
}

/* With twice the cores. Only "auto" makes more workers for them. */
static double gain_by_farms(const struct advice_facts *facts)
{
    const struct load *load = facts->load;
    double workers = worker_time(facts);

    if (facts->setup.packs_by_core && load->envs > load->workers)
        workers = fmax(workers / 2, facts->is_first_ready ? 0 : load->slowest_env);
    else if (load->crowding <= 0)
        return 1;
    double network = facts->setup.is_private ? ROUND_TRIP_SECONDS : 0;
    return gain_at(facts, fmax(load->compute / 2, workers) + overhead(facts) + network);
}

static double gain_by_first_ready(const struct advice_facts *facts)
{
    const struct time_use *round = &facts->round;

    if (facts->is_first_ready || facts->setup.lock_step_only || facts->setup.has_shards)
        return 1;
    double by_workers =
        (facts->load->independent + overhead(facts) + round->serial) / FIRST_READY_BUSY;
    double by_cores = facts->load->compute + overhead(facts);
    double by_trainer = FIRST_READY_BATCHES * (round->serial + round->overlapped);
    return time_use_total(round) / (fmax(by_workers, fmax(by_cores, by_trainer)) + round->paused);
}

__attribute__((format(printf, 3, 4))) static struct advice say(enum advice_kind kind, double gain,
                                                               const char *format, ...)
{
    struct advice advice = {.kind = kind, .gain = gain};
    va_list values;

    va_start(values, format);
    vsnprintf(advice.text, sizeof advice.text, format, values);
    va_end(values);
    return advice;
}

static struct advice best_change(const struct advice_facts *facts)
{
    const struct load *load = facts->load;
    double pack = gain_by_packing(facts);
    double farms = gain_by_farms(facts);
    double first_ready = gain_by_first_ready(facts);

    if (pack >= fmax(farms, first_ready))
        return say(
            ADVICE_PACK, pack,
            "Pack the envs with envs_per_worker=\"auto\", for about %.1fx: %zu workers share "
            "%zu cores, and waking them is slow beside their steps. Envs that share a "
            "worker fail together.",
            pack, load->workers, load->cores);
    if (first_ready >= farms)
        return say(ADVICE_FIRST_READY, first_ready,
                   "Use first-ready stepping, with send and recv(batch_size=%zu), for about %.1fx: "
                   "step times vary, and lock step waits for the slowest. Quicker envs then give "
                   "more of the steps.",
                   (load->envs + FIRST_READY_BATCHES - 1) / FIRST_READY_BATCHES, first_ready);
    return say(ADVICE_ADD_FARMS, farms,
               "Add farms: the envs wait their turn on %zu cores, and twice as many would give "
               "about %.1fx.",
               load->cores, farms);
}

struct advice advice_for(const struct advice_facts *facts)
{
    double total = time_use_total(&facts->round);

    if (facts->rounds < LEAST_ROUNDS || total <= 0)
        return say(ADVICE_UNKNOWN, 1, "There have been too few steps to tell.");
    if (facts->load) {
        struct advice change = best_change(facts);
        if (change.gain >= LEAST_GAIN)
            return change;
    }
    double percent = 100 * facts->round.waiting / total;
    if (percent < 50)
        return say(
            ADVICE_POLICY, gain_at(facts, 0),
            "The policy, with the rest of the trainer, is the limit: %.0f%% of the time goes "
            "to waiting for steps, so faster envs would give at most %.1fx.",
            percent, gain_at(facts, 0));
    if (!facts->load)
        return say(ADVICE_UNKNOWN, 1,
                   "%.0f%% of the time goes to waiting for steps. Not every env has told its own "
                   "step times yet, and those on a farm of release 0.1.0 never do.",
                   percent);
    return say(ADVICE_NONE, 1,
               "%.0f%% of the time goes to waiting for steps, but no change of packing, farms or "
               "pace is likely to gain much. The envs' own steps explain %.0f%% of their time.",
               percent, 100 * needed_time(facts) / env_time(facts));
}
